"""Compiles the kernels for this processor, once, and loads them."""

import contextlib
import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from ctypes import c_size_t
from pathlib import Path

from acmelite.system import activity, interrupts

_SOURCES = Path(__file__).parent
_COMMAND = (
    *shlex.split(os.environ.get("CC") or "cc"),
    *("-O3", "-march=native", "-shared", "-fPIC"),
    # A product and its sum are one rounding. Sums keep their order.
    *("-ffp-contract=fast", "-fno-trapping-math"),
)
_LONGEST_SECONDS = 120

_library: ctypes.CDLL | None = None


def _compile(target: Path) -> None:
    with activity.doing("compiling the kernels", waiting=True), interrupts.interruptible():
        compiler = subprocess.run(
            [*_COMMAND, *sorted(_SOURCES.glob("*.c")), "-o", target],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LONGEST_SECONDS,
        )
    interrupts.check()  # Ctrl-C ends the compiler too, and that is no failure of it.
    if compiler.returncode:
        raise OSError(
            f"{_COMMAND[0]} failed with: {compiler.stderr.decode(errors='replace').strip()[-300:]}"
        )
    with target.open("rb") as file:
        os.fsync(file.fileno())  # A library that a power cut has torn would crash its process.


def _compiled(cache: Path) -> ctypes.CDLL:
    digest = hashlib.sha256(repr(_COMMAND).encode())
    for source in sorted(_SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    path = cache / f"sparse-{digest.hexdigest()[:16]}.so"
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(path))
    with contextlib.suppress(OSError):  # A read-only home only costs time.
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache if os.access(cache, os.W_OK) else None) as folder:
        built = Path(folder, path.name)
        _compile(built)
        library = ctypes.CDLL(str(built))
        with contextlib.suppress(OSError):
            built.replace(path)
    return library


@functools.cache
def load(cache: Path) -> str | None:
    """Returns why the kernels cannot be used, or None. `cache` is for this kind of processor."""
    global _library
    try:
        _library = _compiled(cache)
    except FileNotFoundError:
        return f"there is no C compiler named {_COMMAND[0]} (install the system package gcc)"
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    _library.workspace_bytes.restype = c_size_t
    return None


def loaded() -> ctypes.CDLL:
    assert _library is not None, "`load` comes first."
    return _library
