"""Calls the user's callbacks in the launching process, while the learner node waits for them.

Callbacks stay in the user's process, so that they can change the user's own variables. A launcher
carries messages only from a node to that process. The answer therefore comes back as an empty file
in the run directory, which both of them can see.
"""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from acmelite.errors import ConfigError
from acmelite.runner.monitoring import events
from acmelite.runner.storage import atomic
from acmelite.system import activity, interrupts

Callback = Callable[[events.RunMetrics], object]
"""Stops the run by returning True. Anything else that it returns is ignored."""

_STOP = ".callbacks-said-stop"
_GO_ON = ".callbacks-said-go-on"
_POLL_SECONDS = 0.002
_DEFAULT_CALLS_PER_RUN = 100


def _remove_answers(run_dir: Path) -> None:
    for name in (_STOP, _GO_ON):
        with contextlib.suppress(OSError):
            (run_dir / name).unlink()


def ask_whether_to_stop(run_dir: Path, metrics: events.RunMetrics) -> bool:
    """On the learner node: has the callbacks called, and waits for their answer."""
    _remove_answers(run_dir)
    events.report(metrics)
    with activity.doing("waiting for the callbacks", waiting=True):
        while True:
            # A network file system notices a new file sooner in a listing than by its name.
            names = os.listdir(run_dir)
            if _STOP in names or _GO_ON in names:
                return _STOP in names
            interrupts.check()
            time.sleep(_POLL_SECONDS)


class Callbacks:
    """The launching process's side. `period_steps` is None if there are no callbacks."""

    def __init__(
        self, callbacks: Sequence[Callback] | Callback, period_steps: int | None, num_steps: int
    ) -> None:
        self._callbacks = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks]
        if not all(callable(callback) for callback in self._callbacks):
            raise ConfigError(
                f"callbacks={callbacks!r} is not valid. Give a list of functions, each of which "
                "takes an acmelite.RunMetrics."
            )
        if period_steps is None:
            period_steps = max(num_steps // _DEFAULT_CALLS_PER_RUN, 1)
        elif not self._callbacks:
            raise ConfigError("callback_steps has no effect without callbacks. Give some.")
        elif not isinstance(period_steps, (int, np.integer)) or period_steps < 1:
            raise ConfigError(
                f"callback_steps={period_steps!r} is not valid. It must be a whole number, 1 or "
                "more."
            )
        self.period_steps = int(period_steps) if self._callbacks else None
        self.error: BaseException | None = None  # What a callback raised.

    def answer(self, run_dir: Path, metrics: events.RunMetrics) -> None:
        """Calls every callback. One that raises stops the run too, so that the run is saved."""
        try:
            answers = [callback(metrics) for callback in self._callbacks]
        except BaseException as error:
            self.error = error
            answers = [True]
        should_stop = any(answer is True or answer is np.True_ for answer in answers)
        path = run_dir / (_STOP if should_stop else _GO_ON)
        with atomic.writing(path):
            path.touch()

    def close(self, run_dir: Path) -> None:
        if self._callbacks:
            _remove_answers(run_dir)
