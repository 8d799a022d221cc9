"""The training loop, in its two forms."""

import collections
from typing import Protocol

from acmelite.errors import RunError
from acmelite.runner.actors.pool import ActorPool, Published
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


def _digest(run: Driver) -> None:
    """Inserts what has arrived, and steps the learner while the limiter allows a batch."""
    while True:
        run.pause()
        run.trainer.insert()
        if not run.trainer.learn():
            return _check_flowing(run.trainer)


def _check_flowing(trainer: Trainer) -> None:
    if trainer.store.is_blocked():
        raise RunError(
            f"Replay admits neither an insert nor a batch: {trainer.store.status()}. Tables that "
            "feed one batch must fill at rates that match their limiters."
        )


def reproducible(run: Driver, num_steps: int) -> None:
    """A round unrolls every group, in order, with the parameters of `policy_lag` rounds before."""
    trainer, progress = run.trainer, run.trainer.progress
    groups, lag = trainer.rollout.num_groups, trainer.rollout.policy_lag
    published: dict[int, Published] = {}
    requested = progress.unrolls
    while True:
        _digest(run)
        if progress.actor_steps >= num_steps:
            return
        round_, group = divmod(progress.unrolls, groups)
        if round_ not in trainer.rounds:
            trainer.rounds[round_] = trainer.snapshot()
            trainer.rounds.pop(round_ - lag - 1, None)
            published.pop(round_ - lag - 1, None)
        while requested < (round_ + lag + 1) * groups:
            source = max(requested // groups - lag, min(trainer.rounds))
            if source not in published:
                published[source] = trainer.share(*trainer.rounds[source])
            if not (requested == progress.unrolls and run.actors.outstanding(group)):
                run.actors.request(requested % groups, published[source])
            requested += 1
        run.receive(group)


def free(run: Driver, num_steps: int) -> None:
    """Each side goes at its own pace, and the limiter holds back whichever is ahead."""
    trainer, actors, store = run.trainer, run.actors, run.trainer.store
    steps = trainer.rollout.group_size * trainer.rollout.unroll_length
    turns = list(range(trainer.rollout.num_groups))  # The one served longest ago comes first.
    published = trainer.share(*trainer.snapshot())
    while True:
        run.pause()
        trainer.insert()
        if trainer.progress.actor_steps >= num_steps and not store.is_blocked():
            return _digest(run) if store.is_paced() else None
        # As with Reverb, an actor may always finish one unroll, and then waits to insert it.
        busy: collections.Counter[tuple[int, int]] = collections.Counter()
        for group in turns:
            busy[actors.seat(group)] += actors.outstanding(group)
        busy[actors.seat(turns[-1])] += store.is_blocked()
        for group in turns:
            if actors.outstanding(group) < _MOST_IN_FLIGHT and (
                not busy[actors.seat(group)] or store.has_room(steps * (busy.total() + 1))
            ):
                if published.version != trainer.progress.learner_steps:
                    published = trainer.share(*trainer.snapshot())
                    actors.offer(published)
                actors.request(group, published)
                busy[actors.seat(group)] += 1
        learned = trainer.learn()
        if not learned:
            _check_flowing(trainer)
        for count in range(len(turns)):
            if store.is_blocked() or trainer.progress.actor_steps >= num_steps:
                break
            if (ready := run.first_ready(turns, wait=not (learned or count))) is None:
                break
            run.receive(ready)
            trainer.insert()
            turns.append(turns.pop(turns.index(ready)))
