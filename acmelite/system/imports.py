"""Imports a library without a slow dependency of its own that it may never use."""

import importlib
import sys
from collections.abc import Iterable
from types import ModuleType


class _Deferred(ModuleType):
    """Stands for the module of its name, and imports that when one of its attributes is read."""

    def __getattr__(self, attribute: str) -> object:
        if attribute.startswith("__"):  # The import system probes for these.
            raise AttributeError(attribute)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), attribute)


def import_deferring(library: str, dependency: str, annotations: Iterable[str] = ()) -> None:
    """`library` gets a stand-in for `dependency`. Whoever imports that later gets the real one.

    `annotations` are those of the dependency's types that the library names in its signatures.
    """
    stand_in = _Deferred(dependency)
    for name in annotations:
        setattr(stand_in, name, object)
    sys.modules.setdefault(dependency, stand_in)
    try:
        importlib.import_module(library)
    finally:
        if sys.modules.get(dependency) is stand_in:
            del sys.modules[dependency]
