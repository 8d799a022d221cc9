"""Records the code of a user's own that a run depends on, and the values that it has captured."""

import argparse
import contextlib
import dataclasses
import functools
import inspect
import itertools
import os
import re
import sys
import types
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from acmelite.builder import Builder
from acmelite.config import Config, name_of, recorded
from acmelite.networks.pure import is_flax
from acmelite.runner.storage import authorship, bytecode, fingerprints
from acmelite.runner.storage.authorship import is_built_in, is_library_code, is_users
from acmelite.runner.storage.fingerprints import digest

_DEEPEST = 24  # A schedule inside a chain of optimisers lies about 15 deep.
_MOST_ENTRIES = 16  # A longer collection is recorded as one digest.
_MOST_VISITS = 50_000
_SECRET = re.compile(r"token|secret|password|api_?key", re.IGNORECASE)
_SPECIAL_METHODS = "__init__", "__post_init__", "__call__"
_NAMESPACES = argparse.Namespace, types.SimpleNamespace
_COLLECTIONS = Mapping, list, tuple, set, frozenset

REGISTRATION = "registration "  # Starts the values that a Gymnasium id was registered with.


def _attributes(value: object) -> dict[str, object]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    held = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    held |= getattr(value, "__dict__", {})
    return {name: each for name, each in held.items() if not name.startswith("__")}


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) or isinstance(value, _NAMESPACES)


def _holds_code(value: object) -> bool:
    """An optax optimiser, for one, is a tuple of functions."""
    if isinstance(value, tuple):
        return any(map(callable, value))
    return callable(value) or isinstance(value, (Builder, Config))


def _captured(function: types.FunctionType) -> dict[str, object]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable may not have been set.
            variables[name] = cell.cell_contents
    return variables


def _defaults(function: types.FunctionType) -> dict[str, object]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _may_be_filled_by(function: types.FunctionType, value: object) -> bool:
    """Whether it is a collection that the function may change as it runs."""
    if str(function.__module__).startswith("optax."):
        return False  # Its functions are pure, and its joined schedules keep their parts in lists.
    if isinstance(value, dict):
        return bytecode.assigns_items(function.__code__)
    return isinstance(value, (list, set))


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


class _Finding(NamedTuple):
    place: _Place
    value: object


