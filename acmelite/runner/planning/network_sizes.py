"""The size of an agent's networks, from a trace that computes nothing and starts no backend."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from acmelite import specs, trees
from acmelite.builder import Builder, SlicedStep
from acmelite.networks import encodings
from acmelite.runner import jax_setup
from acmelite.runner.planning import agent_flags
from acmelite.trees import Tree

_LAYERS = ("dot_general", "conv_general_dilated")
_WIDTHS = ("hidden_size", "lstm_size", "gru_size", "embedding_size", "num_atoms")
_DEPTHS = ("hidden_layers", "lstm_layers")


class NetworkSizes(NamedTuple):
    state_bytes: int = 0  # The learner's parameters, targets and optimiser.
    policy_bytes: int = 0  # The parameters that actors are sent.
    carry_bytes: int = 0  # The policy's state, for one environment.
    activation_bytes: int = 0  # The outputs of the layers, for one observation.
    slice_size: int | None = None  # Items in a gradient slice on a CPU, or None for all.


def _bytes(shapes: Tree) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def traced(builder: Builder, spec: specs.EnvironmentSpec) -> NetworkSizes:
    """For built-in code only: a user's learner may import or start what it likes."""
    learner = builder.make_learner(spec)

    def initialise(key: jax.Array) -> Tree:
        state = learner.init(jax_setup.keys_from(key))
        return state, learner.policy_params(state), builder.make_policy(spec).initial_carry(1)

    key = jax.ShapeDtypeStruct((2,), np.uint32)
    program, (state, params, carry) = jax.make_jaxpr(initialise, return_shape=True)(key)
    # To create its parameters, each network is applied to one observation.
    layers = [each for each in program.eqns if each.primitive.name in _LAYERS]
    return NetworkSizes(
        state_bytes=_bytes(state),
        policy_bytes=_bytes(params),
        carry_bytes=_bytes(carry),
        activation_bytes=_bytes([layer.outvars[0].aval for layer in layers]),
        slice_size=learner.step.slice_size if isinstance(learner.step, SlicedStep) else None,
    )


def _size(settings: Mapping[str, object], name: str) -> int:
    """0 if the agent has no such setting."""
    value = settings.get(name)
    return value if isinstance(value, int) else 0


def generous_guess(builder: Builder, spec: specs.EnvironmentSpec) -> NetworkSizes:
    """By arithmetic, and larger than the trace gives. A run that fits even so is not traced."""
    configs = [vars(config) for config in agent_flags.configs(builder)]
    width = max([64, *(_size(config, name) for config in configs for name in _WIDTHS)])
    depth = 2 + sum(_size(config, name) for config in configs for name in _DEPTHS)
    leaves = trees.leaves((spec.observation, spec.action))
    # A category is one-hot, and the dense layer after an image torso has 512 weights per pixel.
    inputs = sum(math.prod(leaf.shape) * getattr(leaf, "num_values", 1) for leaf in leaves)
    # A convolution over a grid hands on at most this many numbers for each of the grid's.
    channels = max([0, *(_size(config, "grid_channels") for config in configs)])
    inputs += channels * sum(math.prod(leaf.shape) for leaf in leaves if encodings.is_grid(leaf))
    weights = 8 * depth * width**2 + max(width, 512) * (inputs + width)
    settings = agent_flags.values(builder)
    # Each number has 4 bytes. The other factors are upper bounds on how often it is held.
    return NetworkSizes(
        state_bytes=4 * 16 * weights,
        policy_bytes=4 * 2 * weights,
        carry_bytes=4 * 2 * _size(settings, "lstm_size"),
        activation_bytes=4 * 128 * (depth * width + inputs),
        slice_size=settings.get("slice_size"),
    )
