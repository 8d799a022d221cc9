"""Acting, replay and learning on one device, with many rounds in one compiled call.

While it is in charge, the pages, the groups and the published parameters are on the device. They
go back to the trainer only for a checkpoint, which is therefore the same as that of any other run.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from acmelite import trees
from acmelite.builder import SlicedStep
from acmelite.replay import columns
from acmelite.runner import jax_setup
from acmelite.runner.actors import compiled_group
from acmelite.runner.actors.actor import Episodes
from acmelite.runner.actors.compiled_group import Scorekeeper
from acmelite.runner.actors.compiled_unroll import GroupState
from acmelite.runner.actors.journal import Bookmark, Cursor, Journal
from acmelite.runner.experiment import Experiment
from acmelite.runner.planning.placement import Costs, Placement
from acmelite.runner.settings import RunSettings
from acmelite.runner.training import fused_pages, slices
from acmelite.runner.training.fused_plans import Planned, Planner
from acmelite.runner.training.fused_program import FusedProgram, Report, State
from acmelite.runner.training.pipeline import Snapshot
from acmelite.runner.training.steps import Outcome
from acmelite.runner.training.trainer import Trainer
from acmelite.system import activity
from acmelite.trees import Tree

_CALL_SECONDS = 0.1  # Signals are answered, and logs written, between calls.
_SHORT_UNROLL_SECONDS = 0.01  # To send a shorter one to and fro costs about as much as to play it.
_MOST_BYTES = 2**30  # That fusing may add on the device.


class Finished(NamedTuple):
    """An unroll that a call has played, and that is yet to be counted."""

    group: int
    actor_steps: int
    episodes: Episodes
    lag: int


class FusedPlacement(Placement):
    """An actor plays the first round, and the learner's own calls play all others."""


def is_chosen(experiment: Experiment, trainer: Trainer, costs: Costs) -> bool:
    """Whether the run can fuse, and would gain by it. It gives the same result either way."""
    if not experiment.spec.in_jax:
        return False
    return (
        _is_on_one_device(experiment.settings)
        and not _is_left_to_actors(experiment.settings, trainer, costs)
        and _can_be_planned(experiment, trainer)
        and _takes_batches_whole(experiment, trainer)
        and _added_bytes(trainer) <= _MOST_BYTES
    )


def _is_on_one_device(settings: RunSettings) -> bool:
    return settings.has_one_learner_device and settings.jit and not settings.replay_shards


def _is_left_to_actors(settings: RunSettings, trainer: Trainer, costs: Costs) -> bool:
    """Whether actor processes were asked for, or would take real work off the learner's core."""
    if not (settings.run_distributed and trainer.learning.on_cpu):
        return False
    if settings.num_actors != "auto" or settings.launcher != "local":
        return True
    ticks = trainer.rollout.group_size * trainer.rollout.unroll_length
    return costs.actor_cpu_seconds * ticks > _SHORT_UNROLL_SECONDS


def _can_be_planned(experiment: Experiment, trainer: Trainer) -> bool:
    """Whether the order of unrolls and steps is known before their data are."""
    settings = experiment.settings
    store = trainer.store
    may_stop_at_any_unroll = settings.stop_at_return is not None and not settings.eval_steps
    if settings.schedule != "reproducible" or may_stop_at_any_unroll or len(store.feeds) > 1:
        return False
    feed = store.feeds[0]
    if store.uses_priorities or feed.priority or feed.episodes:
        return False
    return fused_pages.can_hold(feed.adder, trainer.rollout.unroll_length)


def _takes_batches_whole(experiment: Experiment, trainer: Trainer) -> bool:
    """A CPU's slices run on threads, outside any compiled call."""
    if not trainer.learning.on_cpu:
        return True
    step = experiment.builder.make_learner(experiment.spec).step
    return not isinstance(step, SlicedStep) or slices.count(step, trainer.store.batch_size) == 1


def _added_bytes(trainer: Trainer) -> int:
    rollout = trainer.rollout
    record = trainer.store.steps.record
    step_bytes = trees.nbytes(record._replace(carry=None))
    page_bytes = rollout.unroll_length * step_bytes + trees.nbytes(record.carry)
    page_count = fused_pages.capacity(trainer.store, rollout.num_environments)
    params_bytes = trees.nbytes(trainer.learning.params())
    return page_count * page_bytes + (rollout.policy_lag + 2) * params_bytes


