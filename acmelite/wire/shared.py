"""Shared memory without a name. The kernel frees it with its last user, however that one ends."""

import ctypes
import mmap
import os
import tempfile
import weakref
from collections.abc import Sequence

from acmelite import trees
from acmelite.wire import codec

_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC, from Linux's memfd.h.

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [
    ctypes.c_void_p,  # address
    ctypes.c_size_t,  # length
    ctypes.c_int,  # protection
    ctypes.c_int,  # flags
    ctypes.c_int,  # descriptor
    ctypes.c_int64,  # offset
]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def anonymous_file() -> int:
    """A file in memory, or else a temporary one on disk. Either way it has no name."""
    # Some builds of Python lack `os.memfd_create` although the C library has the function.
    if hasattr(_libc, "memfd_create"):
        descriptor = int(_libc.memfd_create(b"acmelite", _CLOSE_ON_EXEC))
        if descriptor >= 0:
            return descriptor
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Shared:
    """A tree written once. Every process that is sent it maps the same pages."""

    def __init__(self, buffers: Sequence[codec.Buffer]) -> None:
        self._descriptor = anonymous_file()
        weakref.finalize(self, os.close, self._descriptor)
        with open(self._descriptor, "wb", closefd=False) as file:
            file.writelines(buffers)

    @classmethod
    def of(cls, tree: trees.Tree) -> "Shared":
        return cls(codec.encode(tree))

    def fileno(self) -> int:
        return self._descriptor


def take(descriptor: int, writable: bool = False) -> memoryview:
    """Maps the file and closes it. Python's own mmap would keep a descriptor open."""
    try:
        size = os.fstat(descriptor).st_size
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        protection = mmap.PROT_READ | mmap.PROT_WRITE if writable else mmap.PROT_READ
        address = _libc.mmap(None, size, protection, flags, descriptor, 0)
        if address == -1:
            raise MemoryError(f"Cannot map shared memory: {os.strerror(ctypes.get_errno())}")
    finally:
        os.close(descriptor)
    pages = (ctypes.c_ubyte * size).from_address(address)
    unmap = weakref.finalize(pages, _libc.munmap, address, size)
    unmap.atexit = False  # Other threads may read the pages until the process ends.
    return memoryview(pages) if writable else memoryview(pages).toreadonly()
