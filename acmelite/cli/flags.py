"""absl flags derived from configs, and their values turned back into configs."""

import dataclasses
import decimal
import difflib
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

from absl import flags

from acmelite.config import Config, field_metadata, field_types
from acmelite.errors import ConfigError


class _Parser(flags.ArgumentParser[Any]):
    """Reads 1e6 and 1_000_000 as whole numbers. What it cannot read, the config refuses."""

    def __init__(self, types: Sequence[type]) -> None:
        self._types = types

    def parse(self, argument: Any) -> Any:
        if isinstance(argument, str) and (int in self._types or float in self._types):
            try:
                number = decimal.Decimal(argument)
                is_whole = number.is_finite() and number.adjusted() < 30 and number % 1 == 0
                return int(number) if is_whole and int in self._types else float(number)
            except (ArithmeticError, ValueError):
                pass
        return argument


class Flags:
    def __init__(self) -> None:
        self._values = flags.FlagValues()
        self._values.set_gnu_getopt()
        self._sections: dict[str, list[str]] = {}

    def add(self, title: str, config: type[Config]) -> None:
        for field in dataclasses.fields(config):
            metadata = field_metadata(config, field.name)
            types, meaning = field_types(config)[field.name], metadata.get("meaning", "")
            if metadata.get("choices") and types[0] is str:
                meaning += f" One of: {', '.join(metadata['choices'])}."
            default: Any = field.default
            if types[0] is bool:
                flags.DEFINE_bool(field.name, default, meaning, self._values)
            else:
                parser = _Parser(types)
                flags.DEFINE(parser, field.name, default, meaning, self._values)
            self._sections.setdefault(title, []).append(field.name)

    def help(self) -> str:
        lines = []
        for title, names in self._sections.items():
            lines += ["", f"{title}:"]
            for flag in (self._values[name] for name in names):
                if flag.boolean and flag.default is None:
                    lines.append(f"  --[no]{flag.name}")
                elif flag.boolean:
                    lines.append(f"  --{'no' * bool(flag.default)}{flag.name}")
                else:
                    lines.append(
                        f"  --{flag.name}={'...' if flag.default is None else flag.default}"
                    )
                opposite = "Turns this off: " if flag.boolean and flag.default else ""
                lines.append(textwrap.indent(textwrap.fill(opposite + flag.help, 90), " " * 6))
        return "\n".join(lines)

    def parse(self, arguments: Sequence[str], usage: str = "", paths: bool = False) -> list[str]:
        """Answers --help with `usage` and the flags. Returns the `paths` among the arguments."""
        if {"-h", "--help", "--helpfull", "--helpshort"} & set(arguments):
            print(f"{usage}\n{self.help()}")
            sys.exit(0)
        try:
            _, *extra = self._values(["acmelite", *arguments])
        except flags.UnrecognizedFlagError as error:
            nearest = difflib.get_close_matches(error.flagname, list(self._values), 2)
            hint = f"Did you mean {' or '.join(f'--{name}' for name in nearest)}? " * bool(nearest)
            raise ConfigError(f"There is no flag --{error.flagname}. {hint}See --help.") from None
        except (flags.Error, OSError) as error:
            raise ConfigError(f"{error}. See --help.") from None
        if extra and not paths:
            raise ConfigError(
                f"Unexpected argument {extra[0]!r}. Flags look like --env_name=Pong, "
                "--run_distributed or --run_distributed=false."
            )
        return list(extra)

    def takes_value(self, name: str) -> bool:
        return name in self._values and not self._values[name].boolean

    def given(self, config: type[Config]) -> dict[str, Any]:
        """The fields of `config` that the command line sets."""
        found = (self._values[field.name] for field in dataclasses.fields(config))
        return {flag.name: flag.value for flag in found if flag.present}