class Survey:
    """Walks from a builder or an environment to whatever a user has put into it.

    `values` are arguments and captured values: if one differs, the run is another run. `sources`
    are digests of code and of state that may change by itself: if one differs, it may be another.
    """

    def __init__(self) -> None:
        self.has_own_code = False
        self._found: list[_Finding] = []
        self._attributes_read: set[str] = set()
        self._seen: dict[int, object] = {}  # They are kept, so that no id is used twice.
        self._visits = 0

    def _is_certain(self, place: _Place) -> bool:
        # An object of settings often holds some, such as a run's length, that no code here reads.
        is_read = place.attribute is None or place.attribute in self._attributes_read
        return place.is_certain and is_read

    @property
    def values(self) -> dict[str, Any]:
        return {
            place.path: digest(value) if _SECRET.search(place.path) else value
            for place, value in self._found
            if self._is_certain(place)
        }

    @property
    def sources(self) -> dict[str, str]:
        return {
            place.path: digest(value) for place, value in self._found if not self._is_certain(place)
        }

    def add(self, value: object, path: str, is_certain: bool = True) -> None:
        self._visit(value, _Place(path, is_certain))

    def _note(self, place: _Place, value: object) -> None:
        self._found.append(_Finding(place, value))

    def _visit(self, value: object, place: _Place) -> None:
        self._visits += 1
        if place.depth > _DEEPEST or self._visits > _MOST_VISITS:
            return
        try:
            self._look_into(value, place)
        except Exception:  # A user's object may raise anything when it is asked for an attribute.
            self._note(place, type(value).__name__)

    def _look_into(self, value: object, place: _Place) -> None:
        if leaf := fingerprints.leaf(value):
            is_path = isinstance(value, os.PathLike)  # Often that of a log, with the time in it.
            self._note(place.below("", is_certain=not is_path), leaf.recorded)
            self._visit_if_registered(value, place)
            return
        if isinstance(value, (type, types.FunctionType)) and not is_built_in(value):
            self.has_own_code = True
            if not is_users(value):  # A user's own is known by what it does.
                self._note(place, name_of(value))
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

    def _visit_collection(self, value: Collection[object], place: _Place) -> None:
        entries: Iterable[tuple[object, object]] = enumerate(value)
        if isinstance(value, Mapping):
            entries = value.items()
        elif isinstance(value, (set, frozenset)):
            entries = enumerate(sorted(value, key=lambda member: repr(recorded(member))))
        start = len(self._found)
        for key, entry in itertools.islice(entries, _MOST_VISITS):
            self._visit(entry, place.below(f"[{recorded(key)!r}]"))
        if len(value) > _MOST_ENTRIES:
            self._condense(start, place, len(value))

    def _condense(self, start: int, place: _Place, entry_count: int) -> None:
        """Replaces the findings from `start` on with one digest of values and one of sources."""
        inside = self._found[start:]
        del self._found[start:]
        for is_certain, suffix in ((True, "[...]"), (False, "[...] state")):
            alike = sorted(
                (finding.place.path, repr(finding.value))
                for finding in inside
                if finding.place.is_certain == is_certain
            )
            if alike:
                self._note(place.below(suffix, is_certain), digest(entry_count, alike))

    def _visit_partial(self, value: "functools.partial[object]", place: _Place) -> None:
        self._visit(value.func, place.below(""))
        arguments = {f".args[{index}]": each for index, each in enumerate(value.args)}
        arguments |= {f".{keyword}": each for keyword, each in value.keywords.items()}
        for suffix, argument in arguments.items():
            # A built-in function's other arguments follow from the environment's name.
            if isinstance(argument, EnvSpec) or not is_built_in(value.func):
                self._visit(argument, place.below(suffix))

    def _visit_object(self, value: object, place: _Place) -> None:
        kind = type(value)
        if isinstance(value, types.MethodType):
            self._visit(value.__func__, place.below(""))
            self._visit(value.__self__, place.below(".self", is_certain=False))
        elif isinstance(value, property):
            self._visit(value.fget, place)
        elif isinstance(value, (staticmethod, classmethod)):
            self._visit(value.__func__, place)
        elif isinstance(value, np.random.Generator):
            self._visit(value.bit_generator.state, place.below("", is_certain=False))
        elif is_built_in(kind) or isinstance(value, (Builder, Config)):
            self._visit(kind, place.below(""))
            # Their plain settings are recorded by `hyperparameters` and by `describe`.
            for name, held in _attributes(value).items():
                if _holds_code(held):
                    self._visit(held, place.below(f".{name}"))
        elif is_flax(value) and dataclasses.is_dataclass(value):
            self._visit(kind, place.below(""))
            # Its other attributes are Flax's own, such as a count of the modules made so far.
            for field in dataclasses.fields(value):
                if field.name != "parent":
                    self._visit(getattr(value, field.name), place.below(f".{field.name}"))
        elif _is_record(value) or is_users(kind):
            self._visit(kind, place.below(""))
            is_read_by_own_code = is_users(kind) or isinstance(value, _NAMESPACES)
            for name, held in _attributes(value).items():
                below = place.below(f".{name}", is_certain=_is_record(value))
                self._visit(held, below._replace(attribute=name) if is_read_by_own_code else below)
        else:
            self._visit(getattr(value, "__wrapped__", kind), place.below(""))

    def _visit_function(self, function: types.FunctionType, place: _Place) -> None:
        if is_built_in(function):
            return
        if authorship.is_library_wrapper(function):
            self._visit(inspect.unwrap(function), place)
            return
        code = function.__code__
        variables = _captured(function)
        if is_users(function):
            variables |= _defaults(function)
            self._visit_body(function, place)
        for name, value in variables.items():
            below = place.below(f".{name}", is_certain=not _may_be_filled_by(function, value))
            self._visit_variable(code, name, value, below)

    def _visit_body(self, function: types.FunctionType, place: _Place) -> None:
        """Its instructions, and the constants and global variables that they use."""
        code = function.__code__
        self._attributes_read |= bytecode.all_attributes_read(code)
        self._note(place.below("", is_certain=False), bytecode.instructions(code))
        for constant in bytecode.constants(code):
            self._visit_if_registered(constant, place)
        for name in sorted(bytecode.names(code) & function.__globals__.keys()):
            value = function.__globals__[name]
            if not (name.startswith("__") or is_library_code(value)):
                self._visit_variable(code, name, value, place.elsewhere(name))

    def _visit_variable(
        self, code: types.CodeType, name: str, value: object, place: _Place
    ) -> None:
        """Of a module or an object of settings, only what the code reads from it."""
        has_parts = _is_record(value) or isinstance(value, types.ModuleType)
        read = bytecode.attributes_read(code, name) if has_parts else None
        if read is None or isinstance(value, (type, Builder, Config)) or is_flax(value):
            self._visit(value, place)
        elif not is_library_code(value):
            for attribute in sorted(read):
                self._visit(getattr(value, attribute, None), place.below(f".{attribute}"))

    def _visit_class(self, kind: type, place: _Place) -> None:
        for ancestor in filter(is_users, kind.__mro__):
            for name, member in vars(ancestor).items():
                if name in _SPECIAL_METHODS or not name.startswith(("__", "_abc_")):
                    self._visit(member, place.elsewhere(f"{ancestor.__name__}.{name}"))

    def _visit_if_registered(self, value: object, place: _Place) -> None:
        if isinstance(value, str) and value in gymnasium.registry:
            self._visit(gymnasium.registry[value], place.elsewhere(value))

    def _visit_registration(self, spec: EnvSpec, place: _Place) -> None:
        """An environment that is found by its id, however it is implemented."""
        had_own_code = self.has_own_code
        maker: object = spec.entry_point
        if isinstance(maker, str):
            module, _, name = maker.partition(":")
            maker = getattr(sys.modules.get(module), name, None)
        if maker is not None and is_users(maker):
            self._visit(maker, place.elsewhere(f"{spec.id}.entry_point"))
        given = {**spec.kwargs, "max_episode_steps": spec.max_episode_steps}
        self._visit(given, place.elsewhere(REGISTRATION + spec.id, is_certain=True))
        self.has_own_code = had_own_code


def survey(value: object, name: str) -> Survey:
    found = Survey()
    found.add(value, name)
    return found


def has_own_code(builder: Builder) -> bool:
    return survey(builder, "builder").has_own_code
