"""The one parser of every command: absl flags, derived from configs.

`Flags.parse` gives the text of each flag that is set, and `Flags.values` what those texts mean. A
sweep splits its lists between the two.
"""

import dataclasses
import decimal
import difflib
import sys
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from absl import flags

from acmelite.cli import flag_files
from acmelite.config import Config, field_metadata, field_types
from acmelite.errors import ConfigError

_HELP = {"-h", "--help", "--helpfull", "--helpshort"}
_FLAG_FILE_HELP = """\
  --flagfile=...
      A UTF-8 file of flags, which stand where it is named. Of two values, the later counts."""
_MULTIPLES = {"k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "B": 10**9}
_MOST_DIGITS = 300  # Of a whole number. A float has room for that many.


class Parsed(NamedTuple):
    texts: dict[str, str]  # By name, in the order in which the flags first appear.
    paths: list[str]


class _Recorder(flags.ArgumentParser[Any]):
    """Notes the text that absl finds for one flag."""

    def __init__(self, name: str, texts: dict[str, str]) -> None:
        self._name, self._texts = name, texts

    def parse(self, argument: Any) -> Any:
        self._texts[self._name] = argument
        return argument


def _number(text: str, is_whole: bool) -> int | float | str:
    """Reads 1e6, 1_000_000 and 1M. What it cannot read stays text, which the config refuses."""
    # Where fractions are allowed, an m could also mean a thousandth, or minutes.
    multiples = _MULTIPLES | {"m": 10**6} if is_whole else _MULTIPLES
    try:
        if text[-1:] in multiples:
            number = decimal.Decimal(text[:-1]) * multiples[text[-1]]
        else:
            number = decimal.Decimal(text)
        if is_whole and number.is_finite() and number.adjusted() < _MOST_DIGITS:
            return int(number) if number == number.to_integral_value() else float(number)
        return float(number)
    except (ArithmeticError, ValueError):
        return text


def fields_of(config: type[Config], values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that set a field of `config`."""
    names = (field.name for field in dataclasses.fields(config))
    return {name: values[name] for name in names if name in values}


class Flags:
    def __init__(self) -> None:
        self._values = flags.FlagValues()
        self._values.set_gnu_getopt()
        self._sections: dict[str, list[str]] = {}
        self._types: dict[str, tuple[Any, ...]] = {}
        self._texts: dict[str, str] = {}

    def add(self, title: str, config: type[Config], without: Collection[str] = ()) -> None:
        annotations = field_types(config)
        for field in dataclasses.fields(config):
            if field.name in without:
                continue
            metadata, types = field_metadata(config, field.name), annotations[field.name]
            meaning = metadata.get("meaning", "")
            if metadata.get("choices") and types[0] is str:
                meaning += f" One of: {', '.join(metadata['choices'])}."
            parser = _Recorder(field.name, self._texts)
            default: Any = field.default
            is_switch = types[0] is bool
            flags.DEFINE(parser, field.name, default, meaning, self._values, boolean=is_switch)
            self._types[field.name] = types
            self._sections.setdefault(title, []).append(field.name)

    def help(self) -> str:
        lines = []
        for title, names in self._sections.items():
            lines += ["", f"{title}:"]
            for flag in (self._values[name] for name in names):
                if flag.boolean and flag.default is None:
                    lines.append(f"  --[no]{flag.name}")
                elif flag.boolean:
                    lines.append(f"  --no{flag.name}" if flag.default else f"  --{flag.name}")
                else:
                    lines.append(
                        f"  --{flag.name}={'...' if flag.default is None else flag.default}"
                    )
                opposite = "Turns this off: " if flag.boolean and flag.default else ""
                lines.append(textwrap.indent(textwrap.fill(opposite + flag.help, 90), " " * 6))
        return "\n".join([*lines, "", _FLAG_FILE_HELP])

    def _respelled(self, argument: str) -> str:
        """`--num-steps` is `--num_steps`, and `--no-jit` is `--nojit`."""
        name, equals, value = argument.removeprefix("--").partition("=")
        name = name.replace("-", "_")
        if argument.startswith("--") and name in self._types:
            return f"--{name}{equals}{value}"
        negated = name.removeprefix("no").removeprefix("_")
        if argument.startswith("--no") and negated in self._types:
            return f"--no{negated}{equals}{value}"
        return argument

    def parse(self, arguments: Sequence[str], usage: str = "", paths: bool = False) -> Parsed:
        """Answers --help with `usage` and the flags. Only with `paths` may there be any."""
        arguments = [self._respelled(argument) for argument in flag_files.expand(arguments)]
        if _HELP & set(arguments):
            print(f"{usage}\n{self.help()}")
            sys.exit(0)
        self._texts.clear()
        try:
            _, *extra = self._values(["acmelite", *arguments])
        except flags.UnrecognizedFlagError as error:
            nearest = difflib.get_close_matches(error.flagname, list(self._values), 2)
            hint = f"Did you mean --{' or --'.join(nearest)}? " if nearest else ""
            raise ConfigError(f"There is no flag --{error.flagname}. {hint}See --help.") from None
        except (flags.Error, ValueError) as error:
            raise ConfigError(f"{error}. See --help.") from None
        if extra and not paths:
            raise ConfigError(
                f"Unexpected argument {extra[0][:80]!r}. Flags look like --env_name=Pong, "
                "--run_distributed or --run_distributed=false, and a sweep's lists like --seed=0,1."
            )
        return Parsed(dict(self._texts), list(extra))

    def takes_number(self, name: str) -> bool:
        return int in self._types[name] or float in self._types[name]

    def value(self, name: str, text: str) -> Any:
        if self._values[name].boolean:
            try:
                return flags.BooleanParser().parse(text)
            except ValueError:
                raise ConfigError(f"--{name} is true or false, not {text!r}.") from None
        if not self.takes_number(name):
            return text
        if "," in text:
            raise ConfigError(
                f"--{name}={text} has a comma. Write a number like 2500000, 2.5M or 0.5. Lists of "
                "values are for the runs of `acmelite sweep`."
            )
        return _number(text, is_whole=int in self._types[name])

    def values(self, texts: Mapping[str, str]) -> dict[str, Any]:
        return {name: self.value(name, text) for name, text in texts.items()}

    def argument(self, name: str, text: str) -> str:
        """The argument that gives a flag this text."""
        if self._values[name].boolean:
            return f"--{name}" if self.value(name, text) else f"--no{name}"
        return f"--{name}={text}"
