"""What happens beside training: logs, saving, evaluation and callbacks, which change no result.

A population's copies and new opponents do change it. They come at fixed counts of steps.
"""

import time

from acmelite.runner.actors.actor import Episodes
from acmelite.runner.evaluation.requests import Evaluations
from acmelite.runner.evaluation.snapshots import Snapshots, capture_params
from acmelite.runner.experiment import Start
from acmelite.runner.monitoring import callbacks, events
from acmelite.runner.monitoring.meters import RECENT_EPISODES
from acmelite.runner.monitoring.reporter import Reporter
from acmelite.runner.settings import RunSettings
from acmelite.runner.steering.base import Steering
from acmelite.runner.training.saving import Saver
from acmelite.runner.training.trainer import Trainer
from acmelite.system import host, interrupts

# Buffers wander through the heap, and every page that one has touched stays until it is released.
# A release costs a page fault for each page that is used again.
_RELEASE_SECONDS = 3.0


class Upkeep:
    def __init__(
        self,
        trainer: Trainer,
        reporter: Reporter,
        evaluations: Evaluations,
        snapshots: Snapshots,
        saver: Saver,
        start: Start,
        settings: RunSettings,
        steering: Steering | None,
    ) -> None:
        self._trainer = trainer
        self._reporter = reporter
        self._evaluations = evaluations
        self._snapshots = snapshots
        self._saver = saver
        self._start = start
        self._settings = settings
        self._steering = steering
        self._learner_steps_at_start = trainer.progress.learner_steps
        self._has_announced_first_step = False
        self._actor_steps_at_last_callback = trainer.progress.actor_steps
        self._released_at = time.monotonic()
        self.stopped_by_callback = False
        self.stopped_at_return = False

    def attend(self) -> None:
        """Does whatever is due. The loop calls it wherever the state is whole and can be saved."""
        interrupts.check()
        has_stepped = self._trainer.progress.learner_steps > self._learner_steps_at_start
        if has_stepped and not self._has_announced_first_step:
            self._has_announced_first_step = True
            events.report(events.FirstStepTaken())
        self._reporter.update()
        self._evaluations.collect()
        self._saver.save_if_due()
        if time.monotonic() - self._released_at >= _RELEASE_SECONDS:
            host.release_freed_memory()
            self._released_at = time.monotonic()

    def finish_first_step(self) -> None:
        """Has the first step announced before a wait for an actor, which may be slow to start."""
        if not self._has_announced_first_step and self._trainer.pipeline.advance():
            self.attend()

    def restart_warm_up(self) -> None:
        self._reporter.restart_warm_up()

    def log_and_evaluate(self, group: int, episodes: Episodes) -> None:
        """Logs the episodes of an unroll that was just accepted, and evaluates if that is due."""
        self._reporter.record(group, episodes)
        if self._steering:
            scores = episodes.scores.tolist()
            self._steering.note_episodes(scores, episodes.infos, of_evaluation=False)
        self._evaluations.request_if_due()

    def evaluate_if_due(self) -> None:
        """For an offline run, which has no unrolls and no episodes to log."""
        self._reporter.read_clock()
        self._evaluations.request_if_due()

    def ask_whether_to_stop(self) -> bool:
        """Whether the run has its steps or its return, or the callbacks stop it.

        The loop asks once it has learned from an unroll. Snapshots and callbacks are due here.
        """
        self._snapshots.save_if_due()
        self._add_opponent_if_due()
        self._steer_if_due()
        self.stopped_at_return = self._has_reached_return()
        has_its_steps = self._trainer.progress.actor_steps >= self._settings.num_steps
        is_complete = has_its_steps or self.stopped_at_return
        if self._are_callbacks_due(is_complete):
            wants_stop = self._call_callbacks()
            self.stopped_by_callback = wants_stop and not is_complete
        return is_complete or self.stopped_by_callback

    def next_due_at(self) -> int:
        """After `ask_whether_to_stop`: until the run has this many steps, nothing more is due."""
        now = self._trainer.progress.actor_steps
        settings = self._settings
        periods = settings.eval_steps, settings.snapshot_period(), self._start.callback_steps
        multiples = [(now // period + 1) * period for period in periods if period]
        stop = self._steering.next_stop() if self._steering else None
        return min([stop or settings.num_steps, *multiples])

    def pass_unroll(self) -> None:
        """In place of `ask_whether_to_stop`, after an unroll that stays below `next_due_at`."""
        self._snapshots.save_if_due()  # It notes where the next unroll starts.

    def _add_opponent_if_due(self) -> None:
        opponents = self._trainer.opponents
        progress = self._trainer.progress
        if opponents and opponents.is_version_due(progress):
            opponents.add(capture_params(self._trainer), progress)

    def _steer_if_due(self) -> None:
        steering = self._steering
        actor_steps = self._trainer.progress.actor_steps
        while steering and (stop := steering.next_stop()) and stop <= actor_steps:
            self._catch_up()
            steering.pass_stop(stop, self._saver.save)
            steering.passed = stop

    def _catch_up(self) -> None:
        """Waits for the learner and the evaluator, so that what follows depends on no clock."""
        while self._trainer.pipeline.advance():
            self.attend()
        self._evaluations.collect(leave=0)

    def _has_reached_return(self) -> bool:
        """It depends only on what a checkpoint holds, so a run that has stopped stays stopped."""
        wanted = self._settings.stop_at_return
        if wanted is None:
            return False
        progress = self._trainer.progress
        if self._settings.eval_steps:
            reached = self._evaluations.return_at_this_step()
        else:  # The first few episodes may be lucky ones.
            reached = progress.mean_return if progress.episodes >= RECENT_EPISODES else None
        return reached is not None and reached >= wanted

    def _are_callbacks_due(self, is_complete: bool) -> bool:
        period = self._start.callback_steps
        now = self._trainer.progress.actor_steps
        before = self._actor_steps_at_last_callback
        if period is None or now == before:
            return False
        return is_complete or now // period > before // period

    def _call_callbacks(self) -> bool:
        progress = self._trainer.progress
        self._catch_up()
        self._actor_steps_at_last_callback = progress.actor_steps
        metrics = events.RunMetrics(
            actor_steps=progress.actor_steps,
            learner_steps=progress.learner_steps,
            episodes=progress.episodes,
            seconds=self._reporter.read_clock(),
            mean_return=progress.mean_return,
            evaluation_return=self._evaluations.latest_mean_return,
            learner=dict(self._trainer.pipeline.metrics),
        )
        return callbacks.ask_whether_to_stop(self._start.run_dir, metrics)
