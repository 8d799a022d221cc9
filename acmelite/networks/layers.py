"""Layers that call the kernels chosen for the device. Their parameters are laid out as Haiku's."""

from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite.kernels import choice, fast, plain

# Below this many weights, a call out of XLA costs more than it saves.
_SMALLEST_FAST_MATRIX = 2**17


def _kernels() -> Any:
    return fast if choice.current().library == "onednn" else plain


def _weights(shape: tuple[int, ...], gain: float) -> tuple[jax.Array, jax.Array]:
    # Uniform draws need no transcendental function, so they compile at once.
    initialiser = hk.initializers.VarianceScaling(gain**2, "fan_in", "uniform")
    w = hk.get_parameter("w", shape, jnp.float32, initialiser)
    return w, hk.get_parameter("b", shape[-1:], jnp.float32, jnp.zeros)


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
        self._channels, self._size, self._gain = channels, size, gain
        self._options = stride, padding, relu

    def __call__(self, x: jax.Array) -> jax.Array:
        w, b = _weights((self._size, self._size, x.shape[-1], self._channels), self._gain)
        return _kernels().conv2d(x.astype(choice.current().precision), w, b, *self._options)


class Linear(hk.Module):
    """A dense layer over the last axis, in float32."""

    def __init__(self, size: int, *, gain: float = 2**0.5, name: str | None = None) -> None:
        super().__init__(name=name)
        self._size, self._gain = size, gain

    def __call__(self, x: jax.Array) -> jax.Array:
        w, b = _weights((x.shape[-1], self._size), self._gain)
        kernels = _kernels() if w.size >= _SMALLEST_FAST_MATRIX else plain
        y = kernels.matmul(x.reshape(-1, x.shape[-1]).astype(jnp.float32), w)
        return y.reshape(*x.shape[:-1], self._size) + b


def max_pool(x: jax.Array, size: int, stride: int) -> jax.Array:
    """The maximum over square windows of [N, H, W, C], with SAME padding."""
    return _kernels().max_pool(x, size, stride)
