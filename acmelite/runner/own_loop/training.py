"""A run's replay and learner, fed one record at a time, with no thread and no process."""

import contextlib
import dataclasses
import math
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from acmelite import trees
from acmelite.experience import Records
from acmelite.replay.store import steps_held
from acmelite.runner.actors.journal import Bookmark, Journal
from acmelite.runner.actors.policy import CompiledPolicy
from acmelite.runner.experiment import Experiment, ReplayNodes
from acmelite.runner.monitoring import events
from acmelite.runner.monitoring.meters import Progress
from acmelite.runner.training import building, loop
from acmelite.runner.training.learner import CompiledLearner
from acmelite.runner.training.pipeline import Pipeline
from acmelite.runner.training.trainer import Trainer
from acmelite.system import interrupts
from acmelite.trees import Tree


@contextlib.contextmanager
def _deferring_signals() -> Iterator[None]:
    """Inside, Ctrl-C is raised only where the agent can still be saved."""
    with interrupts.handling_signals():
        yield
        interrupts.check()


class InlineTrainer:
    """`learner_state` and `progress` are those of a checkpoint, if there is one.

    The newest record is always held back from replay. If its episode is then abandoned, it can
    still be marked as the last.
    """

    def __init__(
        self,
        experiment: Experiment,
        acting: CompiledPolicy,
        learner_state: dict[str, np.ndarray] | None = None,
        progress: Progress | None = None,
    ) -> None:
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        learning = CompiledLearner(experiment, building.batch_size(experiment))
        stack.callback(learning.close)
        if learner_state is None:
            learning.initialise()
        else:
            learning.restore(learner_state)
        record = acting.record(learning.params())
        store = building.make_store(experiment, record, learning, ReplayNodes(), stack)
        rollout = dataclasses.replace(experiment.builder.make_rollout(), num_groups=1, group_size=1)
        # The pipeline puts the steps that one unroll pays for into one call. A limiter that never
        # stops the learner pays for one step per update, whatever the unroll's length.
        paid_for = rollout if store.is_paced() else dataclasses.replace(rollout, unroll_length=1)
        progress = Progress() if progress is None else progress
        pipeline = Pipeline(paid_for, learning, store, progress, experiment.settings.seed, depth=0)
        stack.callback(pipeline.close)
        self.trainer = Trainer(rollout, pipeline, [Journal(Bookmark())], events.notify)
        self.records: list[Records] = []  # Those that replay does not have yet. Each is [1, ...].
        self._acting = acting
        self._params: Tree = None
        self._learner_steps_of_params = -1
        self._has_warned_of_backlog = False

    def params(self) -> Tree:
        """The newest parameters, on the policy's device."""
        learner_steps = self.trainer.progress.learner_steps
        if learner_steps != self._learner_steps_of_params:
            self._params = self._acting.load(self.trainer.learning.params())
            self._learner_steps_of_params = learner_steps
        return self._params

    def store_if_due(self) -> None:
        """Hands replay an unroll once there is one, apart from the record that is held back."""
        trainer = self.trainer
        is_first = trainer.progress.unrolls == 0
        length = trainer.rollout.unroll_length
        if len(self.records) <= length:
            return
        with _deferring_signals():
            with trainer.changing_replay():
                trainer.store.add(range(1), _stacked(self.records[:length]), fresh=is_first)
                del self.records[:length]
                trainer.progress.unrolls += 1
            trainer.insert()
            self._limit_backlog()

    def _limit_backlog(self) -> None:
        """A table's worth of items may wait for `learn`. Beyond that, the oldest are dropped."""
        store = self.trainer.store
        for feed, waiting in zip(store.live_feeds, store.pending, strict=True):
            most_unrolls = math.ceil(steps_held(feed) / self.trainer.rollout.unroll_length)
            while len(waiting) > most_unrolls:
                waiting.popleft()
                if not self._has_warned_of_backlog:
                    self._has_warned_of_backlog = True
                    events.notify(
                        f"More experience waits for update() than the table {feed.table.name!r} "
                        "can hold, so the oldest is dropped. Call update() more often, or play "
                        "with agent.greedy_actor(), which stores nothing."
                    )

    def learn(self) -> None:
        """Takes every step that the limiter allows, or one if it would allow them for ever."""
        trainer = self.trainer
        if not (trainer.has_batches_left() or trainer.store.can_sample()):
            return
        with _deferring_signals():
            if trainer.store.is_paced():
                loop.insert_and_learn(trainer, between_steps=interrupts.check)
            else:
                trainer.insert()
                trainer.learn()
            while trainer.pipeline.advance():
                interrupts.check()


def _stacked(records: Sequence[Records]) -> Records:
    return trees.map_leaves(lambda *leaves: np.stack(leaves, axis=1), *records)
