"""The networks of PQN, in which every hidden layer is normalised before its ReLU."""

import dataclasses
from collections.abc import Callable

import haiku as hk
import jax
import jax.numpy as jnp
from dm_env import specs as dm_specs

from acmelite import trees
from acmelite.networks import encodings, torsos
from acmelite.networks.layers import Conv2D, Linear
from acmelite.trees import Tree

_VARIANCE_FLOOR = 1e-6
_NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Channels, size and stride.
_NATURE_UNITS = 512
_GRID_WINDOW = 3


class LayerNorm(hk.Module):
    """Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts it."""

    def __call__(self, x: jax.Array) -> jax.Array:
        scale = hk.get_parameter("scale", x.shape[-1:], jnp.float32, jnp.ones)
        offset = hk.get_parameter("offset", x.shape[-1:], jnp.float32, jnp.zeros)
        x = x.astype(jnp.float32)
        centred = x - x.mean(axis=-1, keepdims=True)
        variance = jnp.mean(centred**2, axis=-1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + _VARIANCE_FLOOR) * scale + offset


def _dense(x: jax.Array, units: int) -> jax.Array:
    # oneDNN needs the inputs transposed, which for few units takes as long as the product.
    layer = Linear(units, plain_product=units < _NATURE_UNITS)
    return jax.nn.relu(LayerNorm()(layer(x.reshape(len(x), -1))))


@dataclasses.dataclass(frozen=True)
class NormalizedQ:
    """Maps any tree of [B, ...] observations to [B, actions] values.

    An image goes through the Nature CNN, and a grid through one convolution and a dense layer.
    All other arrays go together through two dense layers.
    """

    spec: Tree
    num_actions: int
    hidden_size: int
    convolves_images: bool
    grid_channels: int  # With 0, a grid is flattened.
    normalizes_each_pixel: bool  # If not, all of a convolution's outputs are normalised together.
    encoder: Callable[[Tree], torsos.Encode] | None = None  # Reads the observation instead.

    def __call__(self, observation: Tree) -> jax.Array:
        if self.encoder:
            features = _dense(self.encoder(self.spec)(observation), self.hidden_size)
        else:
            features = self._encode(observation)
        return Linear(self.num_actions, gain=1, name="q")(features)

    def _encode(self, observation: Tree) -> jax.Array:
        features, vectors = [], []
        for spec, x in zip(trees.leaves(self.spec), trees.leaves(observation), strict=True):
            encoding = encodings.for_values(spec, x)
            if isinstance(encoding, encodings.Image) and self.convolves_images:
                features.append(self._read_image(encoding.encode(x)))
            elif isinstance(encoding, encodings.Image):
                vectors.append(encoding.flattened.encode(x))
            elif self.grid_channels and encodings.is_grid(spec):
                features.append(self._read_grid(spec, encoding.encode(x)))
            else:
                vectors.append(encoding.encode(x))
        if vectors:
            hidden = _dense(jnp.concatenate(vectors, axis=1), self.hidden_size)
            features.append(_dense(hidden, self.hidden_size))
        return jnp.concatenate(features, axis=1)

    def _read_image(self, image: jax.Array) -> jax.Array:
        x = image.reshape(*image.shape[:3], -1).astype(jnp.float32)
        if image.dtype == jnp.uint8:
            x = x * (1 / 255)
        for channels, size, stride in _NATURE_CONVOLUTIONS:
            x = self._convolve(x, channels, size, stride)
        return _dense(x, _NATURE_UNITS)

    def _read_grid(self, spec: dm_specs.Array, cells: jax.Array) -> jax.Array:
        grid = encodings.as_grid(spec, cells)
        return _dense(self._convolve(grid, self.grid_channels, _GRID_WINDOW, 1), self.hidden_size)

    def _convolve(self, x: jax.Array, channels: int, size: int, stride: int) -> jax.Array:
        y = Conv2D(channels, size, stride, "VALID")(x)
        together = y if self.normalizes_each_pixel else y.reshape(len(y), -1)
        return jax.nn.relu(LayerNorm()(together)).reshape(y.shape)
