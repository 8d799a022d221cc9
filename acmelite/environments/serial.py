"""Python environments stepped one after another, with every observation checked and copied."""

import abc
import itertools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
from dm_env import specs as dm_specs

from acmelite import masks, specs, trees
from acmelite.environments import infos, normalizers, true_returns
from acmelite.environments.base import NormalizerStates, VectorEnvironment, VectorStep
from acmelite.errors import SpecError
from acmelite.system import activity
from acmelite.trees import Tree


class Step(NamedTuple):
    """What one environment returns for an action."""

    observation: Tree
    reward: SupportsFloat
    discount: float
    last: bool


class Adapter(abc.ABC):
    """One environment of some library, translated to its `spec`."""

    spec: specs.EnvironmentSpec
    environment: Any  # The library's own object.
    recorder: true_returns.Recorder | None = None
    info: object = None  # What came with the latest observation.

    @abc.abstractmethod
    def reset(self, seed: int | None) -> Tree: ...

    @abc.abstractmethod
    def step(self, action: Tree) -> Step: ...

    def observe(self, observation: Tree) -> Tree:
        """What the agent gets for one of the environment's own observations."""
        return observation

    def mask_method(self) -> Callable[[], Tree] | None:
        """The environment's `action_masks`, if it has that method."""
        method = getattr(self.environment, masks.METHOD, None)
        return method if callable(method) else None

    def report(self) -> true_returns.Outcome | None:
        """After an episode's last step: its true figures, if the environment gave them."""
        return None


class SerialEnvironments(VectorEnvironment):
    """One adapter for each row."""

    def __init__(self, make: Callable[[], Adapter], indices: range) -> None:
        self._names = [f"environment {index}" for index in indices]
        self._adapters = []
        for name in self._names:
            with activity.doing(f"building {name}"):
                self._adapters.append(make())
        self.spec = self._adapters[0].spec
        self._fitting_forms = _fitting_forms(self.spec.observation)
        self._stepping_texts = [f"stepping {name}" for name in self._names]
        self._normalizers = [normalizers.find(adapter.environment) for adapter in self._adapters]
        self._before_seeded_reset = [self._states_in(row) for row in range(len(indices))]

    def _states_in(self, row: int) -> list[normalizers.State]:
        return [normalizer.state() for normalizer in self._normalizers[row]]

    def _write(self, observation: Tree, target: Tree, row: int) -> None:
        is_array = type(observation) is np.ndarray
        if is_array and (observation.shape, observation.dtype) in self._fitting_forms:
            target[row] = observation
            return
        try:
            specs.write(self.spec.observation, observation, target, row, "observation")
        except SpecError as error:
            raise SpecError(f"In {self._names[row]}, {error}") from None

    def advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep:
        size = len(self._adapters)
        step = VectorStep.starting(specs.zeros(self.spec.observation, size), size)
        outcomes: true_returns.Outcomes = {}
        with activity.doing("stepping environments"):
            for row, action in enumerate(_rows(actions, size)):
                if row in idle:
                    continue
                if row in resets:
                    observation = self._reset(row, resets[row], outcomes)
                else:
                    observation = self._step(row, action, step, outcomes)
                self._write(observation, step.observation, row)
        ended = step.last.nonzero()[0].tolist()
        if not (ended or outcomes):
            return step
        last_infos = {row: infos.plain(self._adapters[row].info) for row in ended}
        return step._replace(outcomes=outcomes or None, infos=last_infos)

    def _reset(self, row: int, seed: int | None, outcomes: true_returns.Outcomes) -> Tree:
        activity.switch(f"resetting {self._names[row]}")
        adapter = self._adapters[row]
        if self._normalizers[row] and seed is not None:
            self._before_seeded_reset[row] = self._states_in(row)
        observation = adapter.reset(seed)
        if adapter.recorder and (outcome := adapter.recorder.ended_by_reset()):
            outcomes[row] = outcome
        return observation

    def _step(
        self, row: int, action: Tree, step: VectorStep, outcomes: true_returns.Outcomes
    ) -> Tree:
        """Fills in one row of `step` but for the observation, which it returns."""
        activity.switch(self._stepping_texts[row])
        adapter = self._adapters[row]
        observation, reward, discount, last = adapter.step(action)
        step.discount[row] = discount
        is_plain = isinstance(reward, float)
        step.reward[row] = reward if is_plain else _number(reward, self._names[row])
        if last:
            step.last[row] = True
            true_returns.note_end(outcomes, row, adapter.report(), adapter.recorder)
        return observation

    def latest_info(self, row: int) -> Mapping[str, object]:
        info = self._adapters[row].info
        return info if isinstance(info, Mapping) else {}

    def has_mask_method(self) -> bool:
        return self._adapters[0].mask_method() is not None

    def call_mask_method(self, rows: Sequence[int]) -> list[Tree]:
        methods = [self._adapters[row].mask_method() for row in rows]
        return [method() if method else None for method in methods]

    def find_normalizers(self) -> list[normalizers.Normalizer]:
        return list(itertools.chain.from_iterable(self._normalizers))

    def save_normalizers(self) -> NormalizerStates | None:
        now = [normalizer.state() for normalizer in self.find_normalizers()]
        before = list(itertools.chain.from_iterable(self._before_seeded_reset))
        return NormalizerStates(now, before) if now else None

    def save_states(self) -> list[Tree] | None:
        environments = [adapter.environment for adapter in self._adapters]
        if not all(hasattr(environments[0], name) for name in ("save_state", "restore_state")):
            return None
        return [trees.map_leaves(_copy, environment.save_state()) for environment in environments]

    def restore_states(self, states: Sequence[Tree]) -> Tree:
        observations = specs.zeros(self.spec.observation, len(states))
        for row, (adapter, state) in enumerate(zip(self._adapters, states, strict=True)):
            with activity.doing(f"restoring {self._names[row]}"):
                observation = adapter.environment.restore_state(trees.map_leaves(_copy, state))
            self._write(adapter.observe(observation), observations, row)
        return observations

    def close(self) -> None:
        for adapter in self._adapters:
            adapter.environment.close()


def _fitting_forms(spec: Tree) -> list[tuple[tuple[int, ...], np.dtype]]:
    """The shapes and dtypes with which an array keeps to `spec`, whatever its values are."""
    has_categories = isinstance(spec, (dm_specs.DiscreteArray, specs.MultiDiscrete))
    if has_categories or not isinstance(spec, dm_specs.Array):
        return []
    dtypes = [spec.dtype, np.dtype(np.float64)] if spec.dtype.kind == "f" else [spec.dtype]
    return [(spec.shape, dtype) for dtype in dtypes]


def _rows(actions: Tree, size: int) -> list[Tree]:
    """Each environment's action."""
    if isinstance(actions, np.ndarray):
        return [actions[row] for row in range(size)]
    return [trees.map_leaves(operator.itemgetter(row), actions) for row in range(size)]


def _copy(leaf: object) -> object:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _number(reward: SupportsFloat, name: str) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise SpecError(f"In {name}, the reward must be one number, got {reward!r}.") from None
