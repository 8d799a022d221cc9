"""Gymnasium vector environments, which reset by themselves."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, utils

from acmelite import masks, specs
from acmelite.environments import (
    base,
    gym,
    infos,
    masking,
    normalizers,
    serial,
    spaces,
    true_returns,
)
from acmelite.system import activity
from acmelite.trees import Tree

Make = Callable[[int], VectorEnv]


def _mode(vector: VectorEnv) -> AutoresetMode:
    return AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def _mask_method(vector: VectorEnv) -> Callable[[], Sequence[Tree]] | None:
    """What gives a mask for each member: the vector's own `action_masks`, or its members'."""
    layer: object = vector
    while isinstance(layer, VectorEnv):
        method = getattr(layer, masks.METHOD, None)
        if callable(method):
            return method
        layer = getattr(layer, "env", None)
    inner = getattr(vector, "unwrapped", vector)
    if not isinstance(inner, (SyncVectorEnv, AsyncVectorEnv)):
        return None
    if all(inner.call("has_wrapper_attr", masks.METHOD)):
        return functools.partial(inner.call, masks.METHOD)
    return None


class _NextStep(base.VectorEnvironment):
    """Resetting on the next step is the runner's own convention, so these step as one."""

    def __init__(self, vector: VectorEnv, indices: range) -> None:
        self._vector = vector
        self._name = base.name_of_group(indices)
        self.spec = specs.EnvironmentSpec(
            spaces.spec_of(vector.single_observation_space, "observation"),
            spaces.spec_of(vector.single_action_space, "action"),
        )
        self._recorders = true_returns.recorders_in(vector)
        self._mask_method = _mask_method(vector)
        self._info: object = None
        self._normalizers = normalizers.find(vector)
        self._before_seeded_reset = self._normalizer_states()

    def _normalizer_states(self) -> list[normalizers.State]:
        return [normalizer.state() for normalizer in self._normalizers]

    def latest_info(self, row: int) -> Mapping[str, object]:
        return infos.row_of(self._info, row)

    def has_mask_method(self) -> bool:
        return self._mask_method is not None

    def call_mask_method(self, rows: Sequence[int]) -> list[Tree]:
        assert self._mask_method is not None
        of_members = self._mask_method()
        return [of_members[row] for row in rows]

    def find_normalizers(self) -> list[normalizers.Normalizer]:
        return self._normalizers

    def save_normalizers(self) -> base.NormalizerStates | None:
        if not self._normalizers:
            return None
        return base.NormalizerStates(self._normalizer_states(), self._before_seeded_reset)

    def _reset(self, seeds: list[int | None]) -> Tree:
        self._before_seeded_reset = self._normalizer_states()
        per_member: Any = seeds  # Most vectors take a list, although the interface does not say so.
        try:
            observations, self._info = self._vector.reset(seed=per_member)
        except (gymnasium.error.Error, AssertionError, TypeError, ValueError):
            # Gymnasium's interface promises only that one seed is accepted, for all members.
            observations, self._info = self._vector.reset(seed=seeds[0])
        return observations

    def _outcomes(
        self, last: np.ndarray, resets: Collection[int], info: object
    ) -> true_returns.Outcomes:
        outcomes: true_returns.Outcomes = {}
        for row in self._recorders.keys() & resets:
            if outcome := self._recorders[row].ended_by_reset():
                outcomes[row] = outcome
        for row in last.nonzero()[0].tolist():
            report = true_returns.reported_in_row(info, row)
            true_returns.note_end(outcomes, row, report, self._recorders.get(row))
        return outcomes

    def advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> base.VectorStep:
        size = self._vector.num_envs
        step = base.VectorStep.starting(specs.zeros(self.spec.observation, size), size)
        if resets.get(0) is not None:  # With no reseed period, all get their seed at once.
            with activity.doing(f"resetting {self._name}"):
                observations = self._reset([resets[row] for row in range(size)])
        else:
            batch = spaces.to_actions(self._vector.single_action_space, actions)
            with activity.doing(f"stepping {self._name}"):
                observations, reward, terminated, truncated, info = self._vector.step(batch)
            step.fill(reward, terminated, truncated)
            self._info = info
            if info or self._recorders:
                outcomes = self._outcomes(step.last, resets, info)
                step = step._replace(outcomes=outcomes, infos=infos.of_last_rows(info, step.last))
        self._write(observations, step.observation)
        return step

    def _write(self, observations: Tree, target: Tree) -> None:
        space = self._vector.single_observation_space
        shifted = spaces.from_observation(space, observations)
        if specs.write_all(self.spec.observation, shifted, target):
            return
        # Row by row is slower, but it converts other forms, and names a fault.
        for row, value in enumerate(utils.iterate(self._vector.observation_space, observations)):
            shifted = spaces.from_observation(space, value)
            specs.write(self.spec.observation, shifted, target, row, "observation")

    def close(self) -> None:
        self._vector.close()


class _Alone(gymnasium.Env):
    """A vector of one that resets on the same step, or not at all, as a plain environment.

    A larger one could not pause one member for the step that shows its last observation.
    """

    def __init__(self, vector: VectorEnv) -> None:
        self.env = vector  # Normalisers are looked for under this name, as in a wrapper.
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        # The next episode's first observation and info, if the vector has reset by itself.
        self._next_start: tuple[Tree, dict] | None = None
        self._mask_method = _mask_method(vector)
        self.action_masks = self._current_mask if self._mask_method else None

    def _current_mask(self) -> Tree:
        """None once the vector has reset by itself, as it then has the next episode's mask."""
        assert self._mask_method is not None
        return self._mask_method()[0] if self._next_start is None else None

    def _only(self, observations: Tree) -> Tree:
        return next(iter(utils.iterate(self.env.observation_space, observations)))

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Tree, dict]:
        start = self._next_start
        self._next_start = None
        if start is None or seed is not None:
            observations, info = self.env.reset(seed=seed)
            start = self._only(observations), infos.row_of(info, 0)
        return start

    def step(self, action: Tree) -> tuple[Tree, float, bool, bool, dict]:
        empty: Tree = utils.create_empty_array(self.action_space, 1)
        actions = utils.concatenate(self.action_space, [action], empty)
        observations, rewards, terminations, truncations, info = self.env.step(actions)
        observation = self._only(observations)
        reward = np.asarray(rewards)[0]
        terminated = np.asarray(terminations)[0]
        truncated = np.asarray(truncations)[0]
        own_info = infos.row_of(info, 0)
        if (terminated or truncated) and _mode(self.env) == AutoresetMode.SAME_STEP:
            self._next_start = observation, own_info
            observation = info["final_obs"][0]
            own_info = infos.row_of(info.get("final_info"), 0)
        if report := true_returns.reported_in_row(info, 0):
            own_info["episode"] = {"r": report.score, "l": report.length}
        return observation, reward, terminated, truncated, own_info

    def close(self) -> None:
        self.env.close()


@dataclasses.dataclass
class _GymnasiumVector(masking.MaskingFactory):
    make: Make
    name: str

    def create_unmasked(self, indices: range) -> base.VectorEnvironment:
        with activity.doing(f"building {base.name_of_group(indices)}"):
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
        factory = copy.copy(self)
        factory.make = normalizers.freezing(self.make, statistics)
        return factory


def from_gymnasium_vector(make: Make, name: str | None = None) -> base.EnvironmentFactory:
    """Environments from `make(num_envs)`, in any autoreset mode. Next-step mode is the fastest."""
    return _GymnasiumVector(make, base.name_of(make, name))
