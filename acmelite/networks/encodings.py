"""Decides how a network reads each array of an observation: as categories, numbers or an image.

Observations are sent and stored as the environment gives them, and are encoded on the device.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees

SMALLEST_SIDE = 36  # Below it, nothing is left after the Nature CNN's three convolutions.
_SMALLEST_GRID_SIDE = 5  # Below it, a 3x3 convolution sees most of the grid at once.
_MOST_CATEGORIES = 2**16  # Of one array. Beyond it, one-hot inputs would dwarf the network.
_GREY_LEVELS = 255
_LARGEST_REAL_BOUND = 1e30  # Some environments write float32's range for "no bound".


@dataclasses.dataclass(frozen=True)
class Numbers:
    """Each element is `(x - offset) / span`."""

    offset: float | np.ndarray = 0  # One number, or one for each element.
    span: float = 1

    def rescale(self, x: jax.Array) -> jax.Array:
        if np.any(self.offset):
            # Narrow dtypes would overflow, and wide integers would lose digits as floats.
            wide = x if x.dtype.itemsize >= 4 else x.astype(jnp.float32)
            x = wide - np.asarray(self.offset, wide.dtype)
        return x.astype(jnp.float32) / self.span

    def encode(self, x: jax.Array) -> jax.Array:
        """From [N, ...] to [N, elements]."""
        return self.rescale(x).reshape(len(x), -1)


@dataclasses.dataclass(frozen=True)
class OneHot:
    """Each element is one of its count of categories."""

    counts: tuple[int, ...]

    def encode(self, x: jax.Array) -> jax.Array:
        """From [N, ...] to [N, sum of the counts]."""
        if len(self.counts) == 1:
            return jax.nn.one_hot(x.reshape(len(x)), self.counts[0])
        elements = np.repeat(np.arange(len(self.counts)), self.counts)
        categories = np.concatenate([np.arange(count) for count in self.counts])
        return (x.reshape(len(x), -1)[:, elements] == categories).astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class Image:
    """Two adjacent axes are height and width. All others, such as a stack's, become channels."""

    height_axis: int
    pixels: Numbers  # Brings the pixels between 0 and 1, if their range is known.
    flattened: Numbers  # How a network without convolutions reads it.

    @property
    def grey_level(self) -> float:
        """The step between two of 256 shades, in the units of the observation."""
        return self.pixels.span / _GREY_LEVELS

    def encode(self, x: jax.Array) -> jax.Array:
        """From [N, ...] to [N, H, W] or [N, H, W, C]. Plain bytes are left for the torso."""
        if self.height_axis or x.ndim > 4:
            x = jnp.moveaxis(x, (self.height_axis + 1, self.height_axis + 2), (1, 2))
            x = x.reshape(*x.shape[:3], -1)
        if x.dtype == jnp.uint8 and self.pixels == Numbers(0, _GREY_LEVELS):
            return x
        return self.pixels.rescale(x)


Encoding = Numbers | OneHot | Image


class _Pinned(dm_specs.BoundedArray):
    """A spec whose encoding has been chosen, and does not follow from its shape and bounds."""

    encoding: Encoding


def _pinned(spec: dm_specs.Array, encoding: Encoding) -> dm_specs.Array:
    pinned = _Pinned(spec.shape, spec.dtype, *specs.limits(spec), name=spec.name)
    pinned.encoding = encoding
    return pinned


def _pixel_range(spec: dm_specs.Array) -> Numbers | None:
    low, high = specs.limits(spec)
    lowest = low.min().item()
    span = float(high.max()) - float(low.min())
    # Integers of more than 16 bits are not shades: their bounds are only those of the dtype.
    widest = _LARGEST_REAL_BOUND if spec.dtype.kind == "f" else 2**16
    return Numbers(lowest, span) if 0 < span < widest else None


def _image(spec: dm_specs.Array) -> Image | None:
    shape = spec.shape
    sides = [min(shape[axis : axis + 2]) for axis in range(len(shape) - 1)]
    if max(sides, default=0) < SMALLEST_SIDE or not math.prod(shape):
        return None
    pixels = _pixel_range(spec)
    if pixels is None and len(shape) == 2 and shape[0] != shape[1]:
        return None  # This is a table, such as features over time.
    pixels = pixels or Numbers()
    candidates = [axis for axis, side in enumerate(sides) if side == max(sides)]
    squares = [axis for axis in candidates if shape[axis] == shape[axis + 1]]
    return Image((squares or candidates)[0], pixels, flattened=pixels)


