"""The learner node: sets a run up, drives its schedule, and saves it however it ends."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from acmelite import activity, host, interrupts, launch, trees
from acmelite.launch import watchdog
from acmelite.replay.store import Store
from acmelite.runner import (
    bottleneck,
    checkpoints,
    compute,
    files,
    placement,
    preflight,
    run_directory,
    saving,
    schedules,
)
from acmelite.runner.acting import Acting
from acmelite.runner.experiment import Experiment
from acmelite.runner.journal import Bookmark, Journal
from acmelite.runner.learning import Learning
from acmelite.runner.pool import ActorPool
from acmelite.runner.reporting import Reporter, notify
from acmelite.runner.trainer import NotFiniteError, Trainer

_LONG_REPLAY_STEPS = 10_000


class _Run:
    """The `Driver` of a schedule."""

    def __init__(
        self,
        experiment: Experiment,
        handles: Sequence[launch.Handle],
        run_dir: Path,
        checkpoint: checkpoints.Checkpoint | None,
    ) -> None:
        self._experiment, self._settings, self._run_dir = experiment, experiment.settings, run_dir
        self._rollout = rollout = experiment.builder.make_rollout()
        journals = [Journal(Bookmark()) for _ in range(rollout.num_groups)]
        self.actors = ActorPool(handles, journals)
        if not checkpoint:
            self.actors.open(0)  # The first environments are built while the learner compiles.
        self.trainer = self._make_trainer(journals, checkpoint)
        self._writer = checkpoints.Writer(run_dir, self._settings.keep_checkpoints, checkpoint)
        self._saved_at, self._saved_counts = time.monotonic(), self._counts()
        self._has_checkpoint, self._has_learned = checkpoint is not None, False

    def _make_trainer(
        self, journals: list[Journal], checkpoint: checkpoints.Checkpoint | None
    ) -> Trainer:
        experiment, builder, spec = (
            self._experiment,
            self._experiment.builder,
            self._experiment.spec,
        )
        compute.start(experiment.compute)
        with activity.doing("building the learner"), interrupts.interruptible():
            feeds = builder.make_feeds(spec)
            learning = Learning(experiment, sum(feed.batch_size for feed in feeds))
            launch.report(("learner", learning.describe(), os.getpid()))
            if checkpoint:
                learning.restore(checkpoint.read("learner"))
            else:
                learning.initialise()
            acting = Acting(builder, spec, experiment.compute, self._rollout.group_size)
            seed = self._settings.seed
            store = Store(feeds, acting.record(learning.params()), spec.frame_stack, seed)
            store.load_episodes(spec)
            trainer = Trainer(self._rollout, learning, store, journals, seed, notify)
            activity.switch("loading the checkpoint")
            self._saved = saving.restore(experiment, trainer, checkpoint) if checkpoint else {}
        return trainer

    def _counts(self) -> tuple[Any, ...]:
        progress = self.trainer.progress
        return progress.unrolls, progress.inserts, progress.samples, progress.learner_steps

    def _measure(self) -> placement.Costs:
        """Times the run's first unroll, which is then used like any other."""
        trainer, steps = self.trainer, self._rollout.group_size * self._rollout.unroll_length
        self.actors.request(0, trainer.share(*trainer.snapshot()))
        seconds = trainer.learning.rehearse(trainer.batch(trainer.store.blank()))
        unroll = self.actors.peek(0)
        table, adder, batch_size, *_ = trainer.store.feeds[0]
        batches = table.rate_limiter.samples_per_insert / adder.steps_per_item / batch_size
        return placement.Costs(
            actor_seconds=(unroll.effort.environment + unroll.effort.policy) / steps,
            actor_cpu_seconds=unroll.effort.cpu / steps,
            learner_seconds=seconds * batches,
            group_bytes=unroll.effort.environment_bytes,
            compression=preflight.compression(trainer.store, unroll.records),
        )

    def _place(self) -> None:
        learning, groups = self.trainer.learning, self._rollout.num_groups
        self.actors.placement = chosen = placement.place(
            self._settings,
            self._costs,
            groups=groups,
            native=self._experiment.environment.native,
            cores=host.cores(),
            learner_cores=learning.threads if learning.on_cpu else 0,
        )
        setup = bottleneck.Setup(
            self._settings.run_distributed,
            self._settings.schedule,
            host.cores(),
            chosen.actors,
            groups,
            learning.on_cpu,
        )
        rows = self._saved.get("log_rows", {})
        self._reporter = Reporter(self.trainer, self._settings, setup, self._run_dir, rows)

    def _check_resources(self) -> None:
        trainer, rollout = self.trainer, self._rollout
        params, versions = trees.nbytes(trainer.learning.params()), rollout.policy_lag + 2
        round_ = trees.nbytes(trainer.store.format.record) * rollout.unroll_length
        needs = preflight.Needs(
            trainer.store,
            self._costs.compression,
            rollout.unroll_length,
            new_actors=self.actors.placement.actors - 1 if self._settings.run_distributed else 0,
            new_group_bytes=self._costs.group_bytes * (rollout.num_groups - 1),
            shared_bytes=versions * (params + round_ * rollout.num_environments),
            state_bytes=trainer.learning.state_bytes() + versions * params,
        )
        preflight.check(needs, self._settings, self._run_dir)

    def prepare(self, changes: list[str]) -> None:
        trainer, settings = self.trainer, self._settings
        kept = self._saved.get("kept")
        self._costs = placement.Costs(*self._saved["costs"]) if kept else self._measure()
        self._place()
        if trainer.progress.actor_steps < settings.num_steps:
            if settings.check_resources:
                self._check_resources()
            launch.report(("placement", self.actors.placement, self._rollout.num_groups))
            replayed = sum(journal.steps_to_replay() for journal in trainer.journals)
            if replayed >= _LONG_REPLAY_STEPS:
                notify(f"Restoring the environments by replaying {replayed:,} steps.")
            if changes:
                trainer.lose_reproducibility(
                    f"The run was resumed with changes ({'; '.join(changes)})"
                )
        if settings.schedule == "free" and not trainer.progress.not_reproducible_because:
            trainer.progress.not_reproducible_because.append("The schedule is free")
        files.replace_json(self._run_dir / run_directory.CONFIG, self._experiment.config)
        if not self._has_checkpoint:
            self._write_checkpoint()
        self._reporter.open_logs()

    def pause(self) -> None:
        interrupts.check()
        if not self._has_learned and self._counts()[-1] > self._saved_counts[-1]:
            self._has_learned = True
            launch.report(("learning",))
        self._reporter.update()
        if time.monotonic() - self._saved_at >= self._settings.checkpoint_seconds:
            self.save()

    def _waiting(self) -> contextlib.AbstractContextManager[None]:
        return self.trainer.meter.timing("waiting" if self._settings.run_distributed else "acting")

    def first_ready(self, groups: list[int], wait: bool) -> int | None:
        # In one process, an unroll runs only when it is waited for.
        wait |= not (self._settings.run_distributed or self.trainer.store.is_paced())
        with self._waiting():
            return self.actors.first_ready(groups, wait)

    def receive(self, group: int) -> None:
        with self._waiting():
            unroll = self.actors.take(group)
        self.trainer.accept(group, unroll)
        self.trainer.meter.add_effort(*self.actors.seat(group), unroll.effort)
        self._reporter.record(group, unroll)

    def _write_checkpoint(self) -> None:
        trainer, progress = self.trainer, self.trainer.progress
        with activity.doing("saving a checkpoint"):
            extra = {"log_rows": self._reporter.sync_logs(), "costs": self._costs}
            facts = {"actor_steps": progress.actor_steps, "config": self._experiment.config}
            self._writer.write(facts, saving.parts(self._experiment, trainer, extra))
        self._saved_counts = self._counts()

    def save(self, finished: bool = False) -> dict[str, Any]:
        """Writes a checkpoint, unless nothing has happened since the last one, and the summary."""
        with self.trainer.meter.timing("checkpoints"):
            self.trainer.settle()
            self._reporter.measure_speed()
            if self._counts() != self._saved_counts:
                self._write_checkpoint()
            digest = saving.params_sha256(self.trainer.learning.params())
            summary = self._reporter.summary(digest, finished)
            files.replace_json(self._run_dir / run_directory.SUMMARY, summary)
        self._saved_at = time.monotonic()
        return summary

    def _save_on_the_way_out(self) -> None:
        steps = self.save()["actor_steps"]
        launch.report(("stopped", steps, str(self._run_dir)))

    def train(self) -> dict[str, Any]:
        schedule = getattr(schedules, self._settings.schedule)
        try:
            with watchdog.rescue(self._save_on_the_way_out):
                schedule(self, self._settings.num_steps)
            if self._counts() != self._saved_counts:
                self._reporter.update(final=True)
        except (NotFiniteError, files.WriteError):
            raise
        except BaseException as error:
            # A failure to save outranks a signal, but not the error that stopped the run.
            with contextlib.suppress(*[Exception] * isinstance(error, Exception)):
                if self.trainer.is_whole:
                    self._save_on_the_way_out()
            raise
        return self.save(finished=True)

    def close(self) -> None:
        self.trainer.learning.close()
        if hasattr(self, "_reporter"):
            self._reporter.close()


def learn(
    experiment: Experiment,
    actors: Sequence[launch.Handle],
    run_dir: Path,
    checkpoint: checkpoints.Checkpoint | None,
    changes: list[str],
) -> dict[str, Any]:
    """Returns the summary."""
    with contextlib.closing(_Run(experiment, actors, run_dir, checkpoint)) as run:
        run.prepare(changes)
        return run.train()
