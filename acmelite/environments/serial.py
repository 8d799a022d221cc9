"""Python environments stepped one after another, with every observation checked and copied."""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from acmelite import specs, trees
from acmelite.environments.base import VectorEnvironment, VectorStep
from acmelite.errors import SpecError
from acmelite.system import activity


class Adapter(abc.ABC):
    """One environment of some library, translated to its `spec`."""

    spec: specs.EnvironmentSpec
    environment: Any

    @abc.abstractmethod
    def reset(self, seed: int | None) -> trees.Tree: ...

    @abc.abstractmethod
    def step(self, action: trees.Tree) -> tuple[trees.Tree, Any, float, bool]:
        """Returns the observation, the reward, the discount and whether the episode is over."""

    def observe(self, observation: Any) -> trees.Tree:
        return observation


class SerialEnvironments(VectorEnvironment):
    def __init__(self, make: Callable[[], Adapter], indices: range) -> None:
        self._names = [f"environment {index}" for index in indices]
        self._adapters = []
        for name in self._names:
            with activity.doing(f"building {name}"):
                self._adapters.append(make())
        self.spec = self._adapters[0].spec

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
        with activity.doing("stepping environments"):
            for row, (name, adapter) in enumerate(zip(self._names, self._adapters, strict=True)):
                if row in idle:
                    continue
                if row in resets:
                    activity.switch(f"resetting {name}")
                    observation = adapter.reset(resets[row])
                else:
                    activity.switch(f"stepping {name}")
                    action = trees.map_leaves(lambda leaf, row=row: leaf[row], actions)
                    observation, reward, step.discount[row], step.last[row] = adapter.step(action)
                    step.reward[row] = _number(reward, name)
                self._write(observation, step.observation, row)
        return step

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
