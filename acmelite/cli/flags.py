"""The one parser of every command: absl flags, derived from configs.

`Flags.parse` gives the text of each flag that is set, and `Flags.values` what those texts mean. A
sweep splits its lists between the two.
"""

import dataclasses
import sys
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from absl import flags

from acmelite import numerals
from acmelite.cli import flag_files
from acmelite.config import Config
from acmelite.errors import ConfigError, did_you_mean
from acmelite.runner.storage import builder_settings
from acmelite.runner.storage.builder_settings import Plain, Setting

ValueT = TypeVar("ValueT")

_HELP = {"-h", "--help", "--helpfull", "--helpshort"}
_RESERVED = {"help", "helpfull", "helpshort", "flagfile", "flag_file", "undefok"}
_FLAG_FILE_HELP = """\
  --flagfile=...
      A UTF-8 file of flags, which stand where it is named. Of two values, the later counts."""


class Parsed(NamedTuple):
    texts: dict[str, str]  # By name, in the order in which the flags first appear.
    paths: list[str]


class _Recorder(flags.ArgumentParser[str]):
    """Notes the text that absl finds for one flag."""

    def __init__(self, name: str, texts: dict[str, str]) -> None:
        self._name = name
        self._texts = texts

    def parse(self, argument: str) -> str:
        self._texts[self._name] = argument
        return argument


def fields_of(config: type[Config], values: Mapping[str, ValueT]) -> dict[str, ValueT]:
    """Those of `values` that set a field of `config`."""
    names = (field.name for field in dataclasses.fields(config))
    return {name: values[name] for name in names if name in values}


def _is_switch(setting: Setting) -> bool:
    return setting.types[:1] == (bool,)


def _help_for(setting: Setting) -> str:
    """The flag with its default, and what it means below that."""
    name = setting.name
    meaning = setting.meaning
    if setting.choices and setting.types[0] is str:
        meaning += f" One of: {', '.join(setting.choices)}."
    if not _is_switch(setting):
        has_plain_default = isinstance(setting.value, (int, float, str))
        spelling = f"--{name}={setting.value if has_plain_default else '...'}"
    elif setting.value is None:
        spelling = f"--[no]{name}"
    elif setting.value:
        spelling = f"--no{name}"
        meaning = f"Turns this off: {meaning}" if meaning else ""
    else:
        spelling = f"--{name}"
    explanation = textwrap.indent(textwrap.fill(meaning.strip(), 90), " " * 6)
    return f"  {spelling}\n{explanation}".rstrip()


class Flags:
    def __init__(self) -> None:
        self._parser = flags.FlagValues()
        self._parser.set_gnu_getopt()
        self._sections: dict[str, list[Setting]] = {}
        self._settings: dict[str, Setting] = {}
        self._texts: dict[str, str] = {}

    def add(self, title: str, config: type[Config], without: Collection[str] = ()) -> None:
        """A flag for each field of `config`, under that title in the help."""
        settings = builder_settings.of_class(config)
        self.add_settings(title, [each for each in settings if each.name not in without])

    def add_settings(self, title: str, settings: Iterable[Setting]) -> None:
        for setting in settings:
            name = setting.name
            if name in self._settings or name in _RESERVED:
                raise ConfigError(
                    f"The agent has a field {name}, and --{name} is a flag of the command already. "
                    f"Rename the field, say to agent_{name}."
                )
            recorder = _Recorder(name, self._texts)
            flags.DEFINE(recorder, name, None, "", self._parser, boolean=_is_switch(setting))
            self._settings[name] = setting
            self._sections.setdefault(title, []).append(setting)

    def help(self) -> str:
        lines = []
        for title, settings in self._sections.items():
            lines += ["", f"{title}:", *map(_help_for, settings)]
        return "\n".join([*lines, "", _FLAG_FILE_HELP])

    def _respelled(self, argument: str) -> str:
        """`--num-steps` is `--num_steps`, and `--no-jit` is `--nojit`."""
        name, equals, value = argument.removeprefix("--").partition("=")
        name = name.replace("-", "_")
        if argument.startswith("--") and name in self._settings:
            return f"--{name}{equals}{value}"
        negated = name.removeprefix("no").removeprefix("_")
        if argument.startswith("--no") and negated in self._settings:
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
            _, *extra = self._parser(["acmelite", *arguments])
        except flags.UnrecognizedFlagError as error:
            spellings = [f"--{name}" for name in self._settings]
            hint = did_you_mean(f"--{error.flagname}", spellings, most=2)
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
        types = self._settings[name].types
        return int in types or float in types

    def value(self, name: str, text: str) -> Plain:
        """Where a number or a text will do, as for a schedule, what reads as a number is one."""
        if _is_switch(self._settings[name]):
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
        return numerals.read(text, is_whole=int in self._settings[name].types)

    def values(self, texts: Mapping[str, str]) -> dict[str, Plain]:
        return {name: self.value(name, text) for name, text in texts.items()}

    def argument(self, name: str, text: str) -> str:
        """The argument that gives a flag this text."""
        if _is_switch(self._settings[name]):
            return f"--{name}" if self.value(name, text) else f"--no{name}"
        return f"--{name}={text}"
