"""The lists of values in the flags of a sweep."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping

from acmelite.cli.flags import Flags
from acmelite.environments import infos, keywords
from acmelite.errors import ConfigError
from acmelite.results import atari57

MOST_RUNS = 10_000

_RANGE = re.compile(r"(\d{1,30})\s*-\s*(\d{1,30})")
_REST_OF_A_NUMBER = re.compile(r"0\d+")  # As in 1,024 or 0,001.
_NOT_IN_LABELS = re.compile(r"[^\w.=+-]+", re.ASCII)
_LONGEST_LABEL = 60


def _too_many(runs: int, cause: str) -> ConfigError:
    return ConfigError(
        f"The sweep would have {runs:,} runs ({cause}), and the limit is {MOST_RUNS:,}. List "
        "fewer values, or split it into several sweeps."
    )


def _seeds(first: int, last: int) -> Iterator[str]:
    if last < first:
        raise ConfigError(f"--seed={first}-{last} runs backwards. Write --seed={last}-{first}.")
    if last - first >= MOST_RUNS:
        raise _too_many(last - first + 1, f"--seed={first}-{last}")
    return map(str, range(first, last + 1))


def of_env_kwargs(text: str) -> list[str]:
    """JSON objects with commas between them, or in a list. Each comes in one spelling."""
    try:
        listed = json.loads(text if text.lstrip().startswith("[") else f"[{text}]")
    except (ValueError, RecursionError):
        listed = [keywords.parse(text)]  # It says what is wrong.
    objects = [keywords.parse(json.dumps(each)) for each in listed or [{}]]
    return [keywords.as_text(dict(sorted(each.items()))) for each in objects]


def label(name: str, text: str) -> str:
    """A flag's value in the name of a folder, where {"g": 9, "m": 2} becomes g=9+m=2."""
    if name != "env_kwargs":
        return text
    pairs = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in keywords.parse(text).items()
    ]
    words = "+".join(pairs) or "none"
    plain = _NOT_IN_LABELS.sub("_", words)
    if plain == words and len(words) <= _LONGEST_LABEL:
        return words
    digest = hashlib.sha256(ascii(text).encode()).hexdigest()[:8]
    return f"{plain[:_LONGEST_LABEL]}{digest}"


def _listed(flags: Flags, name: str, text: str) -> Iterable[str]:
    if name == "env_kwargs":
        return of_env_kwargs(text)
    if name == "info_keys":  # Every run logs them all.
        return [",".join(infos.keys_in(text))]
    return _between_commas(flags, name, text)


def _between_commas(flags: Flags, name: str, text: str) -> Iterator[str]:
    for index, item in enumerate(map(str.strip, text.split(","))):
        if name == "seed":
            span = _RANGE.fullmatch(item)
            if span:
                yield from _seeds(int(span[1]), int(span[2]))
            else:
                yield item
        elif name == "env_name" and item.lower() == "atari57":
            yield from atari57.references()
        elif index and flags.takes_number(name) and _REST_OF_A_NUMBER.fullmatch(item):
            raise ConfigError(
                f"In --{name}={text}, commas separate the values, so {item} would be one. Write "
                "each number without commas, like 1024, 1M or 0.001."
            )
        else:
            yield item


def of(flags: Flags, texts: Mapping[str, str]) -> dict[str, list[str]]:
    """The texts of each flag, of which those that mean the same count once. The seed is first."""
    axes = {}
    for name, text in {"seed": "0", **texts}.items():
        by_value: dict[object, str] = {}
        for item in _listed(flags, name, text):
            by_value.setdefault(flags.value(name, item), item)
        axes[name] = list(by_value.values())
    runs = math.prod(map(len, axes.values()))
    if runs > MOST_RUNS:
        sizes = [f"{len(axis):,} of --{name}" for name, axis in axes.items() if len(axis) > 1]
        raise _too_many(runs, " times ".join(sizes))
    return axes
