"""Spares a process of ours the garbage collector's work while it imports."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def kept_for_good() -> Iterator[None]:
    """The collector rests inside the block, and ignores from then on all that exists at its end.

    Importing JAX makes half a million objects that live as long as the process. Searching them for
    garbage would take a fifth of the import's time, and as much again at the exit.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
