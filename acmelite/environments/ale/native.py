"""Calls into ale-py's compiled library directly, where its Python bindings are too slow.

The bindings hold the interpreter lock while they emulate, and ctypes does not. They also convert
every screen to grey in full, and build a table at each load that only colour averaging reads.
Nothing here changes a result. Where `library` gives None, the bindings do all the work.
"""

import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Iterator
from ctypes import c_float, c_int, c_int32, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ale_py import ALEInterface

_KNOWN_SERIES = "0.12."  # The layouts below are those of these releases of ale-py.


class _Screen(ctypes.Structure):
    """The leading fields of the C++ class `ALEScreen`."""

    _fields_ = [("rows", c_int), ("columns", c_int), ("pixels", c_void_p)]


class Library:
    """The methods of the C++ class `ALEInterface`. Their first argument is from `address_of`."""

    def __init__(self, path: str) -> None:
        library = ctypes.CDLL(path)
        self.act = library["_ZN3ale12ALEInterface3actENS_6ActionEf"]
        self.act.argtypes = [c_void_p, c_int, c_float]
        self.act.restype = c_int
        self.reset_game = library["_ZN3ale12ALEInterface10reset_gameEv"]
        self.reset_game.argtypes = [c_void_p]
        self.reset_game.restype = None
        self._screen = library["_ZNK3ale12ALEInterface9getScreenEv"]
        self._screen.argtypes = [c_void_p]
        self._screen.restype = ctypes.POINTER(_Screen)
        make_table = library["_ZN3ale13PhosphorBlend18makeAveragePaletteEv"]
        self._make_table_entry = _linkage_entry(path, _address(make_table))
        self._do_nothing = _address(ctypes.CDLL(None)["getpid"])
        self._loading = threading.Lock()

    @staticmethod
    def address_of(interface: "ALEInterface") -> c_void_p:
        """The C++ object. nanobind keeps it within the Python one, whose first field says where."""
        offset = c_int32.from_address(id(interface) + object.__basicsize__).value
        return c_void_p(id(interface) + offset)

    def greys(self, interface: "ALEInterface") -> np.ndarray:
        """The grey of each of the 256 colours. A screen that shows them all is converted."""
        screen = self._screen(self.address_of(interface)).contents
        shown = interface.getScreen()
        ctypes.memmove(screen.pixels, bytes(range(256)), 256)
        greys = interface.getScreenGrayscale().ravel()[:256].copy()
        ctypes.memmove(screen.pixels, shown.tobytes(), 256)
        return greys

    @contextlib.contextmanager
    def without_colour_averaging(self) -> Iterator[None]:
        """A cartridge that is loaded meanwhile lacks the table for `color_averaging`.

        That table is nine tenths of a load, and ALE has no setting that leaves it out. So the
        library's call of the function that fills it is pointed at one that does nothing.
        """
        entry = self._make_table_entry
        if entry is None:
            yield
            return
        with self._loading:
            original = entry.value
            try:
                entry.value = self._do_nothing
                yield
            finally:
                entry.value = original


def _address(function: "ctypes._NamedFuncPointer") -> int:
    return ctypes.cast(function, c_void_p).value or 0


def _linkage_entry(path: str, function_address: int) -> c_void_p | None:
    """The writable word through which a loaded library calls that function of its own, if any."""
    found = []
    for mapping in Path("/proc/self/maps").read_text().splitlines():
        addresses, permissions, *_ = mapping.split()
        if permissions == "rw-p" and mapping.endswith(path):
            start, end = (int(address, 16) for address in addresses.split("-"))
            words = np.frombuffer(ctypes.string_at(start, end - start), np.uintp)
            found += (start + words.itemsize * np.flatnonzero(words == function_address)).tolist()
    return c_void_p.from_address(found[0]) if len(found) == 1 else None


@functools.cache
def library() -> Library | None:
    """None on a system, or with a build of ale-py, that this module does not know."""
    import ale_py

    if sys.platform != "linux" or not ale_py.__version__.startswith(_KNOWN_SERIES):
        return None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    interface = ale_py.ALEInterface()
    offset = (Library.address_of(interface).value or 0) - id(interface)
    if not object.__basicsize__ < offset < type(interface).__basicsize__:
        return None
    try:
        return Library(str(Path(sys.modules["ale_py._ale_py"].__file__ or "").resolve()))
    except (OSError, AttributeError):  # The build does not export these functions.
        return None
