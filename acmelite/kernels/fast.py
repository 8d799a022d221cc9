"""oneDNN's kernels as differentiable JAX functions, for the CPU."""

import collections
import functools
import json
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from acmelite.kernels import ffi, onednn, plans

Array = jax.Array

_TARGET = "acmelite_onednn"
# Not thread-local: on a thread of XLA's own, Python forgets such data after every call.
_idle: dict[bytes, list[onednn.Plan]] = collections.defaultdict(list)


def _run(description: bytes, addresses: Sequence[int]) -> None:
    try:
        plan = _idle[description].pop()
    except IndexError:
        name, *arguments = json.loads(description)
        plan = onednn.Plan()
        getattr(plans, name)(plan, *arguments)
    plan.run(addresses)
    _idle[description].append(plan)


@functools.cache
def _register() -> None:
    ffi.register(_TARGET, _run)


def _call(description: Sequence[Any], outputs: Any, *inputs: Array) -> Any:
    """The plan travels as text in the program itself, so a cached compilation can rebuild it."""
    _register()
    call = jax.ffi.ffi_call(_TARGET, outputs, vmap_method="sequential")
    return call(*inputs, plan=json.dumps(description))


def _like(shape: Sequence[int], dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(tuple(shape), dtype)


def _window(
    x: Array, size: Sequence[int], stride: Sequence[int], padding: str, channels: int
) -> plans.Window:
    before, after = zip(*jax.lax.padtype_to_pads(x.shape[1:3], size, stride, padding), strict=True)
    before, after = tuple(map(int, before)), tuple(map(int, after))
    extent = [(x.shape[1 + i] + before[i] + after[i] - size[i]) // stride[i] + 1 for i in (0, 1)]
    y = (x.shape[0], *extent, channels)
    return plans.Window(x.shape, y, tuple(size), tuple(stride), before, after, x.dtype.name)


def conv2d(x: Array, w: Array, b: Array, stride: int, padding: str, relu: bool) -> Array:
    strides = (stride, stride)
    n, height, width, channels = x.shape
    if padding == "VALID" and channels < 16 and width % stride == w.shape[1] % stride == 0:
        # Neighbouring pixels count as channels. No data moves, and the vector units fill up.
        x = x.reshape(n, height, width // stride, stride * channels)
        w = w.reshape(w.shape[0], w.shape[1] // stride, stride * channels, w.shape[3])
        strides = (stride, 1)
    return _convolve(_window(x, w.shape[:2], strides, padding, w.shape[3]), relu, x, w, b)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _convolve(window: plans.Window, relu: bool, x: Array, w: Array, b: Array) -> Array:
    return _call(("convolution", window, relu), _like(window.y, x.dtype), x, w, b)


def _convolve_forward(window: plans.Window, relu: bool, x: Array, w: Array, b: Array) -> Any:
    y = _convolve(window, relu, x, w, b)
    return y, (x, w, y if relu else None)


def _convolve_backward(window: plans.Window, relu: bool, saved: Any, dy: Array) -> Any:
    x, w, y = saved
    if relu:
        dy = jnp.where(y > 0, dy, 0)
    dx = _call(("convolution_input_gradient", window), _like(x.shape, x.dtype), dy, w)
    outputs = _like(w.shape, w.dtype), _like(w.shape[3:], w.dtype)
    return dx, *_call(("convolution_weight_gradient", window), outputs, x, dy)


_convolve.defvjp(_convolve_forward, _convolve_backward)


def max_pool(x: Array, size: int, stride: int) -> Array:
    return _pool(_window(x, (size, size), (stride, stride), "SAME", x.shape[3]), x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _pool(window: plans.Window, x: Array) -> Array:
    return _call(("max_pool", window, False), _like(window.y, x.dtype), x)


def _pool_forward(window: plans.Window, x: Array) -> Any:
    outputs = _like(window.y, x.dtype), _like(window.y, jnp.uint8)
    return tuple(_call(("max_pool", window, True), outputs, x))


def _pool_backward(window: plans.Window, places: Array, dy: Array) -> Any:
    return (_call(("max_pool_gradient", window), _like(window.x, dy.dtype), dy, places),)


_pool.defvjp(_pool_forward, _pool_backward)


def _product(a: Array, b: Array) -> Array:
    shape = a.shape[0], b.shape[1]
    return _call(("matmul", a.shape, b.shape), _like(shape, a.dtype), a, b)


@jax.custom_vjp
def dense(x: Array, w: Array) -> Array:
    # oneDNN streams its first operand and repacks its second, so the weights go first.
    return _product(w, x.T).T


def _dense_backward(saved: Any, dy: Array) -> Any:
    x, w = saved
    return _product(dy, w), _product(dy.T, x)


dense.defvjp(lambda x, w: (dense(x, w), (x, w)), _dense_backward)