def _stacked(rows: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


class Fusion:
    """Plans work, and has it done by `call`. Between the two, the trainer is not whole."""

    def __init__(self, experiment: Experiment, trainer: Trainer) -> None:
        self._trainer = trainer
        self._seed = experiment.settings.seed
        self._program = FusedProgram(experiment)
        self._run = jax_setup.Compiled(
            "the fused loop", self._program.run, experiment.compute, trainer.learning.device, [0]
        )
        blank_tick = self._program.unroll.dynamics.blank_tick(trainer.rollout.group_size)
        self._blank_group = GroupState(blank_tick, carry=None)
        self._work_per_call = 1  # In unrolls and learner steps. It changes no result.

    # Taking the state over, and giving it back.

    def _groups_at(self, cursors: Sequence[Cursor]) -> list[GroupState]:
        states = (compiled_group.state_at(cursor, self._blank_group) for cursor in cursors)
        return [state for state in states if state is not None]

    def _cursors(self) -> list[Cursor]:
        bookmarks = (journal.bookmark() for journal in self._trainer.journals)
        return [bookmark.cursor for bookmark in bookmarks if bookmark.cursor is not None]

    def can_take_over(self) -> bool:
        """Not until an actor has begun the episodes of every group."""
        return len(self._groups_at(self._cursors())) == self._trainer.rollout.num_groups

    def take_over(self) -> None:
        """The learner must have taken every batch that has been drawn."""
        trainer = self._trainer
        cursors = self._cursors()
        self._planner = Planner(trainer, self._program.unroll, self._seed)
        self._scorekeepers = [
            Scorekeeper(trainer.rollout.environments(group), cursor.tick, cursor.episode_return)
            for group, cursor in enumerate(cursors)
        ]
        published = [trainer.learning.params()] * self._planner.slot_count
        for round_, snapshot in trainer.rounds.items():
            published[self._planner.slot_of(round_)] = snapshot.params
        self._page_count = fused_pages.capacity(trainer.store, trainer.rollout.num_environments)
        on_host = State(
            learner=None,  # It stays with the learner between calls.
            pages=fused_pages.read_from(trainer.store, self._page_count),
            groups=_stacked(self._groups_at(cursors)),
            published=_stacked(published),
        )
        # The copy is XLA's own memory, which a call may use up.
        self._state = jax.device_put(on_host, trainer.learning.device, may_alias=False)
        self._run.prepare(self._whole_state(), self._planner.plan())
        trainer.before_saving = self._give_back

    def _whole_state(self) -> State:
        return self._state._replace(learner=self._trainer.learning.state)

    def _give_back(self) -> None:
        """Copies the state to the trainer. The device keeps it too."""
        trainer = self._trainer
        state = jax.tree.map(np.array, self._state)
        fused_pages.write_to(trainer.store, state.pages)
        for group, scorekeeper in enumerate(self._scorekeepers):
            cursor = scorekeeper.cursor(_row(state.groups, group))
            trainer.journals[group] = Journal(Bookmark(cursor.tick, cursor))
        trainer.rounds.clear()
        for round_, version in self._planner.versions.items():
            params = _row(state.published, self._planner.slot_of(round_))
            trainer.rounds[round_] = Snapshot(version, params)

    # Planning.

    def most_actor_steps(self) -> int:
        """The run's count once the planned unrolls are played, if no episode starts in them."""
        rollout = self._trainer.rollout
        ticks = len(self._planner.planned.unrolls) * rollout.group_size * rollout.unroll_length
        return self._trainer.progress.actor_steps + ticks

    def has_enough_for_a_call(self) -> bool:
        return self._planner.is_full() or len(self._planner.planned) >= self._work_per_call

    def plan_unroll(self) -> None:
        self._trainer.is_whole = False
        with self._trainer.meter.timing("replay"):
            self._planner.add_unroll()

    def plan_learning(self) -> bool:
        """Inserts what the limiter admits, and draws batches. False if it allows none."""
        self._trainer.is_whole = False
        with self._trainer.meter.timing("replay"):
            self._planner.insert()
            if not self._trainer.store.can_sample():
                return False
            self._planner.add_steps(most=self._work_per_call - len(self._planner.planned))
        return True

    # Calling.

    def call(self) -> list[Finished]:
        """Does what has been planned. The trainer is whole once the unrolls are counted."""
        trainer = self._trainer
        planned = self._planner.planned
        if not planned:
            return []
        assert trainer.store.pages.count <= self._page_count
        start = time.perf_counter()
        with trainer.meter.timing("learner"), activity.doing("acting and learning"):
            state, *results = self._run(self._whole_state(), self._planner.plan())
            reports, outcomes = jax.tree.map(np.asarray, results)
        trainer.learning.state = state.learner
        self._state = state._replace(learner=None)
        self._planner.planned = Planned()
        if planned.unrolls:
            work_in_time = len(planned) * _CALL_SECONDS / (time.perf_counter() - start)
            self._work_per_call = min(int(work_in_time) + 1, 2 * self._work_per_call)
        self._read_steps(planned, reports, outcomes)
        return [
            Finished(
                group=unroll.group,
                actor_steps=int(np.count_nonzero(reports.episode_step[index])),
                episodes=self._scorekeepers[unroll.group].follow(*_row(reports, index)),
                lag=unroll.lag,
            )
            for index, unroll in enumerate(planned.unrolls)
        ]

    def _read_steps(self, planned: Planned, reports: Report, outcomes: Outcome) -> None:
        """Steps after a fault of the environments are left out, so that the error names that."""
        step_count = planned.step_count
        if reports.faults.any():
            step_count = planned.unrolls[reports.faults.any(axis=(1, 2)).argmax()].first_step
        if step_count:
            keys = np.concatenate([draw.keys for draw in planned.draws])[:step_count]
            self._trainer.pipeline.adopt(keys, columns.rows_of(outcomes, slice(step_count)))


def _row(tree: Tree, index: int) -> Tree:
    return trees.map_leaves(lambda leaf: leaf[index], tree)