def _numbers(spec: dm_specs.Array) -> Numbers:
    """Integers lose their offset, and those with no more values than a byte are scaled to 1."""
    if spec.dtype.kind not in "iu" or not math.prod(spec.shape):
        return Numbers()
    low, high = (bound.astype(np.int64) for bound in specs.limits(spec))
    offset = np.clip(0, low, high)
    largest = int(np.maximum(high - offset, offset - low).max())
    return Numbers(offset, largest if 0 < largest <= _GREY_LEVELS else 1)


def encoding_of(spec: dm_specs.Array) -> Encoding:
    if isinstance(spec, _Pinned):
        return spec.encoding
    if isinstance(spec, dm_specs.DiscreteArray):
        return OneHot((spec.num_values,))
    if isinstance(spec, specs.MultiDiscrete):
        counts = specs.limits(spec)[1].ravel().astype(np.int64) + 1
        if 0 < counts.sum() <= _MOST_CATEGORIES:
            return OneHot(tuple(counts.tolist()))
    return _image(spec) or _numbers(spec)


def is_image(spec: dm_specs.Array) -> bool:
    return isinstance(encoding_of(spec), Image)


def has_channels_first(grid: dm_specs.Array) -> bool:
    """Whether the last two of its three axes make a square, and the first two do not."""
    first, second, third = grid.shape
    return bool(first != second and second == third)


def is_grid(spec: dm_specs.Array) -> bool:
    """Whether it is numbers in a height, a width and channels, and too small for an image."""
    if len(spec.shape) != 3 or 0 in spec.shape or not isinstance(encoding_of(spec), Numbers):
        return False
    sides = spec.shape[1:] if has_channels_first(spec) else spec.shape[:2]
    return all(_SMALLEST_GRID_SIDE <= side < SMALLEST_SIDE for side in sides)


def as_grid(spec: dm_specs.Array, cells: jax.Array) -> jax.Array:
    """From a grid's encoded [N, elements] to [N, H, W, C]."""
    grid = cells.reshape(len(cells), *spec.shape)
    return jnp.moveaxis(grid, 1, -1) if has_channels_first(spec) else grid


def unscaled(encoding: Encoding) -> Encoding:
    """For values that something else has scaled already."""
    if isinstance(encoding, Image):
        return Image(encoding.height_axis, Numbers(), Numbers())
    return Numbers() if isinstance(encoding, Numbers) else encoding


def for_values(spec: dm_specs.Array, x: jax.Array) -> Encoding:
    """The encoding of these values. Integers that arrive as reals have been scaled already."""
    is_scaled = spec.dtype.kind != "f" and jnp.issubdtype(x.dtype, jnp.floating)
    return unscaled(encoding_of(spec)) if is_scaled else encoding_of(spec)


def standardized(spec: dm_specs.Array) -> dm_specs.Array:
    """The spec for a network that gets these values after they have been standardised."""
    return _pinned(spec, unscaled(encoding_of(spec))) if is_image(spec) else spec


def _basic(spec: dm_specs.Array) -> dm_specs.Array:
    if isinstance(spec, dm_specs.DiscreteArray):
        return spec
    numbers = Numbers()
    if spec.dtype == np.uint8:
        numbers = Numbers(0, int(specs.limits(spec)[1].max(initial=1)))
    if specs.is_image(spec):
        return _pinned(spec, Image(0, Numbers(0, _GREY_LEVELS), flattened=numbers))
    return _pinned(spec, numbers)


def basic(spec: trees.Tree) -> trees.Tree:
    """Specs for which only `Discrete` is one-hot, and only uint8 [H, W] or [H, W, C] an image."""
    return trees.map_leaves(_basic, spec)


def describe(spec: dm_specs.Array, image_torso: str | None, convolves_grids: bool = False) -> str:
    """How `Encoder` reads an array, in a few words. Without a torso, it flattens images."""
    encoding = encoding_of(spec)
    if convolves_grids and is_grid(spec):
        return "a grid, into a convolution"
    if isinstance(encoding, OneHot):
        return "one-hot, into an MLP"
    if isinstance(encoding, Image) and image_torso:
        height, width = spec.shape[encoding.height_axis : encoding.height_axis + 2]
        channels = math.prod(spec.shape) // (height * width)
        return f"a {height}x{width}x{channels} image, into the {image_torso} torso"
    if len(spec.shape) > 1:
        return "flattened, into an MLP"
    return "numbers, into an MLP"
