"""Gymnasium vector environments, which reset by themselves."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, utils

from acmelite import specs, trees
from acmelite.environments import base, gym, normalizers, serial, spaces, true_returns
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
        self._recorders = true_returns.recorders_in(vector)
        self._normalizers = normalizers.find(vector)
        self._before_seeded_reset = self._normalizer_states()

    def _normalizer_states(self) -> list[normalizers.State]:
        return [normalizer.state() for normalizer in self._normalizers]

    def find_normalizers(self) -> list[normalizers.Normalizer]:
        return self._normalizers

    def save_normalizers(self) -> base.NormalizerStates | None:
        if not self._normalizers:
            return None
        return base.NormalizerStates(self._normalizer_states(), self._before_seeded_reset)

    def _reset(self, seeds: list[int | None]) -> Any:
        self._before_seeded_reset = self._normalizer_states()
        try:
            observations, _ = self._vector.reset(seed=seeds)
        except (gymnasium.error.Error, AssertionError, TypeError, ValueError):
            # Gymnasium's interface promises only that one seed is accepted, for all members.
            observations, _ = self._vector.reset(seed=seeds[0])
        return observations

    def _outcomes(
        self, last: np.ndarray, resets: Collection[int], info: Any
    ) -> dict[int, true_returns.Outcome | None]:
        outcomes: dict[int, true_returns.Outcome | None] = {}
        for row in self._recorders.keys() & resets:
            if outcome := self._recorders[row].ended_by_reset():
                outcomes[row] = outcome
        for row in last.nonzero()[0].tolist():
            report = true_returns.reported_in_row(info, row)
            true_returns.note_end(outcomes, row, report, self._recorders.get(row))
        return outcomes

    def advance(
        self, actions: trees.Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> base.VectorStep:
        vector, size = self._vector, self._vector.num_envs
        step = base.VectorStep.starting(specs.zeros(self.spec.observation, size), size)
        if resets.get(0) is not None:  # With no reseed period, all get their seed at once.
            with activity.doing(f"resetting {self._name}"):
                observations = self._reset([resets[row] for row in range(size)])
        else:
            batch = spaces.to_actions(vector.single_action_space, actions)
            with activity.doing(f"stepping {self._name}"):
                observations, step.reward[:], terminated, truncated, info = vector.step(batch)
            step.discount[terminated], step.last[:] = 0, terminated | truncated
            if info or self._recorders:
                step = step._replace(outcomes=self._outcomes(step.last, resets, info))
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
        self.env = self._vector = vector  # `env` is where normalisers are looked for.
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
        report = true_returns.reported_in_row(info, 0)
        info = {"episode": {"r": report.score, "l": report.length}} if report else {}
        return observation, reward, terminated, truncated, info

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
        return serial.SerialEnvironments(self._alone, indices)

    def _alone(self) -> serial.Adapter:
        vector = self.make(1)
        adapter = gym.GymAdapter(_Alone(vector))
        adapter.recorder = true_returns.recorders_in(vector).get(0)
        return adapter

    def frozen(self, statistics: normalizers.Statistics) -> base.EnvironmentFactory:
        return dataclasses.replace(self, make=normalizers.freezing(self.make, statistics))


def from_gymnasium_vector(make: Make, name: str | None = None) -> base.EnvironmentFactory:
    """Environments from `make(num_envs)`, in any autoreset mode. Next-step mode is the fastest."""
    return _GymnasiumVector(make, name or base.name_of(make))
