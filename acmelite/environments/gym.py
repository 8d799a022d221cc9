"""Gymnasium environments."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np
from dm_env import specs as dm_specs
from gymnasium import spaces

from acmelite import specs, trees
from acmelite.environments import base, serial
from acmelite.errors import ConfigError, SpecError


def spec_of(space: Any, name: str) -> trees.Tree:
    """Discrete values count from 0 here, wherever the space starts."""
    if isinstance(space, spaces.Dict):
        return {key: spec_of(child, f"{name}[{key!r}]") for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(spec_of(child, f"{name}[{i}]") for i, child in enumerate(space))
    if isinstance(space, spaces.Discrete):
        return dm_specs.DiscreteArray(int(space.n), np.int32)
    if isinstance(space, spaces.MultiDiscrete):
        return dm_specs.BoundedArray(space.shape, np.int32, 0, space.nvec - 1)
    if isinstance(space, spaces.MultiBinary):
        return dm_specs.BoundedArray(space.shape, np.int8, 0, 1)
    if isinstance(space, spaces.Box):
        return specs.narrow(dm_specs.BoundedArray(space.shape, space.dtype, space.low, space.high))
    raise SpecError(
        f"{name} has the space {space}, but acmelite needs arrays of fixed shape: Box, Discrete, "
        "MultiDiscrete or MultiBinary, alone or in Dict and Tuple. Wrap the environment to "
        "convert or drop it."
    )


def to_action(space: Any, value: trees.Tree) -> Any:
    """The member of `space` that an agent's action stands for."""
    if isinstance(space, spaces.Discrete):
        return int(value) + int(space.start)
    if isinstance(space, spaces.Dict):
        return {key: to_action(child, value[key]) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(to_action(*pair) for pair in zip(space, value, strict=True))
    if isinstance(space, spaces.Box):
        return np.clip(np.asarray(value, space.dtype), space.low, space.high)
    return np.asarray(value + getattr(space, "start", 0), space.dtype)


def to_actions(space: Any, values: trees.Tree) -> Any:
    """`to_action` for a batch, in the form that a vector environment takes."""
    if isinstance(space, spaces.Discrete):
        return values.astype(space.dtype) + space.start
    if isinstance(space, spaces.Dict):
        return {key: to_actions(child, values[key]) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(to_actions(*pair) for pair in zip(space, values, strict=True))
    return to_action(space, values)


def from_observation(space: Any, value: Any) -> trees.Tree:
    """Shifts discrete values to count from 0. What does not fit is left for the spec check."""
    with contextlib.suppress(TypeError, ValueError, KeyError, AttributeError):
        if isinstance(space, spaces.Dict):
            return {key: from_observation(space.get(key), child) for key, child in value.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(from_observation(*pair) for pair in zip(space, value, strict=True))
        return value - space.start
    return value


def _starts_at_zero(space: Any) -> bool:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        return all(map(_starts_at_zero, space.values() if hasattr(space, "values") else space))
    return not np.any(getattr(space, "start", 0))


class GymAdapter(serial.Adapter):
    def __init__(self, environment: Any) -> None:
        if not hasattr(environment, "observation_space") or hasattr(environment, "num_envs"):
            raise ConfigError(
                f"Expected one Gymnasium environment, got {type(environment).__name__}. Use "
                "from_dm_env for dm_env, and from_gymnasium_vector for a vector environment."
            )
        self.environment = environment
        self._observations, self._actions = environment.observation_space, environment.action_space
        self._shifted = not _starts_at_zero(self._observations)
        self.spec = specs.EnvironmentSpec(
            spec_of(self._observations, "observation"), spec_of(self._actions, "action")
        )

    def observe(self, observation: Any) -> trees.Tree:
        return from_observation(self._observations, observation) if self._shifted else observation

    def reset(self, seed: int | None) -> trees.Tree:
        observation, _ = self.environment.reset(seed=seed)
        return self.observe(observation)

    def step(self, action: trees.Tree) -> tuple[trees.Tree, Any, float, bool]:
        result = self.environment.step(to_action(self._actions, action))
        observation, reward, terminated, truncated, _ = result
        return self.observe(observation), reward, float(not terminated), terminated or truncated


@dataclasses.dataclass
class _Gymnasium(base.EnvironmentFactory):
    make: Callable[[], gymnasium.Env[Any, Any]]
    name: str
    reseed_period = 1

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        return serial.SerialEnvironments(lambda: GymAdapter(self.make()), indices)

    def film(self, seed: int, actions: Iterable[trees.Tree]) -> Iterator[tuple[np.ndarray, float]]:
        adapter = GymAdapter(self.make())
        with contextlib.closing(adapter.environment):
            inner = adapter.environment.unwrapped
            has_image = any(map(specs.is_image, trees.leaves(adapter.spec.observation)))
            if has_image or "rgb_array" not in inner.metadata.get("render_modes", ()):
                yield from super().film(seed, actions)
                return
            inner.render_mode = "rgb_array"
            self.steps_per_second = inner.metadata.get("render_fps") or self.steps_per_second
            adapter.reset(seed)
            yield _rendered(inner, self.name), 0.0
            for action in actions:
                reward = adapter.step(action)[1]
                yield _rendered(inner, self.name), float(reward)


def _rendered(environment: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(environment.render())
    except Exception as error:
        raise ConfigError(
            f"{name} could not draw itself: {error}. Mend that, or leave out --video. Without a "
            "display, MuJoCo needs MUJOCO_GL=egl or osmesa."
        ) from error


def from_gymnasium(
    make: Callable[[], gymnasium.Env[Any, Any]], name: str | None = None
) -> base.EnvironmentFactory:
    """Environments from `make()`. Each episode starts with `reset(seed=...)`."""
    if not callable(make):
        raise ConfigError(
            "from_gymnasium needs a function that makes an environment, as it makes several. "
            "Pass `lambda: gymnasium.make(...)` or the environment's class."
        )
    return _Gymnasium(make, name or base.name_of(make))
