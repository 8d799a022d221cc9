"""The actor node under central inference: it only steps environments, and imports no JAX."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from acmelite import launch, trees
from acmelite.environments import normalizers, probe
from acmelite.environments.base import (
    EnvironmentFactory,
    NormalizerStates,
    VectorEnvironment,
    VectorStep,
)
from acmelite.specs import EnvironmentSpec
from acmelite.system import activity, host, interrupts

_MOST_LANES = 4


class Stepper:
    def __init__(self, factory: EnvironmentFactory) -> None:
        host.keep_freed_memory()
        self._factory, self._groups = factory, dict[int, VectorEnvironment]()

    def close(self) -> None:
        for environments in list(self._groups.values()):
            environments.close()

    def examine(self, group: int) -> probe.Findings:
        return probe.examine(self._factory)

    def create(self, group: int, start: int, stop: int, threads: int) -> None:
        if group in self._groups:  # An earlier inference node left it.
            self._groups.pop(group).close()
        self._groups[group] = self._factory.create(range(start, stop), threads)

    def call(self, group: int, method: str, *arguments: Any) -> tuple[Any, float]:
        """Returns what the group's method does, and this process's CPU seconds."""
        return getattr(self._groups[group], method)(*arguments), time.process_time()


class Steppers:
    """The inference node's view of the actors."""

    def __init__(self, handles: Sequence[launch.Handle], factory: EnvironmentFactory) -> None:
        self._handles, self._lanes = handles, _MOST_LANES if factory.native else 1
        self._cpu_seconds = [0.0] * len(handles)

    def cpu_seconds(self) -> float:
        return sum(self._cpu_seconds)

    def caller(self, group: int) -> Callable[..., Any]:
        """Calls the group's actor, on a new connection. A call raises if that actor is gone."""
        turn, actor = divmod(group, len(self._handles))
        handle = self._handles[actor]
        client = handle.connect()

        def call(method: str, *arguments: Any) -> Any:
            with activity.doing(f"waiting for {handle.label}", waiting=True):
                interrupts.check()
                result = client.call(method, group, *arguments, lane=turn % self._lanes).result()
            if method == "call":
                result, self._cpu_seconds[actor] = result
            return result

        return call


class RemoteFactory(EnvironmentFactory):
    """Makes one group's environments on its actor."""

    def __init__(
        self, factory: EnvironmentFactory, spec: EnvironmentSpec, call: Callable[..., Any]
    ) -> None:
        self.name, self.reseed_period = factory.name, factory.reseed_period
        self._spec, self._call = spec, call

    def examine(self) -> probe.Findings:
        return probe.Findings(*self._call("examine"))

    def create(self, indices: range, threads: int = 1) -> VectorEnvironment:
        self._call("create", indices.start, indices.stop, threads)
        return _RemoteEnvironments(self._spec, self._call)


class _RemoteEnvironments(VectorEnvironment):
    def __init__(self, spec: EnvironmentSpec, call: Callable[..., Any]) -> None:
        self.spec, self._call = spec, call

    def advance(
        self, actions: trees.Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep:
        return VectorStep(*self._call("call", "advance", actions, dict(resets), list(idle)))

    def try_advance(
        self, actions: trees.Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep | str:
        result = self._call("call", "try_advance", actions, dict(resets), list(idle))
        return result if isinstance(result, str) else VectorStep(*result)

    def save_states(self) -> list[Any] | None:
        return self._call("call", "save_states")

    def restore_states(self, states: Sequence[Any]) -> trees.Tree:
        return self._call("call", "restore_states", list(states))

    def save_normalizers(self) -> NormalizerStates | None:
        return self._call("call", "save_normalizers")

    def restore_normalizers(self, states: Sequence[normalizers.State]) -> None:
        self._call("call", "restore_normalizers", list(states))

    def adopt_statistics(self, statistics: normalizers.Statistics) -> None:
        self._call("call", "adopt_statistics", dict(statistics))

    def close(self) -> None:
        """The actor closes them when it ends."""
