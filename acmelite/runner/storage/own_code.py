"""Records the code of a user's own that a run depends on, and the values that it has captured."""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import math
import numbers
import os
import sys
import sysconfig
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from acmelite import trees
from acmelite.builder import Builder
from acmelite.config import Config, name_of
from acmelite.experience import Episode

_DEEPEST = 12
_MOST_ENTRIES = 16  # A longer collection is recorded as one digest.
_LONGEST_TEXT = 200


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def is_built_in(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).partition(".")[0] == "acmelite"


def _is_users(code: Any) -> bool:
    """Whether it is of a script or of a module that can be edited, and not of a library."""
    name = str(getattr(code, "__module__", ""))
    if is_built_in(code) or name.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return not file.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("platlib")))


def _instructions(code: types.CodeType) -> list[object]:
    """What a function does. Comments, blank lines and its place in its file are left out."""
    constants = [
        _instructions(x) if isinstance(x, types.CodeType) else _in_order(x) for x in code.co_consts
    ]
    return [code.co_code, code.co_names, constants]


def _in_order(constant: object) -> object:
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def _global_names(code: types.CodeType) -> set[str]:
    inner = (_global_names(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return set(code.co_names).union(*inner)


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
    if isinstance(value, (str, bytes, range, os.PathLike)):
        return str(value) if len(str(value)) <= _LONGEST_TEXT else _digest(value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            if not (array := np.asarray(value)).dtype.hasobject:
                content = hashlib.sha256(array.tobytes()).hexdigest()[:16]
                return f"{array.dtype}{list(array.shape)} {content}"
    return NotImplemented


class Survey:
    """Walks from a builder or an environment to whatever a user has put into it.

    `values` are arguments and captured values: if one differs, the run is another run. `sources`
    are digests of code and of state that may change by itself: if one differs, it may be another.
    """

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.sources: dict[str, Any] = {}
        self.has_own_code = False
        self._seen: dict[int, Any] = {}  # They are kept, so that no id is used twice.

    def visit(self, value: Any, path: str, is_certain: bool = True, depth: int = 0) -> None:
        record = self.values if is_certain else self.sources
        if (plain := _plain(value)) is not NotImplemented:
            record[path] = plain
            return
        if isinstance(value, (type, types.FunctionType)) and not is_built_in(value):
            self.has_own_code = True
            if not _is_users(value):  # A user's own is known by what it does.
                record[path] = name_of(value)
        if depth > _DEEPEST or id(value) in self._seen or isinstance(value, types.ModuleType):
            return
        if not isinstance(value, (tuple, frozenset)):
            self._seen[id(value)] = value
        if isinstance(value, (Mapping, list, tuple, set, frozenset)):
            self._visit_collection(value, path, is_certain, depth + 1)
        elif isinstance(value, type):
            self._visit_class(value, depth + 1)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value, path, is_certain, depth + 1)
        elif isinstance(value, EnvSpec):
            self._visit_registration(value, depth + 1)
        else:
            for name, (part, is_fixed) in self._parts(value).items():
                self.visit(part, f"{path}{name}", is_certain and is_fixed, depth + 1)

    def _visit_collection(self, value: Any, path: str, is_certain: bool, depth: int) -> None:
        # A list may be one to which the code appends as it runs.
        is_certain = is_certain and not isinstance(value, (list, set))
        if isinstance(value, Mapping):
            entries = {repr(_plain(key)): entry for key, entry in value.items()}
        else:
            ordered = sorted(value, key=repr) if isinstance(value, (set, frozenset)) else value
            entries = {str(index): entry for index, entry in enumerate(ordered)}
        target = self if len(entries) <= _MOST_ENTRIES else Survey()
        for key, entry in entries.items():
            target.visit(entry, f"{path}[{key}]", is_certain, depth)
        if target is not self:
            record = self.values if is_certain else self.sources
            record[path] = _digest(sorted(target.values.items()), sorted(target.sources.items()))

    def _parts(self, value: Any) -> dict[str, tuple[Any, bool]]:
        """What an object holds, each with whether it stays as it was given."""
        if isinstance(value, functools.partial):
            given = {f".args[{i}]": x for i, x in enumerate(value.args)}
            given |= {f".{name}": x for name, x in value.keywords.items()}
            if is_built_in(value.func):  # Its arguments follow from the environment's name.
                given = {name: x for name, x in given.items() if isinstance(x, EnvSpec)}
            return {name: (x, True) for name, x in {"": value.func, **given}.items()}
        if isinstance(value, types.MethodType):
            return {"": (value.__func__, True), ".self": (value.__self__, False)}
        if isinstance(value, (staticmethod, classmethod, property)):
            return {"": (value.fget if isinstance(value, property) else value.__func__, True)}
        kind, is_dataclass = type(value), dataclasses.is_dataclass(value)
        if not (is_dataclass or is_built_in(kind) or _is_users(kind)):
            return {"": (getattr(value, "__wrapped__", kind), True)}
        held = getattr(value, "__dict__", {})
        if is_built_in(kind) or isinstance(value, (Builder, Config)):
            # Their plain settings are recorded by `hyperparameters` and by `describe`.
            held = {
                n: x for n, x in held.items() if callable(x) or isinstance(x, (Builder, Config))
            }
        is_fixed = is_dataclass or is_built_in(kind)
        return {"": (kind, True)} | {f".{name}": (x, is_fixed) for name, x in held.items()}

    def _visit_function(self, function: Any, path: str, is_certain: bool, depth: int) -> None:
        if is_built_in(function):
            return
        code, captured = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable may not have been set.
                captured[name] = cell.cell_contents
        if _is_users(function):
            parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
            captured |= {p.name: p.default for p in parameters if p.default is not p.empty}
            self.sources[path] = _digest(_instructions(code))
            for name in sorted(_global_names(code) & function.__globals__.keys()):
                self._visit_global(function.__globals__[name], name, depth)
        for name, value in captured.items():
            self.visit(value, f"{path}.{name}", is_certain, depth)

    def _visit_global(self, value: Any, name: str, depth: int) -> None:
        is_library_code = callable(value) and not _is_users(value)
        if not (is_library_code or name.startswith("__")):
            self.visit(value, name, False, depth)

    def _visit_class(self, kind: type, depth: int) -> None:
        for ancestor in filter(_is_users, kind.__mro__):
            for name, member in vars(ancestor).items():
                is_written = getattr(member, "__code__", None) and name in ("__init__", "__call__")
                if is_written or not name.startswith(("__", "_abc_")):
                    self.visit(member, f"{ancestor.__name__}.{name}", False, depth)

    def _visit_registration(self, spec: EnvSpec, depth: int) -> None:
        """An environment that is found by its id, however it is implemented."""
        had_own_code, maker = self.has_own_code, spec.entry_point
        if isinstance(maker, str):
            module, _, name = maker.partition(":")
            maker = getattr(sys.modules.get(module), name, None)
        if maker is not None and _is_users(maker):
            self.visit(maker, "environment.entry_point", False, depth)
            self.visit(spec.kwargs, "environment.kwargs", True, depth)
            self.visit(spec.max_episode_steps, "environment.max_episode_steps", True, depth)
        self.has_own_code = had_own_code


def survey(value: Any, name: str) -> Survey:
    found = Survey()
    found.visit(value, name)
    return found


def digest_of(episodes: Sequence[Episode]) -> str:
    digest = hashlib.sha256(repr([len(episode.actions) for episode in episodes]).encode())
    for leaf in trees.leaves(episodes):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]


def has_own_code(builder: Builder) -> bool:
    return survey(builder, "builder").has_own_code
