"""Records the code of a user's own that a run depends on, and the values that it has captured."""

import argparse
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import itertools
import math
import numbers
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from acmelite import trees
from acmelite.builder import Builder
from acmelite.config import Config, name_of, recorded
from acmelite.experience import Episode
from acmelite.runner.storage import bytecode

_DEEPEST = 12
_MOST_ENTRIES = 16  # A longer collection is recorded as one digest.
_MOST_VISITS = 50_000
_LONGEST_TEXT = 200
_SECRET = re.compile(r"token|secret|password|api_?key", re.IGNORECASE)
_SPECIAL_METHODS = "__init__", "__post_init__", "__call__"
_NAMESPACES = argparse.Namespace, types.SimpleNamespace
_COLLECTIONS = Mapping, list, tuple, set, frozenset

REGISTRATION = "registration "  # Starts the values that a Gymnasium id was registered with.


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def is_built_in(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).partition(".")[0] == "acmelite"


def _is_users(code: Any) -> bool:
    """Whether it is of a script or of a module that can be edited, and not of a library."""
    is_module = isinstance(code, types.ModuleType)
    name = code.__name__ if is_module else str(getattr(code, "__module__", ""))
    if name.partition(".")[0] in {"acmelite", *sys.stdlib_module_names} - {"__main__"}:
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return not file.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("platlib")))


def _is_library_code(value: Any) -> bool:
    kinds = type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType
    return isinstance(value, kinds) and not _is_users(value)


def _plain(value: Any) -> Any:
    """A single value as JSON, or NotImplemented."""
    if isinstance(value, enum.Enum):
        return str(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, (str, bytes, range, os.PathLike, gymnasium.Space)):
        return str(value) if len(str(value)) <= _LONGEST_TEXT else _digest(value)
    if hasattr(type(value), "__array__"):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            if not (array := np.asarray(value)).dtype.hasobject:
                content = hashlib.sha256(array.tobytes()).hexdigest()[:16]
                return f"{array.dtype}{list(array.shape)} {content}"
    return NotImplemented


def _attributes(value: Any) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    held = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return {
        name: x for name, x in (held | getattr(value, "__dict__", {})).items() if name[:2] != "__"
    }


class _Place(NamedTuple):
    """Where a value was found."""

    path: str
    is_certain: bool = True  # It stays as it was given, so a difference is a change by the user.
    attribute: str | None = None  # The attribute of a user's object under which it lies.
    depth: int = 0

    def below(self, suffix: str, is_certain: bool = True) -> "_Place":
        certain = self.is_certain and is_certain
        return _Place(self.path + suffix, certain, self.attribute, self.depth + 1)

    def elsewhere(self, path: str, is_certain: bool = False) -> "_Place":
        return _Place(path, is_certain, None, self.depth + 1)


