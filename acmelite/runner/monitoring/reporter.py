"""Tells the user, and the logs, how a run is going."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from acmelite import launch
from acmelite.runner.actors.actor import Unroll
from acmelite.runner.monitoring import bottleneck, csv_logs
from acmelite.runner.monitoring.csv_logs import SHARES
from acmelite.runner.monitoring.meters import Summary, Totals
from acmelite.runner.settings import RunSettings
from acmelite.runner.training.trainer import Trainer

_BAR_SECONDS = 0.5
_TOO_SHORT = "The run ended within its warm-up: raise --num_steps to see its real speed."
_LINES_PER_DIAGNOSIS = 3
_COUNTS = ("episodes", "learner_steps")
_PROGRESS_COLUMNS = (
    "actor_steps",
    "seconds",
    "learner_steps",
    "inserts",
    "samples",
    "steps_per_second",
    "mean_return",
    "samples_per_insert",
    "policy_lag",
    *(f"{share}_share" for share in SHARES),
    "metrics",
    *(f"{count}_per_second" for count in _COUNTS),
)


def notify(text: str) -> None:
    launch.report(("notice", text))


class Reporter:
    def __init__(
        self,
        trainer: Trainer,
        settings: RunSettings,
        setup: bottleneck.Setup,
        run_dir: Path,
        rows: dict[str, int],
    ) -> None:
        self._trainer, self._settings, self._setup = trainer, settings, setup
        self._run_dir, self._rows, self._logs = run_dir, rows, dict[str, csv_logs.Log]()
        self._start = self._line = self._diagnosed = trainer.meter.read()
        self._earlier_seconds, self._shown = trainer.progress.seconds, time.perf_counter()
        self._warm: Totals | None = None
        self._previous_line = self._line
        self._unrolls, self._lines = [0] * setup.groups, 0

    def open_logs(self) -> None:
        columns = {
            csv_logs.EPISODES: csv_logs.EPISODE_COLUMNS,
            csv_logs.PROGRESS: _PROGRESS_COLUMNS,
        }
        for name in columns:
            path, written = self._run_dir / name, self._rows.get(name, 0)
            rows = csv_logs.rows_up_to(path, self._trainer.progress.actor_steps)
            self._logs[name] = csv_logs.Log(path, columns[name], rows)
            if rows < written:
                notify(f"{path} has {rows:,} of its {written:,} rows. It goes on after them.")

    def sync_logs(self) -> dict[str, int]:
        """Returns the rows that are now safely on disk."""
        for log in self._logs.values():
            log.sync()
        return self._rows | {name: log.rows for name, log in self._logs.items()}

    def close(self) -> None:
        for log in self._logs.values():
            log.close()

    def _seconds(self) -> float:
        progress = self._trainer.progress
        progress.seconds = self._earlier_seconds + time.perf_counter() - self._start["wall"]
        return round(progress.seconds, 3)

    def record(self, group: int, unroll: Unroll) -> None:
        """Follows `Trainer.accept`."""
        trainer = self._trainer
        when = trainer.progress.actor_steps, self._seconds()
        episodes = zip(*(column.tolist() for column in unroll.episodes), strict=True)
        self._logs[csv_logs.EPISODES].append((*when, *episode) for episode in episodes)
        self._unrolls[group] += 1
        # By then every environment is built, and what the actors had made ahead is used up.
        if not self._warm and min(self._unrolls) > min(trainer.rollout.policy_lag, 8):
            totals = trainer.meter.read()
            if totals.get("learner_steps"):
                self._warm = self._line = self._previous_line = self._diagnosed = totals

    def _seconds_left(self) -> float | None:
        """At the speed since the warm-up, whose own speed says nothing about the rest."""
        steady = self._trainer.meter.since(self._warm) if self._warm else {}
        if not steady.get("steps"):
            return None
        steps = max(self._settings.num_steps - self._trainer.progress.actor_steps, 0)
        return steps * steady["wall"] / steady["steps"]

    def _status(self, period: Totals) -> dict[str, Any]:
        progress, unrolls = self._trainer.progress, period.get("unrolls", 0)
        metrics = self._trainer.pipeline.metrics.items()
        return {
            "actor_steps": progress.actor_steps,
            "seconds": self._seconds(),
            "seconds_left": self._seconds_left(),
            "learner_steps": progress.learner_steps,
            "inserts": progress.inserts,
            "samples": progress.samples,
            "steps_per_second": round(period.get("steps", 0) / period["wall"], 2),
            **{f"{n}_per_second": round(period.get(n, 0) / period["wall"], 2) for n in _COUNTS},
            "mean_return": progress.mean_return,
            "samples_per_insert": progress.samples_per_insert,
            "policy_lag": round(period["lag"] / unrolls, 2) if unrolls else None,
            **{f"{key}_share": round(period.get(key, 0) / period["wall"], 4) for key in SHARES},
            "metrics": " ".join(
                f"{'_'.join(name.replace(',', ' ').split())}={x:.6g}" for name, x in metrics
            ),
        }

    def update(self, final: bool = False) -> None:
        meter, now = self._trainer.meter, time.perf_counter()
        if final or now - self._line["wall"] >= self._settings.log_seconds:
            status = self._status(meter.since(self._previous_line if final else self._line))
            self._logs[csv_logs.PROGRESS].append([[status[name] for name in _PROGRESS_COLUMNS]])
            launch.report(("line", status))
            self._previous_line, self._line, self._shown = self._line, meter.read(), now
            self._lines += self._warm is not None
            if self._lines % _LINES_PER_DIAGNOSIS == 1 and not final:
                diagnosis = bottleneck.diagnose(meter.since(self._diagnosed), self._setup)
                launch.report(("diagnosis", diagnosis))
                self._diagnosed = self._line
        elif now - self._shown >= _BAR_SECONDS:
            launch.report(("bar", self._status(meter.since(self._previous_line))))
            self._shown = now

    def measure_speed(self) -> None:
        """Puts the figures since warm-up in the progress, which otherwise keeps the stored ones."""
        self._seconds()
        period = self._trainer.meter.since(self._warm or self._start)
        is_warm = bool(self._warm and period.get("steps"))
        if not is_warm:
            period = self._trainer.meter.since(self._start)
        if period.get("steps"):
            diagnosis = bottleneck.diagnose(period, self._setup)
            self._trainer.progress.speed = {
                "steps_per_second": period["steps"] / period["wall"],
                "limited_by": diagnosis.limited_by if is_warm else None,
                "bottleneck": diagnosis.sentence if is_warm else _TOO_SHORT,
                "time_shares": {key: period.get(key, 0) / period["wall"] for key in SHARES},
            }

    def summary(self, params_sha256: str, finished: bool) -> dict[str, Any]:
        progress = self._trainer.progress
        summary = Summary(
            actor_steps=progress.actor_steps,
            learner_steps=progress.learner_steps,
            episodes=progress.episodes,
            samples_per_insert=progress.samples_per_insert,
            params_sha256=params_sha256,
            steps_per_second=progress.speed.get("steps_per_second"),
            mean_return=progress.mean_return,
            reproducible=not progress.not_reproducible_because,
            not_reproducible_because=progress.not_reproducible_because,
            finished=finished,
            seconds=progress.seconds,
            limited_by=progress.speed.get("limited_by"),
            bottleneck=progress.speed.get("bottleneck"),
            time_shares=progress.speed.get("time_shares", {}),
            run_dir=str(self._run_dir),
        )
        return dataclasses.asdict(summary)
