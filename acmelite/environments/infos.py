"""The `info` of Gymnasium's interface, as plain values that can be sent and logged."""

import enum
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from acmelite.errors import ConfigError

Info = dict[str, bool | int | float | str]
"""The single values of one info. The key of a nested one has a dot, as in `episode.r`."""

Infos = dict[int, Info]
"""By the environment's row in its vector."""

_DEEPEST = 4  # An info may hold any object, and even itself.


def plain(info: object, depth: int = _DEEPEST) -> Info:
    """Its numbers, truth values and texts. Anything else, such as a picture, is left out."""
    found: Info = {}
    if not isinstance(info, Mapping) or not depth:
        return found
    for key, value in info.items():
        if getattr(value, "size", None) == 1 and hasattr(value, "item"):
            value = value.item()
        if isinstance(value, Mapping):
            found |= {f"{key}.{inner}": x for inner, x in plain(value, depth - 1).items()}
        elif isinstance(value, enum.Enum):
            found[str(key)] = str(value.name)
        elif isinstance(value, str):
            found[str(key)] = str(value)
        elif isinstance(value, (bool, int, float)):
            found[str(key)] = value
    return found


def row_of(info: object, row: int) -> dict[str, object]:
    """One environment's own info, from a vector's. There, `_key` says which rows have `key`."""
    own: dict[str, object] = {}
    if not isinstance(info, Mapping):
        return own
    for key, values in info.items():
        is_marker = isinstance(key, str) and key.startswith("_") and key[1:] in info
        if is_marker or (f"_{key}" in info and not info[f"_{key}"][row]):
            continue
        if isinstance(values, Mapping):
            own[key] = row_of(values, row)
        elif isinstance(values, (list, tuple)) or getattr(values, "ndim", 0) > 0:
            own[key] = values[row] if row < len(values) else None
    return own


def of_last_rows(info: object, last: np.ndarray) -> Infos | None:
    """From a vector's info, those of the environments whose episode has ended."""
    if not last.any():
        return None
    return {row: plain(row_of(info, row)) for row in np.flatnonzero(last).tolist()}


def keys_in(given: object) -> list[str]:
    """From `info_keys` as a flag gives it, with commas, or as a list."""
    parts = [given or ""] if given is None or isinstance(given, str) else given
    if not isinstance(parts, (list, tuple)) or not all(isinstance(part, str) for part in parts):
        raise ConfigError(f'info_keys={given!r} is not valid. Give a list like ["is_success"].')
    keys = (key.strip() for part in parts for key in part.split(","))
    return list(dict.fromkeys(filter(None, keys)))


def numbers_in(info: Mapping[str, object], keys: Iterable[str]) -> dict[str, float]:
    """Under those keys, the finite ones. True counts as 1."""
    values = {key: info.get(key) for key in keys}
    return {
        key: float(value)
        for key, value in values.items()
        if isinstance(value, (int, float)) and math.isfinite(value)
    }


def means(infos: Iterable[Mapping[str, object]], keys: Sequence[str]) -> dict[str, float]:
    """Of each key, over the infos that have a finite number for it."""
    numbers = [numbers_in(info, keys) for info in infos]
    by_key = {key: [each[key] for each in numbers if key in each] for key in keys}
    return {key: sum(values) / len(values) for key, values in by_key.items() if values}


def in_words(means_by_key: Mapping[str, float]) -> str:
    return ", ".join(f"{key} {mean:.4g}" for key, mean in means_by_key.items())


def missing_keys_notice(keys: Iterable[str], seen: Iterable[str]) -> str | None:
    """Names those of `keys` that no episode has ended with."""
    known = sorted(seen)
    missing = [key for key in keys if key not in known]
    if not missing:
        return None
    offer = f"These keys have one: {', '.join(known)}." if known else "No key has one."
    return (
        f"No episode so far has ended with a number, a truth value or a text for "
        f"{', '.join(missing)} in its info. {offer} Check --info_keys."
    )
