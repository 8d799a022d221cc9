"""What --help and --helpfull print below a command's usage."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from acmelite.runner.storage.builder_settings import Setting

Sections = Mapping[str, Sequence[Setting]]
"""Flags under their titles."""

_WIDTH = 100
_FLAG_FILE = Setting(
    name="flagfile",
    value=None,
    types=(str,),
    meaning="A UTF-8 file of flags, which stand where it is named. Of two values, the last wins.",
    choices=(),
)


class Defaults(NamedTuple):
    """The values that flags really have where they are not given."""

    values: Mapping[str, object]
    remark: str = ""


def is_switch(setting: Setting) -> bool:
    return setting.types[:1] == (bool,)


def _entry(setting: Setting, defaults: Defaults) -> str:
    """The flag with its default, and what it means below that."""
    name = setting.name
    value = defaults.values.get(name, setting.value)
    meaning = setting.meaning
    if setting.choices and str in setting.types and setting.choices != ("auto",):
        words = ", ".join(setting.choices)
        meaning += f" One of: {words}." if setting.types[0] is str else f" Also takes: {words}."
    if not is_switch(setting):
        has_plain_default = isinstance(value, (int, float, str))
        spelling = f"--{name}={value if has_plain_default else '...'}"
    elif setting.value is None:  # The environment decides, so either spelling may be needed.
        spelling = f"--[no]{name}"
        if value is not None:
            meaning += f" Here it is {'on' if value else 'off'}."
    elif value:
        spelling = f"--no{name}"
        meaning = f"Turns this off: {meaning}" if meaning else ""
    else:
        spelling = f"--{name}"
    explanation = textwrap.indent(textwrap.fill(meaning.strip(), _WIDTH - 6), " " * 6)
    return f"  {spelling}\n{explanation}".rstrip()


def _lines(sections: Sections, defaults: Defaults) -> list[str]:
    lines = [defaults.remark] if defaults.remark else []
    for title, settings in sections.items():
        if settings:
            lines += ["", f"{title}:", *(_entry(setting, defaults) for setting in settings)]
    return lines


def full(sections: Sections, defaults: Defaults) -> str:
    return "\n".join([*_lines(sections, defaults), "", _entry(_FLAG_FILE, defaults)])


def short(usual: Sections, defaults: Defaults, further_of_agent: Iterable[Setting]) -> str:
    """The usual flags are explained. The agent's further ones are only named."""
    lines = _lines(usual, defaults)
    names = " ".join(f"--{setting.name}" for setting in further_of_agent)
    if names:
        listing = textwrap.fill(names, _WIDTH, initial_indent="  ", subsequent_indent="  ")
        lines += ["", "The agent also has:", listing]
    return "\n".join([*lines, "", "--helpfull explains every flag."])
