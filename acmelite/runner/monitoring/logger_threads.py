"""Hands what the learner reports to the loggers, each on a thread of its own."""

import contextlib
import pkgutil
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from acmelite.errors import ConfigError, did_you_mean
from acmelite.loggers import Logger, MLflow, TensorBoard, WeightsAndBiases
from acmelite.runner.monitoring import csv_logs, events
from acmelite.runner.settings import RunSettings
from acmelite.system import interrupts

_CLOSING_SECONDS = 30.0
_HURRIED_SECONDS = 0.5  # After a signal or an error.
_SILENT_SECONDS = 2.0  # A logger that takes longer to close is named.

_TRACKERS = {"wandb": WeightsAndBiases, "mlflow": MLflow}


@contextlib.contextmanager
def _making(name: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ConfigError(
            f"Cannot make the logger {name!r}: {error}. {did_you_mean(name.lower(), _TRACKERS)}"
            f"Give {', '.join(_TRACKERS)} or module:function, with the module's folder on "
            "PYTHONPATH. The function takes no arguments."
        ) from error


def check_name(name: str) -> None:
    """Makes no logger of the user's own, as that may open a session with a service."""
    if name in _TRACKERS:
        _TRACKERS[name]()
        return
    with _making(name):
        pkgutil.resolve_name(name)


def _named(name: str) -> Logger:
    if name in _TRACKERS:
        return _TRACKERS[name]()
    with _making(name):
        logger: Logger = pkgutil.resolve_name(name)()
    return logger


def chosen_loggers(given: Sequence[Logger] | Logger, settings: RunSettings) -> list[Logger]:
    """The given loggers, and those that the settings ask for."""
    loggers = [given] if isinstance(given, Logger) else list(given)
    if settings.logger:
        loggers.append(_named(settings.logger))
    for logger in loggers:
        if not isinstance(logger, Logger):
            raise ConfigError(f"{logger!r} is no logger. Subclass acmelite.loggers.Logger.")
    if settings.tensorboard:
        loggers.append(TensorBoard())
    return loggers


def _of_info(section: str, means: Mapping[str, float]) -> dict[str, float]:
    return {f"{section}/info/{csv_logs.metric_name(key)}": mean for key, mean in means.items()}


def _values(status: events.Status) -> dict[str, float]:
    values = {
        "train/mean_return": status.mean_return,
        "train/learner_steps": status.learner_steps,
        "train/samples_per_insert": status.samples_per_insert,
        "train/policy_lag": status.policy_lag,
        "speed/steps_per_second": status.steps_per_second,
        "speed/episodes_per_second": status.episodes_per_second,
        "speed/learner_steps_per_second": status.learner_steps_per_second,
    }
    for part, share in status.time_shares.items():
        values[f"speed/{part}_share"] = share
    for name, value in status.learner_metrics.items():
        values[f"learner/{csv_logs.metric_name(name)}"] = value
    values |= _of_info("train", status.info_means)
    return {name: float(value) for name, value in values.items() if value is not None}


class RunStart(NamedTuple):
    """The arguments of `Logger.start`."""

    run_dir: Path
    config: Mapping[str, Any]
    actor_steps: int


class _Entry(NamedTuple):
    """The arguments of `Logger.write`."""

    actor_steps: int
    values: Mapping[str, float]


class _LoggerThread(threading.Thread):
    def __init__(self, logger: Logger, run_start: RunStart, say: Callable[[str], None]) -> None:
        super().__init__(daemon=True, name=type(logger).__name__)
        self._logger = logger
        self._run_start = run_start
        self._say = say
        self.entries: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()  # None ends them.
        self.ends_early = False

    def run(self) -> None:
        try:
            self._logger.start(*self._run_start)
            while (entry := self.entries.get()) is not None:
                self._logger.write(entry.actor_steps, entry.values)
            if self.ends_early:
                self._logger.close_early()
            else:
                self._logger.close()
        except Exception as error:
            self._say(f"The logger {self.name} failed, and the run goes on without it: {error!r}")


class LoggerThreads:
    """A context manager. A logger starts with its first entry, so a refused run leaves nothing."""

    def __init__(
        self, loggers: Sequence[Logger], run_start: RunStart, say: Callable[[str], None]
    ) -> None:
        self._threads = [_LoggerThread(logger, run_start, say) for logger in loggers]
        self._say = say

    def log(self, event: events.Event) -> None:
        match event:
            case events.ProgressLogged(status):
                self._send(_Entry(status.actor_steps, _values(status)))
            case events.Evaluated(actor_steps):
                values = {"evaluation/mean_return": event.mean_return}
                self._send(_Entry(actor_steps, values | _of_info("evaluation", event.info_means)))

    def _send(self, entry: _Entry) -> None:
        for thread in self._threads:
            if thread.ident is None:
                thread.start()
            if thread.is_alive():
                thread.entries.put(entry)

    def __enter__(self) -> "LoggerThreads":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        patience_seconds = _CLOSING_SECONDS if error_type is None else _HURRIED_SECONDS
        deadline = time.monotonic() + patience_seconds
        live = [thread for thread in self._threads if thread.is_alive()]
        for thread in live:
            thread.ends_early = error_type is not None
            thread.entries.put(None)
        for thread in live:
            silent_seconds = min(deadline - time.monotonic(), _SILENT_SECONDS)
            thread.join(max(silent_seconds, interrupts.POLL_SECONDS))
            if thread.is_alive() and deadline > time.monotonic():
                self._say(f"Waiting for the logger {thread.name} to close.")
                thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive() and error_type is None:
                self._say(f"The logger {thread.name} has not closed, and may lack the last values.")
