"""The kernels in plain JAX. They run on every device and under every transformation."""

import jax
import jax.numpy as jnp

Array = jax.Array


def conv2d(x: Array, w: Array, b: Array, stride: int, padding: str, relu: bool) -> Array:
    """Convolves images [N, H, W, C] with weights [H, W, inputs, outputs], and adds the biases."""
    layout = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(
        x, w.astype(x.dtype), (stride, stride), padding, dimension_numbers=layout
    )
    y = y + b.astype(x.dtype)
    return jax.nn.relu(y) if relu else y


def max_pool(x: Array, size: int, stride: int) -> Array:
    """The maximum of `size * size` strided slices, one for each place in the window.

    The gradient of `reduce_window` is a scatter, which a GPU makes deterministic by sorting it.
    Of equal values the first gets the whole gradient, as in `reduce_window` and in oneDNN.
    """
    margins = jax.lax.padtype_to_pads(x.shape[1:3], (size, size), (stride, stride), "SAME")
    padded = jnp.pad(x, [(0, 0), *margins, (0, 0)], constant_values=-jnp.inf)
    count, height, width, channels = padded.shape

    def at(row: int, column: int) -> Array:
        stop = count, height - size + row + 1, width - size + column + 1, channels
        return jax.lax.slice(padded, (0, row, column, 0), stop, (1, stride, stride, 1))

    largest, *others = (at(row, column) for row in range(size) for column in range(size))
    for other in others:
        # `jnp.maximum` would split the gradient between equal values.
        largest = jnp.where((other > largest) | jnp.isnan(other), other, largest)
    return largest


def dense(x: Array, w: Array) -> Array:
    """From [N, inputs] and [outputs, inputs] to [N, outputs]."""
    return x @ w.T
