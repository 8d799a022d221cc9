"""Layers that call the kernels chosen for the device."""

import math
from types import ModuleType

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite.kernels import choice, fast, plain

# Below this many weights, a call out of XLA costs more than it saves.
_SMALLEST_FAST_MATRIX = 2**17


def _kernels() -> ModuleType:
    return fast if choice.current().library == "onednn" else plain


def _weights(shape: tuple[int, ...], outputs: int, gain: float) -> tuple[jax.Array, jax.Array]:
    # Uniform draws need no transcendental function, so they compile at once.
    limit = gain * math.sqrt(3 * outputs / math.prod(shape))
    w = hk.get_parameter("w", shape, jnp.float32, hk.initializers.RandomUniform(-limit, limit))
    return w, hk.get_parameter("b", (outputs,), jnp.float32, jnp.zeros)


class Conv2D(hk.Module):
    """A square convolution over [N, H, W, C], with an optional fused ReLU.

    The initial weights have the standard deviation `gain / sqrt(inputs per output)`.
    """

    def __init__(
        self,
        channels: int,
        size: int,
        stride: int = 1,
        padding: str = "SAME",
        *,
        relu: bool = False,
        gain: float = 2**0.5,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._channels = channels
        self._size = size
        self._stride = stride
        self._padding = padding
        self._relu = relu
        self._gain = gain

    def __call__(self, x: jax.Array) -> jax.Array:
        shape = self._size, self._size, x.shape[-1], self._channels
        w, b = _weights(shape, self._channels, self._gain)
        x = x.astype(choice.current().precision)
        return _kernels().conv2d(x, w, b, self._stride, self._padding, self._relu)


class Linear(hk.Module):
    """A dense layer over the last axis, in float32.

    Its weights are [outputs, inputs], which a CPU reads fastest for an actor's small batches.
    """

    def __init__(self, size: int, *, gain: float = 2**0.5, name: str | None = None) -> None:
        super().__init__(name=name)
        self._size = size
        self._gain = gain

    def __call__(self, x: jax.Array) -> jax.Array:
        w, b = _weights((self._size, x.shape[-1]), self._size, self._gain)
        kernels = _kernels() if w.size >= _SMALLEST_FAST_MATRIX else plain
        y = kernels.dense(x.reshape(-1, x.shape[-1]).astype(jnp.float32), w)
        return y.reshape(*x.shape[:-1], self._size) + b


def max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """The maximum over square windows of [N, H, W, C], with SAME padding."""
    return _kernels().max_pool(x, size, stride)
