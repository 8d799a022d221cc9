"""An actor inside the learner's process, so that JAX environments run on the learner's GPU."""

import collections
import functools
from collections.abc import Callable

import jax

from acmelite import launch
from acmelite.runner import jax_setup
from acmelite.runner.actors.compiled_actor import CompiledActor
from acmelite.runner.experiment import Experiment, Peers
from acmelite.trees import Tree


class _Call:
    """Runs, after the calls before it, when somebody first wants its result."""

    def __init__(self, work: Callable[[], Tree], waiting: "collections.deque[_Call]") -> None:
        self._work = work
        self._waiting = waiting
        self._results: list[Tree] = []
        waiting.append(self)

    def done(self) -> bool:
        return bool(self._results)

    def result(self) -> Tree:
        while not self._results:
            earliest = self._waiting[0]
            earliest._results.append(earliest._work())
            self._waiting.popleft()
        return self._results[0]


class LocalActor:
    """Stands in for both the `Handle` of an actor and the `Client` that it gives."""

    label = "the learner's own actor"

    def __init__(self, actor: CompiledActor) -> None:
        self._actor = actor
        self._waiting = collections.deque[_Call]()

    def connect(self) -> "LocalActor":
        return self

    def call(self, method: str, *arguments: Tree, lane: int | None = 0) -> launch.Call:
        work = functools.partial(getattr(self._actor, method), *arguments)
        if lane is not None:
            return _Call(work, self._waiting)
        call = _Call(work, collections.deque())
        call.result()
        return call


def accelerator() -> jax.Device | None:
    """The device that the learner will use, unless that is the CPU."""
    device = jax.local_devices()[0]
    return None if device.platform == "cpu" else device


def with_actor_on_accelerator(experiment: Experiment, peers: Peers) -> Peers:
    """A run in one process and a run in many then both act there, and so give the same bits."""
    if not (experiment.spec.in_jax and experiment.settings.has_one_learner_device):
        return peers
    jax_setup.start(experiment.compute)
    device = accelerator()
    if device is None:
        return peers
    actor = LocalActor(CompiledActor(experiment, peers.replay.shards, device))
    return peers._replace(unrollers=[actor], most_actors=1)
