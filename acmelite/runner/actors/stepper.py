"""The actor node under central inference: it only steps environments, and imports no JAX."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from acmelite import launch
from acmelite.environments import normalizers, probe
from acmelite.environments.base import (
    EnvironmentFactory,
    NormalizerStates,
    VectorEnvironment,
    VectorStep,
)
from acmelite.specs import EnvironmentSpec
from acmelite.system import activity, host, interrupts
from acmelite.trees import Tree

_MOST_THREADS = 4  # Per actor, for environments that release the interpreter lock.


class _Reply(NamedTuple):
    result: Tree
    cpu_seconds: float  # Of the actor's whole process so far.


class Stepper:
    def __init__(self, factory: EnvironmentFactory) -> None:
        host.keep_freed_memory()
        self._factory = factory
        self._groups: dict[int, VectorEnvironment] = {}

    def close(self) -> None:
        for environments in list(self._groups.values()):
            environments.close()

    def examine(self, group: int) -> probe.Findings:
        return probe.examine(self._factory)

    def create(self, group: int, start: int, stop: int, threads: int) -> None:
        if group in self._groups:  # An earlier inference node left it.
            self._groups.pop(group).close()
        self._groups[group] = self._factory.create(range(start, stop), threads)

    def call_environments(self, group: int, method: str, *arguments: Tree) -> _Reply:
        """Calls a method of the group's `VectorEnvironment`."""
        result = getattr(self._groups[group], method)(*arguments)
        return _Reply(result, time.process_time())


class Steppers:
    """The inference node's view of the actors."""

    def __init__(self, handles: Sequence[launch.Handle], factory: EnvironmentFactory) -> None:
        self.handles = handles
        self.threads_per_actor = _MOST_THREADS if factory.native else 1
        self.cpu_seconds = [0.0] * len(handles)  # What each actor last reported.

    def connect(self, group: int) -> "_Connection":
        """A new connection, which reaches the successor of an actor that was lost."""
        return _Connection(self, group)


class _Connection:
    """To the actor of one group. A call raises `NodeLostError` if that actor is gone."""

    def __init__(self, steppers: Steppers, group: int) -> None:
        turn, self._actor = divmod(group, len(steppers.handles))
        handle = steppers.handles[self._actor]
        self._steppers = steppers
        self._group = group
        self._thread = turn % steppers.threads_per_actor
        self._label = handle.label
        self._client = handle.connect()

    def call(self, method: str, *arguments: Tree) -> Tree:
        """Calls a method of the `Stepper`."""
        with activity.doing(f"waiting for {self._label}", waiting=True):
            interrupts.check()
            return self._client.call(method, self._group, *arguments, lane=self._thread).result()

    def call_environments(self, method: str, *arguments: Tree) -> Tree:
        result, cpu_seconds = self.call("call_environments", method, *arguments)
        self._steppers.cpu_seconds[self._actor] = cpu_seconds
        return result


class RemoteFactory(EnvironmentFactory):
    """Makes one group's environments on its actor."""

    def __init__(
        self, factory: EnvironmentFactory, spec: EnvironmentSpec, connection: _Connection
    ) -> None:
        self.name = factory.name
        self.reseed_period = factory.reseed_period
        self._spec = spec
        self._connection = connection

    def create(self, indices: range, threads: int = 1) -> VectorEnvironment:
        self._connection.call("create", indices.start, indices.stop, threads)
        return _RemoteEnvironments(self._spec, self._connection)


class _RemoteEnvironments(VectorEnvironment):
    def __init__(self, spec: EnvironmentSpec, connection: _Connection) -> None:
        self.spec = spec
        self._call = connection.call_environments

    def advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep:
        return VectorStep(*self._call("advance", actions, dict(resets), list(idle)))

    def try_advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep | str:
        result = self._call("try_advance", actions, dict(resets), list(idle))
        return result if isinstance(result, str) else VectorStep(*result)

    def save_states(self) -> list[Tree] | None:
        return self._call("save_states")

    def restore_states(self, states: Sequence[Tree]) -> Tree:
        return self._call("restore_states", list(states))

    def save_normalizers(self) -> NormalizerStates | None:
        return self._call("save_normalizers")

    def restore_normalizers(self, states: Sequence[normalizers.State]) -> None:
        self._call("restore_normalizers", list(states))

    def adopt_statistics(self, statistics: normalizers.Statistics) -> None:
        self._call("adopt_statistics", dict(statistics))

    def close(self) -> None:
        """The actor closes them when it ends."""
