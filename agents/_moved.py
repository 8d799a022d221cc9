"""Keeps `acmelite.agents.tables` and its kin importable. They live in `common`."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType

_NAMES = ("actions", "continuous", "q_learning", "standardization", "tables")
_HOMES = {f"acmelite.agents.{name}": f"acmelite.agents.common.{name}" for name in _NAMES}


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives the very same module under its other path, and only when that path is imported."""

    def find_spec(self, fullname: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(fullname, self) if fullname in _HOMES else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_HOMES[module.__name__])
