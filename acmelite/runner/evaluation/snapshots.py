"""Keeps policies from along a run: one every so many steps, and the best that was evaluated."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from acmelite import specs
from acmelite.environments import normalizers
from acmelite.runner.actors.journal import pooled_statistics
from acmelite.runner.experiment import Experiment
from acmelite.runner.monitoring import events
from acmelite.runner.steering import steerable
from acmelite.runner.storage import atomic, differences, policy_files
from acmelite.runner.storage.policy_files import PolicySnapshot
from acmelite.runner.training.trainer import Trainer
from acmelite.system import activity, interrupts
from acmelite.trees import Tree


class Captured(NamedTuple):
    """What a snapshot takes from the trainer."""

    params: Tree
    statistics: normalizers.Statistics
    other_networks: Mapping[str, np.ndarray]


class Score(NamedTuple):
    """The result of one evaluation."""

    actor_steps: int
    mean_return: float


def capture_params(trainer: Trainer) -> Tree:
    """The policy's parameters after every batch that has been drawn so far."""
    while trainer.pipeline.advance():
        interrupts.check()
    return jax.device_get(trainer.pipeline.snapshot().params)


def capture(trainer: Trainer) -> Captured:
    return Captured(
        params=capture_params(trainer),
        statistics=pooled_statistics(trainer.journals),
        other_networks=trainer.learning.other_networks(),
    )


class Snapshots:
    """`taken_up_to` is from a checkpoint: a snapshot that is due after that step is still owed."""

    def __init__(
        self, experiment: Experiment, run_dir: Path, trainer: Trainer, taken_up_to: int | None
    ) -> None:
        self._experiment = experiment
        self._run_dir = run_dir
        self._trainer = trainer
        self._period_steps = experiment.settings.snapshot_period()
        self._best_path = policy_files.best_path(run_dir)
        self._is_best_outdated = False
        self.taken_up_to = trainer.progress.actor_steps if taken_up_to is None else taken_up_to
        self.best: Score | None = None
        if self._best_path.exists():
            self._read_best()

    def _read_best(self) -> None:
        """It may be from after the checkpoint. It was evaluated all the same, so it stands."""
        try:
            stored = policy_files.read(self._best_path)
        except policy_files.DamagedError as error:
            events.notify(f"{error} The next evaluation replaces it.")
            return
        assert stored.mean_return is not None
        if differences.are_returns_comparable(stored.config, self._experiment.config):
            self.best = Score(stored.actor_steps, stored.mean_return)
        else:
            self._is_best_outdated = True
            events.notify(
                "The environment or code of your own has changed since the best evaluation, so the "
                "next one replaces it. Its policy stays, for "
                f"`acmelite evaluate --checkpoint={stored.actor_steps}`."
            )

    def cut_back(self) -> None:
        """As with the logs, what is later than the checkpoint is dropped, and made again."""
        for actor_steps, path in policy_files.by_steps(self._run_dir).items():
            if actor_steps > self._trainer.progress.actor_steps:
                with atomic.writing(path):
                    path.unlink()

    def save_if_due(self) -> None:
        """Call it at least once for each unroll."""
        actor_steps = self._trainer.progress.actor_steps
        period = self._period_steps
        if period and actor_steps // period > self.taken_up_to // period:
            path = policy_files.path_at(self._run_dir, actor_steps)
            self._write(path, capture(self._trainer), actor_steps, self.taken_up_to, None)
        self.taken_up_to = actor_steps

    def keep_if_best(self, score: Score, evaluated: Captured, unroll_start: int) -> None:
        """Of equal scores, the earliest stays."""
        to_beat = -math.inf if self.best is None else self.best.mean_return
        if not score.mean_return > to_beat:
            return
        if self._is_best_outdated:
            earlier = policy_files.read(self._best_path)
            policy_files.write(policy_files.path_at(self._run_dir, earlier.actor_steps), earlier)
            self._is_best_outdated = False
        self._write(self._best_path, evaluated, score.actor_steps, unroll_start, score.mean_return)
        self.best = score

    def _write(
        self,
        path: Path,
        captured: Captured,
        actor_steps: int,
        unroll_start: int,
        mean_return: float | None,
    ) -> None:
        if self._experiment.settings.is_offline:
            unroll_start = actor_steps - 1  # It moves by single steps, so no other count names it.
        policy = {
            "params": steerable.without_values(captured.params),
            "spec": specs.environment_to_data(self._experiment.spec),
            "statistics": captured.statistics,
        }
        snapshot = PolicySnapshot(
            actor_steps=actor_steps,
            unroll_start=unroll_start,
            config=self._experiment.config,
            policy=policy,
            other_networks=dict(captured.other_networks),
            mean_return=mean_return,
        )
        with activity.doing("saving a snapshot"), self._trainer.meter.timing("checkpoints"):
            policy_files.write(path, snapshot)
