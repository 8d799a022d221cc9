"""Frozen dataclasses whose fields carry their meaning and their limits. Flags derive from them."""

import dataclasses
import enum
import hashlib
import math
import numbers
import os
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from acmelite.errors import ConfigError

ConfigT = TypeVar("ConfigT", bound="Config")

_ACCEPTED: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
}
_LONGEST_RECORDED_ARRAY = 16


def setting(
    default: Any,
    meaning: str,
    *,
    minimum: float | None = None,
    above: float | None = None,
    maximum: float | None = None,
    choices: Sequence[str] = (),
) -> Any:
    """A field of a `Config`."""
    limits = {"minimum": minimum, "above": above, "maximum": maximum, "choices": choices}
    return dataclasses.field(default=default, metadata={"meaning": meaning, **limits})


def field_metadata(config: type, name: str) -> Mapping[str, Any]:
    """A field's meaning and limits. A subclass that only changes the default inherits them."""
    fields = (vars(kind).get("__dataclass_fields__", {}).get(name) for kind in config.__mro__)
    return next((field.metadata for field in fields if field and field.metadata), {})


def name_of(code: Any) -> str | None:
    """A name for a user's function or class that stays the same from one process to the next."""
    code = getattr(code, "func", code)
    return None if code is None else str(getattr(code, "__name__", type(code).__name__))


def recorded(value: Any) -> Any:
    """A setting as config.json has it: a plain value as it is, and code by its name."""
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (set, frozenset)):
        return sorted(map(recorded, value), key=repr)
    if isinstance(value, (enum.Enum, range)):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): recorded(entry) for key, entry in value.items()}
    if isinstance(value, (list, tuple)):
        return [recorded(entry) for entry in value]
    if dataclasses.is_dataclass(value) and not callable(value):
        return {f.name: recorded(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy's and JAX's.
        return value.tolist() if value.size <= _LONGEST_RECORDED_ARRAY else _digest(value)
    return name_of(value)


def _digest(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)} {hashlib.sha256(array.tobytes()).hexdigest()[:16]}"


def field_types(config: type) -> dict[str, tuple[Any, ...]]:
    """The alternatives in each field's annotation."""
    hints = typing.get_type_hints(config)
    unions = typing.Union, types.UnionType
    return {
        name: typing.get_args(hint) if typing.get_origin(hint) in unions else (hint,)
        for name, hint in hints.items()
    }


def _requirement(value: Any, limits: Mapping[str, Any]) -> str | None:
    if isinstance(value, str):
        choices = limits.get("choices")
        return f"one of {', '.join(choices)}" if choices and value not in choices else None
    if not math.isfinite(value):
        return "finite"
    if limits.get("minimum") is not None and value < limits["minimum"]:
        return f"{limits['minimum']} or more"
    if limits.get("above") is not None and value <= limits["above"]:
        return f"above {limits['above']}"
    if limits.get("maximum") is not None and value > limits["maximum"]:
        return f"{limits['maximum']} or less"
    return None


@dataclasses.dataclass(frozen=True)
class Config:
    """Checks every field against its annotation and its limits."""

    def __post_init__(self) -> None:
        annotations = field_types(type(self))
        for field in dataclasses.fields(self):
            value, kinds = getattr(self, field.name), annotations[field.name]
            if value is None and type(None) in kinds:
                continue
            plain = [kind for kind in kinds if kind in _ACCEPTED]
            is_code_or_collection = callable(value) or isinstance(value, (tuple, list, dict))
            takes_more = set(kinds) - {*plain, type(None)}
            if not plain or (takes_more and is_code_or_collection):
                continue
            matches = [kind for kind in plain if isinstance(value, _ACCEPTED[kind][0])]
            if matches:
                requirement = _requirement(value, field_metadata(type(self), field.name))
            else:
                requirement = " or ".join(_ACCEPTED[kind][1] for kind in plain)
            if requirement:
                raise ConfigError(f"{field.name}={value!r} is not valid. It must be {requirement}.")
            if matches:
                object.__setattr__(self, field.name, matches[0](value))

    @classmethod
    def from_mapping(cls: type[ConfigT], values: Mapping[str, Any]) -> ConfigT:
        """From the entries of `values` that are its fields."""
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in values.items() if name in names})

    def with_defaults(self: ConfigT, defaults: Mapping[str, Any]) -> ConfigT:
        """A copy in which the fields that are None take their value from `defaults`."""
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **unset)
