"""Calls the functions of `passes.c` on buffers, by their addresses."""

import ctypes
import functools
import math
from collections.abc import Sequence
from ctypes import byref, c_int32, c_void_p

import numpy as np

from acmelite.kernels import plans, stacks
from acmelite.kernels.sparse import library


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
        self._passes = library.loaded()
        described = (_Layer * len(layers))(*map(_described, layers, windows))
        self._stack = _Stack(described, len(layers), windows[0].x[0])
        self._windows = windows
        self._convolutions = [
            window
            for layer, window in zip(layers, windows, strict=True)
            if layer.kind == stacks.Kind.CONVOLUTION
        ]
        self.workspace_bytes = int(self._passes.workspace_bytes(byref(self._stack)))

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
