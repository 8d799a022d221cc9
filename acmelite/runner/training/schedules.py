"""The training loop, in its two forms."""

import collections
from collections.abc import Callable
from typing import Protocol

from acmelite.errors import RunError
from acmelite.runner.actors.pool import ActorPool, Published
from acmelite.runner.training.pipeline import is_ready
from acmelite.runner.training.trainer import Trainer

_MOST_IN_FLIGHT = 2  # Unrolls per group under the free schedule.


class Driver(Protocol):
    trainer: Trainer
    actors: ActorPool

    def pause(self) -> None:
        """Lets signals, checkpoints and progress reports in."""

    def receive(self, group: int) -> None:
        """Waits for the group's next unroll, and hands it to the trainer."""

    def first_ready(self, groups: list[int], wait: bool) -> int | None: ...


def _digest(run: Driver, between: Callable[[], None] = lambda: None) -> None:
    """Inserts what has arrived, and learns while the limiter allows a batch."""
    while True:
        run.pause()
        between()
        run.trainer.insert()
        if not run.trainer.learn():
            return _check_flowing(run.trainer)


def _check_flowing(trainer: Trainer) -> None:
    if trainer.store.has_pending():
        raise RunError(
            f"Replay admits neither an insert nor a batch: {trainer.store.status()}. Tables that "
            "feed one batch must fill at rates that match their limiters."
        )


class _Requests:
    """Asks the actors for each unroll, in order, as soon as its parameters exist."""

    def __init__(self, trainer: Trainer, actors: ActorPool) -> None:
        self._trainer, self._actors = trainer, actors
        self._groups, self._lag = trainer.rollout.num_groups, trainer.rollout.policy_lag
        self._next = trainer.progress.unrolls + sum(map(actors.outstanding, range(self._groups)))
        self._published: tuple[int, Published] | None = None  # With its round.

    def _source_round(self) -> int | None:
        """Whose parameters the next unroll needs. None if that round has not begun."""
        rounds = self._trainer.rounds
        # The first rounds have no earlier ones to trail.
        source = max(self._next // self._groups - self._lag, min(rounds, default=0))
        return source if source in rounds else None

    def send(self, wait_for_device: bool = False) -> None:
        rounds = self._trainer.rounds
        while (source := self._source_round()) is not None:
            if not self._published or self._published[0] != source:
                params = rounds[source].params
                if params is None or not (wait_for_device or is_ready(params)):
                    return
                self._published = source, self._trainer.share(rounds[source])
            self._actors.request(self._next % self._groups, self._published[1])
            self._next += 1


def reproducible(run: Driver, num_steps: int) -> None:
    """A round unrolls every group, in order, with the parameters of `policy_lag` rounds before."""
    trainer, progress = run.trainer, run.trainer.progress
    requests = _Requests(trainer, run.actors)
    while progress.actor_steps < num_steps:
        _digest(run, between=requests.send)
        round_, group = divmod(progress.unrolls, trainer.rollout.num_groups)
        trainer.begin_round(round_)
        requests.send()
        # Before it waits for the actors, they get all the parameters that they are owed.
        while trainer.pipeline.owes_snapshot() and not run.actors.has_unroll(group):
            trainer.advance()
            requests.send()
            run.pause()
        requests.send(wait_for_device=not run.actors.has_unroll(group))
        run.receive(group)
    _digest(run)


def free(run: Driver, num_steps: int) -> None:
    """Each side goes at its own pace, and the limiter holds back whichever is ahead."""
    trainer, actors, store = run.trainer, run.actors, run.trainer.store
    steps = trainer.rollout.group_size * trainer.rollout.unroll_length
    turns = list(range(trainer.rollout.num_groups))  # The one served longest ago comes first.
    published = trainer.share(trainer.snapshot())
    while True:
        run.pause()
        trainer.insert()
        if trainer.progress.actor_steps >= num_steps and not store.has_pending():
            return _digest(run) if store.is_paced() else None
        # As with Reverb, an actor may always finish one unroll, and then waits to insert it.
        busy: collections.Counter[tuple[int, int]] = collections.Counter()
        for group in turns:
            busy[actors.seat(group)] += actors.outstanding(group)
        busy[actors.seat(turns[-1])] += store.has_pending()
        for group in turns:
            if actors.outstanding(group) < _MOST_IN_FLIGHT and (
                not busy[actors.seat(group)] or store.has_room(steps * (busy.total() + 1))
            ):
                if published.version != trainer.progress.learner_steps:
                    published = trainer.share(trainer.snapshot())
                    actors.offer(published)
                actors.request(group, published)
                busy[actors.seat(group)] += 1
        learned = trainer.learn() or trainer.advance()
        if not learned:
            _check_flowing(trainer)
        for count in range(len(turns)):
            if store.has_pending() or trainer.progress.actor_steps >= num_steps:
                break
            if (ready := run.first_ready(turns, wait=not (learned or count))) is None:
                break
            run.receive(ready)
            trainer.insert()
            turns.append(turns.pop(turns.index(ready)))
