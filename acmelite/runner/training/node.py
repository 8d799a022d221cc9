"""The learner node: drives a run's schedule, and saves the run however it ends."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from acmelite import launch
from acmelite.errors import Interrupted
from acmelite.launch.supervision import watchdog
from acmelite.replay.frames import CompressedFrames
from acmelite.runner.actors.journal import Bookmark, Journal
from acmelite.runner.actors.pool import ActorPool
from acmelite.runner.evaluation.requests import Evaluations
from acmelite.runner.experiment import Experiment, Peers, Start
from acmelite.runner.monitoring.reporter import Reporter, notify
from acmelite.runner.planning import placement
from acmelite.runner.storage import atomic, checkpoints, contents, identity, run_directory
from acmelite.runner.training import preparation, schedules
from acmelite.runner.training.pipeline import NotFiniteError
from acmelite.system import activity, interrupts

_LONG_REPLAY_STEPS = 10_000


class _Run:
    """The `Driver` of a schedule. `stack` closes what it opens."""

    def __init__(
        self, experiment: Experiment, peers: Peers, start: Start, stack: contextlib.ExitStack
    ) -> None:
        settings, run_dir, checkpoint = experiment.settings, start.run_dir, start.checkpoint
        self._settings, self._run_dir = settings, run_dir
        groups = experiment.builder.make_rollout().num_groups
        journals = [Journal(Bookmark()) for _ in range(groups)]
        self.actors = actors = ActorPool(peers.unrollers, journals)
        if not checkpoint:
            actors.open(0)  # The first environments are built while the learner compiles.
        trainer, saved = preparation.make_trainer(experiment, peers, start, journals, stack)
        self.trainer, self._has_learned = trainer, False
        preparation.advise_on_shape(experiment, trainer)
        actors.compress = isinstance(trainer.store.steps.frames, CompressedFrames)
        self._experiment = preparation.completed(experiment, trainer)
        changes = list(start.changes)
        if checkpoint:
            configs = checkpoint.manifest["config"], self._experiment.config
            changes += identity.changes_on_learner(run_dir, *configs, settings.allow_changes)
        self._writer = checkpoints.Writer(run_dir, settings.keep_checkpoints, checkpoint)
        self._saved_at, self._saved_counts = time.monotonic(), self._counts()
        if saved.get("kept"):
            self._costs = placement.Costs(*saved["costs"])
        else:
            self._costs = preparation.measure(trainer, actors)
        actors.placement, setup = preparation.place(experiment, peers, trainer, self._costs)
        self._reporter = Reporter(trainer, settings, setup, run_dir, saved.get("log_rows", {}))
        stack.callback(self._reporter.close)
        goes_on = trainer.progress.actor_steps < settings.num_steps or trainer.has_batches_left()
        if goes_on and settings.check_resources:
            preparation.check_resources(experiment, start, trainer, self._costs, setup.actors)
        if goes_on:
            launch.report(
                ("placement", setup.actors, actors.placement.lanes, groups, setup.central)
            )
            self._announce(changes)
        if goes_on or not changes:  # Or the file would name settings that were never used.
            atomic.replace_json(run_dir / run_directory.CONFIG, self._experiment.config)
        unfinished = saved.get("evaluations") if saved.get("kept") else None
        self._evaluations = Evaluations(peers.evaluator, trainer, settings, unfinished)
        stack.callback(self._evaluations.close)
        if not checkpoint:
            self._write_checkpoint()
        self._reporter.open_logs()
        self._evaluations.open_log(run_dir)

    def _counts(self) -> tuple[Any, ...]:
        progress = self.trainer.progress
        return progress.unrolls, progress.inserts, progress.samples, progress.learner_steps

    def _announce(self, changes: list[str]) -> None:
        trainer = self.trainer
        if notice := self._experiment.environment.notice:
            notify(notice)
        replayed = sum(journal.steps_to_replay() for journal in trainer.journals)
        if replayed >= _LONG_REPLAY_STEPS:
            notify(f"Restoring the environments by replaying {replayed:,} steps.")
        if changes:
            trainer.lose_reproducibility(f"The run was resumed with changes ({'; '.join(changes)})")
        if self._settings.schedule == "free" and not trainer.progress.not_reproducible_because:
            trainer.progress.not_reproducible_because.append("The schedule is free")
        if not self._experiment.compute.deterministic_ops:
            trainer.lose_reproducibility("Deterministic operations are off")

    def pause(self) -> None:
        interrupts.check()
        if not self._has_learned and self._counts()[-1] > self._saved_counts[-1]:
            self._has_learned = True
            launch.report(("learning",))
        self._reporter.update()
        self._evaluations.collect()
        if time.monotonic() - self._saved_at >= self._settings.checkpoint_seconds:
            self.save()

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """Counts the time for which the learner, too, waits for the actors."""
        start = time.perf_counter()
        yield
        if self._settings.run_distributed:
            self.trainer.meter.add("waiting", self.trainer.pipeline.idle_seconds_since(start))

    def first_ready(self, groups: list[int], wait: bool) -> int | None:
        # In one process, an unroll runs only when it is waited for.
        wait |= not (self._settings.run_distributed or self.trainer.store.is_paced())
        with self._waiting():
            return self.actors.first_ready(groups, wait)

    def receive(self, group: int) -> None:
        if not self._has_learned and self.trainer.advance():
            self.pause()  # The first step is announced now, not after a group's slow start.
        with self._waiting():
            unroll = self.actors.take(group)
        self.trainer.accept(group, unroll)
        self.trainer.meter.add_effort(*self.actors.seat(group), unroll.effort)
        self._reporter.record(group, unroll)
        self._evaluations.request_if_due()

    def _write_checkpoint(self) -> None:
        trainer, progress = self.trainer, self.trainer.progress
        with activity.doing("saving a checkpoint"):
            extra = {
                "log_rows": self._reporter.sync_logs(),
                "costs": self._costs,
                "evaluations": self._evaluations.unfinished(),
            }
            facts = {"actor_steps": progress.actor_steps, "config": self._experiment.config}
            self._writer.write(facts, contents.parts(self._experiment, trainer, extra))
        self._saved_counts = self._counts()

    def save(self, finished: bool = False) -> dict[str, Any]:
        """Writes a checkpoint, unless nothing has happened since the last one, and the summary."""
        with self.trainer.pipeline.standing_still(), self.trainer.meter.timing("checkpoints"):
            self._reporter.measure_speed()
            if self._counts() != self._saved_counts:
                self._write_checkpoint()
            digest = contents.params_sha256(self.trainer.learning.params())
            summary = self._reporter.summary(digest, finished)
            atomic.replace_json(self._run_dir / run_directory.SUMMARY, summary)
        self._saved_at = time.monotonic()
        return summary

    def _save_on_the_way_out(self) -> None:
        steps = self.save()["actor_steps"]
        launch.report(("stopped", steps, str(self._run_dir)))

    def train(self) -> dict[str, Any]:
        schedule = getattr(schedules, self._settings.schedule)
        try:
            with watchdog.rescue(self._save_on_the_way_out):
                self._evaluations.request_if_due()  # A signal may have come before the request.
                schedule(self, self._settings.num_steps)
                while self.trainer.advance():
                    self.pause()
            if self._counts() != self._saved_counts:
                self._reporter.update(final=True)
        except (NotFiniteError, atomic.WriteError):
            raise
        except BaseException as error:
            try:
                if self.trainer.is_whole:
                    self._save_on_the_way_out()
            except NotFiniteError:
                raise  # The spoilt parameters may well be what the actors failed on.
            except Exception:
                # A failure to save outranks a signal, but not the error that stopped the run.
                if not isinstance(error, Exception):
                    raise
            raise
        return self._finish()

    def _finish(self) -> dict[str, Any]:
        """Saves before it waits for the evaluator. The run is finished once all are logged."""
        if not self._evaluations.is_waiting():
            return self.save(finished=True)
        summary = self.save()
        try:
            self._evaluations.collect(leave=0)
        except Interrupted:
            launch.report(("stopped", summary["actor_steps"], str(self._run_dir)))
            raise
        summary["finished"] = True
        atomic.replace_json(self._run_dir / run_directory.SUMMARY, summary)
        return summary


def learn(experiment: Experiment, peers: Peers, start: Start) -> dict[str, Any]:
    """Returns the summary."""
    preparation.check_visible(start)
    with contextlib.ExitStack() as stack:
        return _Run(experiment, peers, start, stack).train()
