"""From a batch of observations to a batch of feature vectors."""

from collections.abc import Callable, Sequence

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite import trees
from acmelite.networks import encodings
from acmelite.networks.layers import Conv2D, Layer, Linear, MaxPool, Residual, in_sequence

Torso = Callable[[jax.Array], jax.Array]
Encode = Callable[[trees.Tree], jax.Array]
"""From [N, ...] observations to [N, features]."""

_GRID_WINDOW = 4


def _image(x: jax.Array) -> jax.Array:
    x = x[..., None] if x.ndim == 3 else x
    scale = 1 / 255 if x.dtype == jnp.uint8 else 1
    return x.astype(jnp.float32) * scale


class MLP(hk.Module):
    """Dense layers, each followed by `activation`."""

    def __init__(
        self, sizes: Sequence[int] = (64, 64), activation: Torso = jnp.tanh, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._sizes = sizes
        self._activation = activation

    def __call__(self, x: jax.Array) -> jax.Array:
        for size in self._sizes:
            x = self._activation(Linear(size)(x))
        return x


def _nature_convolutions(x: jax.Array) -> jax.Array:
    layers = [
        Conv2D(32, size=8, stride=4, padding="VALID", relu=True),
        Conv2D(64, size=4, stride=2, padding="VALID", relu=True),
        Conv2D(64, size=3, stride=1, padding="VALID", relu=True),
    ]
    return in_sequence(layers, _image(x)).reshape(len(x), -1)


class NatureCNN(hk.Module):
    """The network of Mnih et al. (2015)."""

    def __call__(self, x: jax.Array) -> jax.Array:
        features = _nature_convolutions(x)
        return jax.nn.relu(Linear(512, between_relus=True)(features))


class NatureConvolutions(hk.Module):
    """`NatureCNN` without its dense layer."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return _nature_convolutions(x)


class ShallowCNN(hk.Module):
    """The network of Mnih et al. (2016): two convolutions and 256 units."""

    def __call__(self, x: jax.Array) -> jax.Array:
        layers = [
            Conv2D(16, size=8, stride=4, padding="VALID", relu=True),
            Conv2D(32, size=4, stride=2, padding="VALID", relu=True),
        ]
        x = in_sequence(layers, _image(x))
        return jax.nn.relu(Linear(256, between_relus=True)(x.reshape(len(x), -1)))


class ResNet(hk.Module):
    """The deep network of Espeholt et al. (2018)."""

    def __call__(self, x: jax.Array) -> jax.Array:
        layers: list[Layer] = []
        for channels in (16, 32, 32):
            layers += [Conv2D(channels, 3, gain=1), MaxPool(3, 2)]
            for _ in range(2):
                # A small gain keeps the sum of six blocks from growing at the start.
                outer = Conv2D(channels, 3, gain=0.5)
                inner = Conv2D(channels, 3, relu=True)
                layers.append(Residual(inner, outer))
        x = in_sequence(layers, _image(x))
        x = jax.nn.relu(x).reshape(len(x), -1)
        return jax.nn.relu(Linear(256, between_relus=True)(x))


IMAGE_TORSOS: dict[str, Callable[[], Torso] | None] = {
    "mlp": None,
    "nature": NatureCNN,
    "resnet": ResNet,
    "shallow": ShallowCNN,
}


class Encoder(hk.Module):
    """Encodes any tree of observations.

    Each image goes through a new `image_torso()`. Categories become one-hot, and go with all
    other numbers through an MLP. The results are joined. `encodings` decides what is what.
    With `grid_channels`, a grid such as a game's board passes a 4x4 convolution before the MLP.
    """

    def __init__(
        self,
        spec: trees.Tree,
        image_torso: Callable[[], Torso] | None = NatureCNN,
        hidden_sizes: Sequence[int] = (64, 64),
        activation: Torso = jnp.tanh,
        name: str | None = None,
        *,
        grid_channels: int = 0,
    ) -> None:
        super().__init__(name=name)
        self._spec = spec
        self._grid_channels = grid_channels
        self._image_torso = image_torso
        self._hidden_sizes = hidden_sizes
        self._activation = activation

    def __call__(self, observation: trees.Tree) -> jax.Array:
        features, vectors = [], []
        for spec, x in zip(trees.leaves(self._spec), trees.leaves(observation), strict=True):
            encoding = encodings.for_values(spec, x)
            if self._grid_channels and encodings.is_grid(spec):
                convolve = Conv2D(self._grid_channels, _GRID_WINDOW, padding="VALID", relu=True)
                patterns = convolve(encodings.as_grid(spec, encoding.encode(x)))
                vectors.append(patterns.reshape(len(x), -1))
            elif not isinstance(encoding, encodings.Image):
                vectors.append(encoding.encode(x))
            elif self._image_torso:
                features.append(self._image_torso()(encoding.encode(x)))
            else:
                vectors.append(encoding.flattened.encode(x))
        if vectors:
            mlp = MLP(self._hidden_sizes, self._activation)
            features.append(mlp(jnp.concatenate(vectors, axis=1)))
        return jnp.concatenate(features, axis=1)
