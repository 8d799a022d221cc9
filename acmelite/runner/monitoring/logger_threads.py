"""Hands what the learner reports to the loggers, each on a thread of its own."""

import contextlib
import pkgutil
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from acmelite.errors import ConfigError
from acmelite.loggers import Logger, TensorBoard
from acmelite.runner.settings import RunSettings
from acmelite.system import interrupts

_CLOSING_SECONDS = 30.0
_HURRIED_SECONDS = 0.5  # After a signal or an error.
_PROGRESS = ("mean_return", "learner_steps", "samples_per_insert", "policy_lag")


@contextlib.contextmanager
def _making(name: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ConfigError(
            f"Cannot make the logger {name!r}: {error}. Give module:function, with the module's "
            "folder on PYTHONPATH. The function takes no arguments."
        ) from error


def check_name(name: str) -> None:
    """Makes no logger, as that may open a session with a service."""
    with _making(name):
        pkgutil.resolve_name(name)


def _named(name: str) -> Logger:
    with _making(name):
        return pkgutil.resolve_name(name)()


def _values(status: Mapping[str, Any]) -> dict[str, float]:
    values = {f"train/{name}": status[name] for name in _PROGRESS}
    values |= {f"speed/{n}": x for n, x in status.items() if n.endswith(("_per_second", "_share"))}
    metrics = (pair.rpartition("=") for pair in status["metrics"].split())
    values |= {f"learner/{name}": value for name, _, value in metrics}
    return {name: float(value) for name, value in values.items() if value is not None}


class _Lane(threading.Thread):
    def __init__(self, logger: Logger, say: Callable[[str], None]) -> None:
        super().__init__(daemon=True, name=type(logger).__name__)
        self._logger, self._say = logger, say
        self.calls: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()

    def run(self) -> None:
        method = None
        try:
            while method != "close":
                method, *arguments = self.calls.get()
                getattr(self._logger, method)(*arguments)
        except Exception as error:
            self._say(f"The logger {self.name} failed, and the run goes on without it: {error!r}")


class Logbook:
    def __init__(
        self, loggers: Sequence[Logger], settings: RunSettings, say: Callable[[str], None]
    ) -> None:
        loggers = [loggers] if isinstance(loggers, Logger) else list(loggers)
        loggers += [_named(settings.logger)] if settings.logger else []
        for logger in loggers:
            if not isinstance(logger, Logger):
                raise ConfigError(f"{logger!r} is no logger. Subclass acmelite.loggers.Logger.")
        if settings.tensorboard:
            loggers.append(TensorBoard())
        self._lanes, self._say = [_Lane(logger, say) for logger in loggers], say
        self._start: tuple[Any, ...] = ()

    def _send(self, *call: Any) -> None:
        for lane in self._lanes:
            if lane.ident is None:  # Only now, so that a run that is refused leaves nothing.
                lane.calls.put(("start", *self._start))
                lane.start()
            if lane.is_alive():
                lane.calls.put(call)

    def report(self, message: tuple[Any, ...]) -> None:
        kind, *content = message
        if kind == "line":
            self._send("write", content[0]["actor_steps"], _values(content[0]))
        elif kind == "evaluation":
            steps, returns = content
            self._send("write", steps, {"evaluation/mean_return": sum(returns) / len(returns)})

    @contextlib.contextmanager
    def opened(self, run_dir: Path, config: Mapping[str, Any], actor_steps: int) -> Iterator[None]:
        self._start, patience = (run_dir, config, actor_steps), _HURRIED_SECONDS
        try:
            yield
            patience = _CLOSING_SECONDS
        finally:
            self._close(time.monotonic() + patience)

    def _close(self, deadline: float) -> None:
        live = [lane for lane in self._lanes if lane.is_alive()]
        for lane in live:
            lane.calls.put(("close",))
        for lane in live:
            lane.join(max(min(deadline - time.monotonic(), 2), interrupts.POLL_SECONDS))
            if lane.is_alive() and deadline > time.monotonic():
                self._say(f"Waiting for the logger {lane.name} to close.")
                lane.join(max(deadline - time.monotonic(), 0))
