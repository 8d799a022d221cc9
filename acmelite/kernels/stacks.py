"""A stack of convolutions and poolings as data, so that a kernel can take it as a whole."""

import enum
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import jax

Array = jax.Array


class Kind(enum.IntEnum):
    CONVOLUTION = 0
    MAX_POOL = 1
    RELU = 2


class Layer(NamedTuple):
    kind: Kind
    size: int = 1
    stride: int = 1
    padding: str = "SAME"
    relu: bool = False  # Whether a convolution ends with one.
    skip: int = 0  # If not 0, a convolution adds the output of the layer that many before it.


class Weights(NamedTuple):
    w: Array  # [height, width, inputs, outputs]
    b: Array


def layer_by_layer(
    kernels: ModuleType, layers: Sequence[Layer], x: Array, weights: Sequence[Weights]
) -> Array:
    """What a stack computes, by the module `plain` or `fast`. Only convolutions have weights."""
    remaining = iter(weights)
    outputs = [x]
    for layer in layers:
        if layer.kind == Kind.RELU:
            x = jax.nn.relu(x)
        elif layer.kind == Kind.MAX_POOL:
            x = kernels.max_pool(x, layer.size, layer.stride)
        else:
            x = kernels.conv2d(x, *next(remaining), layer.stride, layer.padding, layer.relu)
        if layer.skip:
            x = outputs[-layer.skip] + x
        outputs.append(x)
    return x
