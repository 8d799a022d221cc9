"""Gymnasium's spaces as specs, and their values in both directions."""

import contextlib
from typing import Any

import gymnasium
import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees
from acmelite.errors import SpecError


def spec_of(space: Any, name: str) -> trees.Tree:
    """Discrete values count from 0 here, wherever the space starts."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: spec_of(child, f"{name}[{key!r}]") for key, child in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(spec_of(child, f"{name}[{i}]") for i, child in enumerate(space))
    if isinstance(space, gymnasium.spaces.Discrete):
        return dm_specs.DiscreteArray(int(space.n), np.int32)
    if isinstance(space, gymnasium.spaces.MultiDiscrete):
        return dm_specs.BoundedArray(space.shape, np.int32, 0, space.nvec - 1)
    if isinstance(space, gymnasium.spaces.MultiBinary):
        return dm_specs.BoundedArray(space.shape, np.int8, 0, 1)
    if isinstance(space, gymnasium.spaces.Box):
        return specs.narrow(dm_specs.BoundedArray(space.shape, space.dtype, space.low, space.high))
    raise SpecError(
        f"{name} has the space {space}, but acmelite needs arrays of fixed shape: Box, Discrete, "
        "MultiDiscrete or MultiBinary, alone or in Dict and Tuple. Wrap the environment to "
        "convert or drop it."
    )


def to_action(space: Any, value: trees.Tree) -> Any:
    """The member of `space` that an agent's action stands for."""
    if isinstance(space, gymnasium.spaces.Discrete):
        return int(value) + int(space.start)
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: to_action(child, value[key]) for key, child in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(to_action(*pair) for pair in zip(space, value, strict=True))
    if isinstance(space, gymnasium.spaces.Box):
        return np.clip(np.asarray(value, space.dtype), space.low, space.high)
    return np.asarray(value + getattr(space, "start", 0), space.dtype)


def to_actions(space: Any, values: trees.Tree) -> Any:
    """`to_action` for a batch, in the form that a vector environment takes."""
    if isinstance(space, gymnasium.spaces.Discrete):
        return values.astype(space.dtype) + space.start
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: to_actions(child, values[key]) for key, child in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(to_actions(*pair) for pair in zip(space, values, strict=True))
    return to_action(space, values)


def from_observation(space: Any, value: Any) -> trees.Tree:
    """Shifts discrete values to count from 0. What does not fit is left for the spec check."""
    with contextlib.suppress(TypeError, ValueError, KeyError, AttributeError):
        if isinstance(space, gymnasium.spaces.Dict):
            return {key: from_observation(space.get(key), child) for key, child in value.items()}
        if isinstance(space, gymnasium.spaces.Tuple):
            return tuple(from_observation(*pair) for pair in zip(space, value, strict=True))
        return value - space.start
    return value


def starts_at_zero(space: Any) -> bool:
    if isinstance(space, (gymnasium.spaces.Dict, gymnasium.spaces.Tuple)):
        return all(map(starts_at_zero, space.values() if hasattr(space, "values") else space))
    return not np.any(getattr(space, "start", 0))