class Survey:
    """Walks from a builder or an environment to whatever a user has put into it.

    `values` are arguments and captured values: if one differs, the run is another run. `sources`
    are digests of code and of state that may change by itself: if one differs, it may be another.
    """

    def __init__(self) -> None:
        self.has_own_code = False
        self._found: list[tuple[_Place, Any]] = []
        self._attributes_read: set[str] = set()
        self._seen: dict[int, Any] = {}  # They are kept, so that no id is used twice.
        self._visits = 0

    def _is_certain(self, place: _Place) -> bool:
        # An object of settings often holds some, such as a run's length, that no code here reads.
        is_read = place.attribute is None or place.attribute in self._attributes_read
        return place.is_certain and is_read

    @property
    def values(self) -> dict[str, Any]:
        return {
            place.path: _digest(value) if _SECRET.search(place.path) else value
            for place, value in self._found
            if self._is_certain(place)
        }

    @property
    def sources(self) -> dict[str, str]:
        return {place.path: _digest(x) for place, x in self._found if not self._is_certain(place)}

    def add(self, value: Any, path: str, is_certain: bool = True) -> None:
        self._visit(value, _Place(path, is_certain))

    def _visit(self, value: Any, place: _Place) -> None:
        self._visits += 1
        if place.depth > _DEEPEST or self._visits > _MOST_VISITS:
            return
        try:
            self._look_into(value, place)
        except Exception:  # A user's object may raise anything when it is asked for an attribute.
            self._found.append((place, type(value).__name__))

    def _look_into(self, value: Any, place: _Place) -> None:
        if (plain := _plain(value)) is not NotImplemented:
            is_path = isinstance(value, os.PathLike)  # Often that of a log, with the time in it.
            self._found.append((place.below("", not is_path), plain))
            return self._visit_if_registered(value, place)
        if isinstance(value, (type, types.FunctionType)) and not is_built_in(value):
            self.has_own_code = True
            if not _is_users(value):  # A user's own is known by what it does.
                self._found.append((place, name_of(value)))
        if id(value) in self._seen or isinstance(value, types.ModuleType):
            return
        if not isinstance(value, (tuple, frozenset)):
            self._seen[id(value)] = value
        if isinstance(value, _COLLECTIONS):
            self._visit_collection(value, place)
        elif isinstance(value, type):
            self._visit_class(value, place)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value, place)
        elif isinstance(value, functools.partial):
            self._visit_partial(value, place)
        elif isinstance(value, EnvSpec):
            self._visit_registration(value, place)
        else:
            self._visit_object(value, place)

    def _visit_collection(self, value: Any, place: _Place) -> None:
        entries: Iterable[tuple[Any, Any]] = enumerate(value)
        if isinstance(value, Mapping):
            entries = value.items()
        elif isinstance(value, (set, frozenset)):
            entries = enumerate(sorted(value, key=lambda member: repr(recorded(member))))
        start = len(self._found)
        for key, entry in itertools.islice(entries, _MOST_VISITS):
            self._visit(entry, place.below(f"[{recorded(key)!r}]"))
        if len(value) > _MOST_ENTRIES:
            inside, self._found = self._found[start:], self._found[:start]
            for is_certain, suffix in ((True, "[...]"), (False, "[...] state")):
                if own := sorted(
                    (x.path, repr(y)) for x, y in inside if x.is_certain == is_certain
                ):
                    self._found.append((place.below(suffix, is_certain), _digest(len(value), own)))

    def _visit_partial(self, value: "functools.partial[Any]", place: _Place) -> None:
        self._visit(value.func, place.below(""))
        given = {f".args[{index}]": x for index, x in enumerate(value.args)}
        for name, argument in (given | {f".{key}": x for key, x in value.keywords.items()}).items():
            # A built-in function's other arguments follow from the environment's name.
            if isinstance(argument, EnvSpec) or not is_built_in(value.func):
                self._visit(argument, place.below(name))

    def _visit_object(self, value: Any, place: _Place) -> None:
        kind = type(value)
        is_record = dataclasses.is_dataclass(value) or isinstance(value, _NAMESPACES)
        if isinstance(value, types.MethodType):
            self._visit(value.__func__, place.below(""))
            self._visit(value.__self__, place.below(".self", is_certain=False))
        elif isinstance(value, (staticmethod, classmethod, property)):
            self._visit(value.fget if isinstance(value, property) else value.__func__, place)
        elif isinstance(value, np.random.Generator):
            self._visit(value.bit_generator.state, place.below("", is_certain=False))
        elif is_built_in(kind) or isinstance(value, (Builder, Config)):
            self._visit(kind, place.below(""))
            # Their plain settings are recorded by `hyperparameters` and by `describe`.
            for name, held in _attributes(value).items():
                if callable(held) or isinstance(held, (Builder, Config)):
                    self._visit(held, place.below(f".{name}"))
        elif is_record or _is_users(kind):
            self._visit(kind, place.below(""))
            is_read_here = _is_users(kind) or isinstance(value, _NAMESPACES)
            for name, held in _attributes(value).items():
                below = place.below(f".{name}", is_certain=is_record)
                self._visit(held, below._replace(attribute=name) if is_read_here else below)
        else:
            self._visit(getattr(value, "__wrapped__", kind), place.below(""))

    def _visit_function(self, function: Any, place: _Place) -> None:
        if is_built_in(function):
            return
        code, captured = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable may not have been set.
                captured[name] = cell.cell_contents
        if _is_users(function):
            parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
            captured |= {p.name: p.default for p in parameters if p.default is not p.empty}
            self._attributes_read |= bytecode.all_attributes_read(code)
            self._found.append((place.below("", is_certain=False), bytecode.instructions(code)))
            for constant in bytecode.constants(code):
                self._visit_if_registered(constant, place)
            for name in sorted(bytecode.names(code) & function.__globals__.keys()):
                value = function.__globals__[name]
                if not (name.startswith("__") or _is_library_code(value)):
                    self._visit_variable(code, name, value, place.elsewhere(name))
        for name, value in captured.items():
            # The code may fill such a collection as it runs.
            may_change = isinstance(value, (list, set)) or (
                isinstance(value, dict) and bytecode.assigns_items(code)
            )
            self._visit_variable(code, name, value, place.below(f".{name}", not may_change))

    def _visit_variable(self, code: types.CodeType, name: str, value: Any, place: _Place) -> None:
        """Of a module or an object of settings, only what the code reads from it."""
        is_record = dataclasses.is_dataclass(value) or isinstance(value, _NAMESPACES)
        has_parts = is_record or isinstance(value, types.ModuleType)
        read = bytecode.attributes_read(code, name) if has_parts else None
        if read is None or isinstance(value, (type, Builder, Config)):
            return self._visit(value, place)
        if not _is_library_code(value):
            for attribute in sorted(read):
                self._visit(getattr(value, attribute, None), place.below(f".{attribute}"))

    def _visit_class(self, kind: type, place: _Place) -> None:
        for ancestor in filter(_is_users, kind.__mro__):
            for name, member in vars(ancestor).items():
                if name in _SPECIAL_METHODS or not name.startswith(("__", "_abc_")):
                    self._visit(member, place.elsewhere(f"{ancestor.__name__}.{name}"))

    def _visit_if_registered(self, value: Any, place: _Place) -> None:
        if isinstance(value, str) and value in gymnasium.registry:
            self._visit(gymnasium.registry[value], place.elsewhere(value))

    def _visit_registration(self, spec: EnvSpec, place: _Place) -> None:
        """An environment that is found by its id, however it is implemented."""
        had_own_code, maker = self.has_own_code, spec.entry_point
        if isinstance(maker, str):
            module, _, name = maker.partition(":")
            maker = getattr(sys.modules.get(module), name, None)
        if maker is not None and _is_users(maker):
            self._visit(maker, place.elsewhere(f"{spec.id}.entry_point"))
        given = {**spec.kwargs, "max_episode_steps": spec.max_episode_steps}
        self._visit(given, place.elsewhere(REGISTRATION + spec.id, is_certain=True))
        self.has_own_code = had_own_code


def survey(value: Any, name: str) -> Survey:
    found = Survey()
    found.add(value, name)
    return found


def digest_of(episodes: Sequence[Episode]) -> str:
    digest = hashlib.sha256(repr([len(episode.actions) for episode in episodes]).encode())
    for leaf in trees.leaves(episodes):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]


def has_own_code(builder: Builder) -> bool:
    return survey(builder, "builder").has_own_code
