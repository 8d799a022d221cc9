"""The kernels in plain JAX. They run on every device and under every transformation."""

import jax
import jax.numpy as jnp

Array = jax.Array


def conv2d(x: Array, w: Array, b: Array, stride: int, padding: str, relu: bool) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(
        x, w.astype(x.dtype), (stride, stride), padding, dimension_numbers=layout
    )
    y = y + b.astype(x.dtype)
    return jax.nn.relu(y) if relu else y


def max_pool(x: Array, size: int, stride: int) -> Array:
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, strides, "SAME")


def dense(x: Array, w: Array) -> Array:
    """From [N, inputs] and [outputs, inputs] to [N, outputs]."""
    return x @ w.T
