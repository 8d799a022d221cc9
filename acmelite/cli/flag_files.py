"""Replaces each `--flagfile` among the arguments with the flags in its file."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from acmelite.errors import ConfigError

_DIRECTIVE = re.compile(r"--?flag[_-]?file(?:=(?P<name>.*))?")
_COMMENT_OR_CONTINUATION = re.compile(r"\s+(#(\s.*)?|\\)$")
_BETWEEN_FLAGS = re.compile(r"\s+(?=--\w)")
_BETWEEN_NAME_AND_VALUE = re.compile(r"\s*=\s*|\s+")
_QUOTED = re.compile(r"""(["'])(?P<text>.*)\1""")


def _unquoted(text: str) -> str:
    quoted = _QUOTED.fullmatch(text)
    return quoted["text"] if quoted else text


def _arguments_on(line: str) -> Iterator[str]:
    """A value may hold spaces. It ends at the next flag, at a comment or with its line."""
    line = _COMMENT_OR_CONTINUATION.sub("", line.strip())
    if not line or line.startswith(("#", "//")):
        return
    for piece in map(_unquoted, _BETWEEN_FLAGS.split(line)):
        name, *value = _BETWEEN_NAME_AND_VALUE.split(piece, maxsplit=1)
        if value and piece.startswith("-"):
            yield f"{name}={_unquoted(value[0])}"
        else:
            yield piece


def _arguments_in(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"The flag file {path} is not UTF-8 text: save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read the flag file {path}: {error.strerror}.") from None
    return [argument for line in text.splitlines() for argument in _arguments_on(line)]


def expand(arguments: Iterable[str], including: frozenset[Path] = frozenset()) -> Iterator[str]:
    """A file may name other files. One that is being read already adds nothing."""
    remaining = iter(arguments)
    for argument in remaining:
        directive = _DIRECTIVE.fullmatch(argument)
        if not directive:
            yield argument
            continue
        name = next(remaining, None) if directive["name"] is None else directive["name"]
        if name is None:
            raise ConfigError("--flagfile needs the name of a file.")
        path = Path(name).expanduser()
        if name and path not in including:
            yield from expand(_arguments_in(path), including | {path})
