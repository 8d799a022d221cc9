"""Gymnasium vector environments, which reset by themselves."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, utils

from acmelite import specs, trees
from acmelite.environments import base, gym, serial, spaces
from acmelite.system import activity

Make = Callable[[int], VectorEnv[Any, Any, Any]]


def _batch(vector: Any, actions: list[Any]) -> Any:
    space = vector.single_action_space
    empty: Any = utils.create_empty_array(space, len(actions))
    return utils.concatenate(space, actions, empty)


def _mode(vector: Any) -> AutoresetMode:
    return AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


class _NextStep(base.VectorEnvironment):
    """Resetting on the next step is the runner's own convention, so these step as one."""

    def __init__(self, vector: Any, indices: range) -> None:
        self._vector, self._name = vector, f"environments {indices[0]}-{indices[-1]}"
        self.spec = specs.EnvironmentSpec(
            spaces.spec_of(vector.single_observation_space, "observation"),
            spaces.spec_of(vector.single_action_space, "action"),
        )

    def advance(
        self, actions: trees.Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> base.VectorStep:
        vector, size = self._vector, self._vector.num_envs
        step = base.VectorStep.starting(specs.zeros(self.spec.observation, size), size)
        if resets.get(0) is not None:  # With no reseed period, all get their seed at once.
            with activity.doing(f"resetting {self._name}"):
                observations, _ = vector.reset(seed=[resets[row] for row in range(size)])
        else:
            batch = spaces.to_actions(vector.single_action_space, actions)
            with activity.doing(f"stepping {self._name}"):
                observations, step.reward[:], terminated, truncated, _ = vector.step(batch)
            step.discount[terminated], step.last[:] = 0, terminated | truncated
        shifted = spaces.from_observation(vector.single_observation_space, observations)
        if specs.write_all(self.spec.observation, shifted, step.observation):
            return step
        # One at a time, other forms are converted, and a fault is named.
        for row, value in enumerate(utils.iterate(vector.observation_space, observations)):
            value = spaces.from_observation(vector.single_observation_space, value)
            specs.write(self.spec.observation, value, step.observation, row, "observation")
        return step

    def close(self) -> None:
        self._vector.close()


class _Alone(gymnasium.Env[Any, Any]):
    """A vector of one that resets on the same step, or not at all, as a plain environment.

    A larger one could not pause one member for the step that shows its last observation.
    """

    def __init__(self, vector: Any) -> None:
        self._vector = vector
        self._first: list[Any] = []
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space

    def _only(self, observations: Any) -> Any:
        return next(iter(utils.iterate(self._vector.observation_space, observations)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        waiting, self._first = self._first, []
        if waiting and seed is None:
            return waiting[0], {}
        return self._only(self._vector.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observations, *outcome, info = self._vector.step(_batch(self._vector, [action]))
        reward, terminated, truncated = (np.asarray(value)[0] for value in outcome)
        observation = self._only(observations)
        if (terminated or truncated) and _mode(self._vector) == AutoresetMode.SAME_STEP:
            self._first, observation = [observation], info["final_obs"][0]
        return observation, reward, terminated, truncated, {}

    def close(self) -> None:
        self._vector.close()


@dataclasses.dataclass
class _GymnasiumVector(base.EnvironmentFactory):
    make: Make
    name: str

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        with activity.doing(f"building environments {indices[0]}-{indices[-1]}"):
            vector = self.make(len(indices))
        if _mode(vector) == AutoresetMode.NEXT_STEP:
            return _NextStep(vector, indices)
        vector.close()
        return serial.SerialEnvironments(lambda: gym.GymAdapter(_Alone(self.make(1))), indices)


def from_gymnasium_vector(make: Make, name: str | None = None) -> base.EnvironmentFactory:
    """Environments from `make(num_envs)`, in any autoreset mode. Next-step mode is the fastest."""
    return _GymnasiumVector(make, name or base.name_of(make))
