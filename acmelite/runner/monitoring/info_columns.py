"""How the values of `--info_keys` are written in episodes.csv and evaluations.csv."""

import re

_LONGEST_TEXT = 1000  # In characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]+")
_STARTS_OF_A_FORMULA = ("=", "+", "-", "@")
_USUAL_TITLES = ("actor_steps", "learner_steps", "seconds", "return", "length")


def inert(text: str) -> str:
    """On one line, and with an apostrophe where a spreadsheet would run it as a formula."""
    text = _UNPRINTABLE.sub(" ", text[:_LONGEST_TEXT]).strip()
    return f"'{text}" if text.startswith(_STARTS_OF_A_FORMULA) else text


def as_given(text: str) -> str:
    """Without the apostrophe that `inert` adds."""
    return text[1:] if text.startswith("'") and text[1:].startswith(_STARTS_OF_A_FORMULA) else text


def title(key: str) -> str:
    """The key itself, unless one of the logs has such a column already."""
    return f"info.{key}" if key in _USUAL_TITLES else inert(key)


def quoted(text: str) -> str:
    """As a cell of CSV. Some spreadsheets also split at semicolons."""
    if re.search('[,;"]', text):
        return '"' + text.replace('"', '""') + '"'
    return text


def cell(value: bool | int | float | str | None) -> str:
    """A truth value is 1 or 0, so that the mean of its column is a rate."""
    if value is None:
        return ""
    if isinstance(value, str):
        return quoted(inert(value))
    return repr(value) if isinstance(value, float) else str(int(value))
