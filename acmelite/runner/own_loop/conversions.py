"""Between one dm_env environment's own values and the agent's, whose arrays are [1, ...]."""

import math
from typing import NamedTuple

import dm_env
import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees
from acmelite.errors import ConfigError, SpecError
from acmelite.trees import Tree


class Step(NamedTuple):
    """A dm_env timestep that has been checked and copied."""

    observation: Tree
    reward: float
    discount: float
    first: bool
    last: bool


def _number(value: object, name: str) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf" or not math.isfinite(array.item()):
        raise SpecError(
            f"The {name} must be one finite number, got {value!r}. Correct the environment."
        )
    return float(array.item())


def read_observation(spec: specs.EnvironmentSpec, observation: Tree, is_last: bool = False) -> Tree:
    observation = specs.as_observed(spec, observation, is_last=is_last)
    copy = specs.zeros(spec.observation, 1)
    specs.write(spec.observation, observation, copy, 0, "observation")
    return copy


def read_timestep(spec: specs.EnvironmentSpec, timestep: dm_env.TimeStep) -> Step:
    if not all(hasattr(timestep, field) for field in dm_env.TimeStep._fields):
        raise ConfigError(
            f"The agent observes a dm_env.TimeStep, not a {type(timestep).__name__}. For a "
            "Gymnasium environment, use acmelite.environments.from_gymnasium(make).single()."
        )
    observation = read_observation(spec, timestep.observation, bool(timestep.last()))
    if timestep.first():
        return Step(observation, reward=0.0, discount=1.0, first=True, last=False)
    reward = _number(timestep.reward, "reward")
    discount = _number(timestep.discount, "discount")
    return Step(observation, reward, discount, first=False, last=bool(timestep.last()))


def action_for_environment(spec: specs.EnvironmentSpec, action: Tree) -> Tree:
    """In the environment's own dtype and numbering, and within its bounds."""

    def convert(leaf_spec: dm_specs.Array, leaf: np.ndarray) -> np.ndarray | np.generic:
        return specs.to_own_action(specs.origin_of(leaf_spec), leaf[0])

    return trees.map_leaves(convert, spec.action, action)


def read_action(spec: specs.EnvironmentSpec, action: Tree) -> Tree:
    """Undoes `action_for_environment`, but for the clipping."""
    # A category is checked for its range only once it counts from 0.
    loose = trees.map_leaves(lambda leaf: dm_specs.Array(leaf.shape, np.float64), spec.action)
    given = specs.zeros(loose, 1)
    converted = specs.zeros(spec.action, 1)

    def counted_from_zero(leaf_spec: dm_specs.Array, leaf: np.ndarray) -> np.ndarray:
        own = specs.origin_of(leaf_spec)
        return leaf[0] - own.minimum if specs.is_range(own) else leaf[0]

    try:
        specs.write(loose, action, given, 0, "action")
        shifted = trees.map_leaves(counted_from_zero, spec.action, given)
        specs.write(spec.action, shifted, converted, 0, "action")
    except SpecError as error:
        own = trees.map_leaves(specs.origin_of, spec.action)
        raise SpecError(
            f"observe() was given the action {action!r}, which does not fit {own}. Pass the action "
            "that the environment was stepped with."
        ) from error
    return converted


def _bits(tree: Tree) -> list[bytes]:
    return [np.asarray(leaf).tobytes() for leaf in trees.leaves(tree)]


def are_equal(first: Tree, second: Tree) -> bool:
    """Whether the leaves of two trees have the same bits, so that NaN equals NaN."""
    return _bits(first) == _bits(second)
