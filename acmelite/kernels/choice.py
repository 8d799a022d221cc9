"""Which kernels, and which precision, the layers use while a function is traced."""

import contextlib
import contextvars
import functools
import os
import platform
from collections.abc import Iterator
from typing import NamedTuple

from acmelite.kernels import onednn


class Kernels(NamedTuple):
    library: str = "xla"  # Or, on a CPU, "onednn", or "sparse", which builds on it.
    precision: str = "float32"  # Of convolutions. Parameters are always float32.
    acting: bool = False  # A policy is traced, whose successive calls see much the same pictures.


PLAIN = Kernels()
_current = contextvars.ContextVar("kernels", default=PLAIN)


def current() -> Kernels:
    return _current.get()


@contextlib.contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    token = _current.set(kernels)
    try:
        yield
    finally:
        _current.reset(token)


@functools.cache
def onednn_problem() -> str | None:
    """Why oneDNN cannot be used here, or None if it can."""
    if os.name != "posix" or platform.machine() != "x86_64":
        return "oneDNN's package is for x86-64 Linux only"
    try:
        onednn.library()
    except OSError as error:
        cure = " (install the system package libgomp1)" if "libgomp" in str(error) else ""
        return f"{error}{cure}"
    return None
