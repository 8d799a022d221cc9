"""Follows the training loop ahead of its data, and notes what a fused call is to do.

Without priorities, and with items that are whole unrolls, nothing that replay decides depends on
what the steps hold. So the run's own store decides everything before the steps exist.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from acmelite import seeding, trees
from acmelite.replay import columns
from acmelite.replay.store import Draw
from acmelite.runner.actors.compiled_unroll import CompiledUnroll
from acmelite.runner.training.fused_program import ActorSteps, Plan, StepPlan, UnrollPlan
from acmelite.runner.training.trainer import Trainer
from acmelite.trees import Tree

_MOST_UNROLLS = 128
_MOST_LEARNER_STEPS = 256
_MOST_TICKS = 2**18  # Of all a call's environments. Each has a row in its plan and in its report.
_MOST_ITEMS = 2**15


class PlannedUnroll(NamedTuple):
    group: int
    publish_to: int
    params_from: int
    pages: np.ndarray
    first_tick: int
    first_step: int  # How many of the call's learner steps come before it.
    lag: int  # In learner steps.


@dataclasses.dataclass
class Planned:
    """The work of one call."""

    unrolls: list[PlannedUnroll] = dataclasses.field(default_factory=list)
    draws: list[Draw] = dataclasses.field(default_factory=list)
    step_count: int = 0

    def __len__(self) -> int:
        return len(self.unrolls) + self.step_count


def _padded(rows: Tree, room: int) -> Tree:
    return trees.map_leaves(lambda leaf: columns.grown(leaf, room), rows)


class Planner:
    """Takes over from the trainer's journals and rounds. It changes the trainer's store."""

    def __init__(self, trainer: Trainer, unroll: CompiledUnroll, seed: int) -> None:
        self._trainer = trainer
        self._rollout = rollout = trainer.rollout
        self._store = trainer.store
        self._unroll = unroll
        self._seed = seed
        shape = rollout.group_size, rollout.unroll_length
        self._no_records = trees.map_leaves(
            lambda leaf: np.broadcast_to(leaf, shape + leaf.shape), self._store.steps.record
        )
        self._ticks = [journal.bookmark().tick for journal in trainer.journals]
        # The learner steps behind the parameters of each round that unrolls still need.
        self.versions = {round_: snapshot.version for round_, snapshot in trainer.rounds.items()}
        self._unroll_room = min(max(_MOST_TICKS // (shape[0] * shape[1]), 1), _MOST_UNROLLS)
        self._step_room = min(max(_MOST_ITEMS // self._store.batch_size, 1), _MOST_LEARNER_STEPS)
        self.planned = Planned()

    @property
    def slot_count(self) -> int:
        """Of published parameters. The last takes those of an unroll that starts no round."""
        return self._rollout.policy_lag + 2

    def slot_of(self, round_: int) -> int:
        return round_ % (self._rollout.policy_lag + 1)

    def is_full(self) -> bool:
        planned = self.planned
        return len(planned.unrolls) == self._unroll_room or planned.step_count == self._step_room

    def add_unroll(self) -> None:
        """The next in the loop's order. If it starts a round, the parameters are published."""
        rollout = self._rollout
        progress = self._trainer.progress
        learner_steps = progress.learner_steps + self.planned.step_count
        round_, group = divmod(progress.unrolls + len(self.planned.unrolls), rollout.num_groups)
        publish_to = self.slot_count - 1
        if round_ not in self.versions:
            publish_to = self.slot_of(round_)
            self.versions[round_] = learner_steps
            self.versions.pop(round_ - rollout.policy_lag - 1, None)
        trailed_round = max(round_ - rollout.policy_lag, min(self.versions))
        unroll = PlannedUnroll(
            group=group,
            publish_to=publish_to,
            params_from=self.slot_of(trailed_round),
            pages=self._store.add_unwritten(rollout.environments(group), self._no_records),
            first_tick=self._ticks[group],
            first_step=self.planned.step_count,
            lag=learner_steps - self.versions[trailed_round],
        )
        self.planned.unrolls.append(unroll)
        self._ticks[group] += rollout.unroll_length

    def insert(self) -> None:
        """Inserts the waiting items that the limiter admits."""
        self._trainer.progress.inserts += self._store.insert()

    def add_steps(self, most: int) -> None:
        """Draws up to that many batches. The limiter must allow one."""
        draw = self._store.draw(min(most, self._step_room - self.planned.step_count))
        self.planned.draws.append(draw)
        self.planned.step_count += len(draw.keys)
        self._trainer.progress.samples += draw.keys.size

    def plan(self) -> Plan:
        """What has been planned, as the input of a call."""
        progress = self._trainer.progress
        first_steps = [unroll.first_step for unroll in self.planned.unrolls]
        step_bounds = np.array([0, *first_steps, self.planned.step_count], np.int32)
        return Plan(
            unroll_count=np.int32(len(first_steps)),
            unrolls=_padded(self._unroll_plan(), self._unroll_room),
            steps=_padded(self._step_plan(), self._step_room),
            step_bounds=columns.grown(step_bounds, self._unroll_room + 2),
            actor_steps=ActorSteps.of(progress.actor_steps),
            learner_steps=np.int32(progress.learner_steps),
        )

    def _unroll_plan(self) -> UnrollPlan:
        unrolls = self.planned.unrolls
        groups = np.array([each.group for each in unrolls], np.int32)
        first_ticks = np.array([each.first_tick for each in unrolls], np.int64)
        pages = np.array([each.pages for each in unrolls], np.int32)
        return UnrollPlan(
            group=groups,
            publish_to=np.array([each.publish_to for each in unrolls], np.int32),
            params_from=np.array([each.params_from for each in unrolls], np.int32),
            pages=pages.reshape(-1, self._rollout.group_size),
            counters=self._unroll.counters(groups, first_ticks),
        )

    def _step_plan(self) -> StepPlan:
        size = self._store.batch_size
        count = self.planned.step_count
        draws = self.planned.draws if count else [self._store.blank_draw()]
        pages, probability, table_size = columns.joined(
            [(draw.items[0].pages, draw.probability, draw.table_size) for draw in draws]
        )
        step_numbers = self._trainer.progress.learner_steps + np.arange(count)[:, None]
        return StepPlan(
            pages=pages.reshape(-1, size, 2),
            probability=probability.reshape(-1, size),
            table_size=table_size.reshape(-1, size),
            key=seeding.key_data(
                self._seed, seeding.Purpose.LEARNER, np.arange(size), step_numbers
            ),
        )
