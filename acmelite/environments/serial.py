"""Python environments stepped one after another, with every observation checked and copied."""

import abc
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from acmelite import specs, trees
from acmelite.environments import normalizers, true_returns
from acmelite.environments.base import NormalizerStates, VectorEnvironment, VectorStep
from acmelite.errors import SpecError
from acmelite.system import activity


class Adapter(abc.ABC):
    """One environment of some library, translated to its `spec`."""

    spec: specs.EnvironmentSpec
    environment: Any
    recorder: true_returns.Recorder | None = None

    @abc.abstractmethod
    def reset(self, seed: int | None) -> trees.Tree: ...

    @abc.abstractmethod
    def step(self, action: trees.Tree) -> tuple[trees.Tree, Any, float, bool]:
        """Returns the observation, the reward, the discount and whether the episode is over."""

    def observe(self, observation: Any) -> trees.Tree:
        return observation

    def report(self) -> true_returns.Outcome | None:
        """After an episode's last step: its true figures, if the environment gave them."""
        return None


class SerialEnvironments(VectorEnvironment):
    def __init__(self, make: Callable[[], Adapter], indices: range) -> None:
        self._names = [f"environment {index}" for index in indices]
        self._adapters = []
        for name in self._names:
            with activity.doing(f"building {name}"):
                self._adapters.append(make())
        self.spec = self._adapters[0].spec
        self._normalizers = [normalizers.find(adapter.environment) for adapter in self._adapters]
        self._before_seeded_reset = [self._states_in(row) for row in range(len(indices))]

    def _states_in(self, row: int) -> list[normalizers.State]:
        return [normalizer.state() for normalizer in self._normalizers[row]]

    def _write(self, observation: Any, target: trees.Tree, row: int) -> None:
        try:
            specs.write(self.spec.observation, observation, target, row, "observation")
        except SpecError as error:
            raise SpecError(f"In {self._names[row]}, {error}") from None

    def advance(
        self, actions: trees.Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep:
        size = len(self._adapters)
        step = VectorStep.starting(specs.zeros(self.spec.observation, size), size)
        outcomes: dict[int, true_returns.Outcome | None] = {}
        with activity.doing("stepping environments"):
            for row, (name, adapter) in enumerate(zip(self._names, self._adapters, strict=True)):
                if row in idle:
                    continue
                if row in resets:
                    activity.switch(f"resetting {name}")
                    if self._normalizers[row] and resets[row] is not None:
                        self._before_seeded_reset[row] = self._states_in(row)
                    observation = adapter.reset(resets[row])
                    if adapter.recorder and (outcome := adapter.recorder.ended_by_reset()):
                        outcomes[row] = outcome
                else:
                    activity.switch(f"stepping {name}")
                    action = trees.map_leaves(lambda leaf, row=row: leaf[row], actions)
                    observation, reward, step.discount[row], is_over = adapter.step(action)
                    step.reward[row] = _number(reward, name)
                    if is_over:
                        step.last[row] = True
                        true_returns.note_end(outcomes, row, adapter.report(), adapter.recorder)
                self._write(observation, step.observation, row)
        return step._replace(outcomes=outcomes) if outcomes else step

    def find_normalizers(self) -> list[normalizers.Normalizer]:
        return list(itertools.chain.from_iterable(self._normalizers))

    def save_normalizers(self) -> NormalizerStates | None:
        now = [normalizer.state() for normalizer in self.find_normalizers()]
        before = list(itertools.chain.from_iterable(self._before_seeded_reset))
        return NormalizerStates(now, before) if now else None

    def save_states(self) -> list[Any] | None:
        environments = [adapter.environment for adapter in self._adapters]
        if not all(hasattr(environments[0], name) for name in ("save_state", "restore_state")):
            return None
        return [trees.map_leaves(_copy, environment.save_state()) for environment in environments]

    def restore_states(self, states: Sequence[Any]) -> trees.Tree:
        observations = specs.zeros(self.spec.observation, len(states))
        for row, (adapter, state) in enumerate(zip(self._adapters, states, strict=True)):
            with activity.doing(f"restoring {self._names[row]}"):
                observation = adapter.environment.restore_state(trees.map_leaves(_copy, state))
            self._write(adapter.observe(observation), observations, row)
        return observations

    def close(self) -> None:
        for adapter in self._adapters:
            adapter.environment.close()


def _copy(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _number(reward: Any, name: str) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise SpecError(f"In {name}, the reward must be one number, got {reward!r}.") from None
