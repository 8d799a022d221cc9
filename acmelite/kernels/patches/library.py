"""Compiles the passes for this processor, once, and calls them on buffers by their addresses."""

import contextlib
import ctypes
import functools
import hashlib
import math
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import byref, c_int32, c_size_t, c_void_p
from pathlib import Path

import numpy as np

from acmelite.kernels import plans, stacks
from acmelite.system import activity, interrupts

_SOURCES = Path(__file__).parent
_COMMAND = (
    *shlex.split(os.environ.get("CC") or "cc"),
    *("-O3", "-march=native", "-shared", "-fPIC"),
    # A product and its sum are one rounding. Sums keep their order.
    *("-ffp-contract=fast", "-fno-trapping-math"),
)
_LONGEST_SECONDS = 120

_passes: ctypes.CDLL | None = None


def _compile(target: Path) -> None:
    with activity.doing("compiling the kernels", waiting=True), interrupts.interruptible():
        compiler = subprocess.run(
            [*_COMMAND, _SOURCES / "passes.c", "-o", target],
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
    path = cache / f"patches-{digest.hexdigest()[:16]}.so"
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(path))
    with contextlib.suppress(OSError):  # A read-only home only costs time.
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache if os.access(cache, os.W_OK) else None) as folder:
        built = Path(folder, path.name)
        _compile(built)
        passes = ctypes.CDLL(str(built))
        with contextlib.suppress(OSError):
            built.replace(path)
    return passes


@functools.cache
def load(cache: Path) -> str | None:
    """Returns why the passes cannot be used, or None. `cache` is for this kind of processor."""
    global _passes
    try:
        _passes = _compiled(cache)
    except FileNotFoundError:
        return f"there is no C compiler named {_COMMAND[0]} (install the system package gcc)"
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    _passes.workspace_bytes.restype = c_size_t
    return None


class _Layer(ctypes.Structure):
    _fields_ = [
        ("kind", c_int32),
        ("relu", c_int32),
        ("skip", c_int32),
        ("input", c_int32 * 3),
        ("output", c_int32 * 3),
        ("size", c_int32 * 2),
        ("stride", c_int32 * 2),
        ("padding", c_int32 * 2),
    ]


class _Stack(ctypes.Structure):
    _fields_ = [("layers", ctypes.POINTER(_Layer)), ("depth", c_int32), ("images", c_int32)]


def _described(layer: stacks.Layer, window: plans.Window) -> _Layer:
    geometry = window.x[1:], window.y[1:], window.size, window.stride, window.before
    return _Layer(layer.kind, layer.relu, layer.skip, *map(tuple, geometry))


def _pointers(addresses: Sequence[int]) -> "ctypes.Array[c_void_p]":
    return (c_void_p * len(addresses))(*addresses)


class Passes:
    """Through one stack, for one shape of input. One call at a time.

    Each method's docstring lists the buffers in the order of their addresses: inputs, then outputs.
    """

    def __init__(self, layers: Sequence[stacks.Layer], windows: Sequence[plans.Window]) -> None:
        assert _passes is not None, "`load` comes first."
        self._passes = _passes
        described = (_Layer * len(layers))(*map(_described, layers, windows))
        self._stack = _Stack(described, len(layers), windows[0].x[0])
        self._windows = windows
        self._convolutions = [
            window
            for layer, window in zip(layers, windows, strict=True)
            if layer.kind == stacks.Kind.CONVOLUTION
        ]
        self.workspace_bytes = int(_passes.workspace_bytes(byref(self._stack)))

    @functools.cached_property
    def _memory(self) -> "list[np.ndarray]":
        """What `act` keeps between calls: its workspace, the input and the weights."""
        weights = sum(
            (math.prod(each.size) * each.x[3] + 1) * each.y[3] for each in self._convolutions
        )
        return [
            np.zeros(self.workspace_bytes, np.uint8),
            np.zeros(self._windows[0].x, np.float32),
            np.zeros(weights, np.float32),
        ]

    def act(self, addresses: Sequence[int]) -> None:
        """x, weights -> y"""
        x, *weights, y = addresses
        memory = [array.ctypes for array in self._memory]
        self._passes.act(byref(self._stack), c_void_p(x), _pointers(weights), c_void_p(y), *memory)

    def forward(self, addresses: Sequence[int]) -> None:
        """x, weights -> y, workspace"""
        x, *weights, y, workspace = addresses
        outputs = c_void_p(y), c_void_p(workspace)
        self._passes.forward(byref(self._stack), c_void_p(x), _pointers(weights), *outputs)

    def backward(self, addresses: Sequence[int]) -> None:
        """x, dy, workspace, weights -> the weights' gradients"""
        x, dy, workspace = map(c_void_p, addresses[:3])
        count = 2 * len(self._convolutions)
        weights = _pointers(addresses[3:-count])
        gradients = _pointers(addresses[-count:])
        if self._passes.backward(byref(self._stack), x, weights, dy, workspace, gradients):
            raise MemoryError("There is no memory for the gradients. Lower --slice_size.")
