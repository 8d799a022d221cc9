"""The learner's side of evaluation: when to ask for one, and the log of the answers."""

import collections
import dataclasses
import time
from pathlib import Path
from typing import Any

from acmelite import launch
from acmelite.runner.monitoring import csv_logs
from acmelite.runner.monitoring.reporter import notify
from acmelite.runner.settings import RunSettings
from acmelite.runner.training.trainer import Trainer
from acmelite.system import activity, interrupts

_MOST_PENDING = 2


@dataclasses.dataclass
class _Request:
    when: tuple[int, int, float]  # Actor steps, learner steps and seconds.
    params: Any
    call: launch.Call


class Evaluations:
    """None is skipped for a busy evaluator, so the log is the same on every machine."""

    def __init__(
        self, handle: launch.Handle | None, trainer: Trainer, settings: RunSettings, run_dir: Path
    ) -> None:
        self._handle, self._trainer, self._settings = handle, trainer, settings
        self._client: launch.Client | None = None
        self._pending: collections.deque[_Request] = collections.deque()
        self._steps, self._has_waited = trainer.progress.actor_steps, False
        path, self._log = run_dir / csv_logs.EVALUATIONS, None
        if handle or path.exists():
            rows = csv_logs.rows_up_to(path, self._steps)
            self._log = csv_logs.Log(path, csv_logs.EVALUATION_COLUMNS, rows)

    def close(self) -> None:
        if self._log:
            self._log.close()

    def _ask(self, actor_steps: int, params: Any) -> launch.Call:
        assert self._handle
        self._client = self._client or self._handle.connect()
        return self._client.call("evaluate", actor_steps, params)

    def request_if_due(self) -> None:
        """Follows each unroll's arrival."""
        progress, period = self._trainer.progress, self._settings.eval_steps
        before, self._steps = self._steps, progress.actor_steps
        if not period or before // period == self._steps // period:
            return
        while self._trainer.advance():  # The parameters are those after every batch so far.
            interrupts.check()
        params = self._trainer.share(self._trainer.snapshot()).params
        when = self._steps, progress.learner_steps, round(progress.seconds, 3)
        self._pending.append(_Request(when, params, self._ask(self._steps, params)))
        if len(self._pending) > _MOST_PENDING and not self._has_waited:
            self._has_waited = True
            notify(
                "Training waits for the evaluator: raise --eval_steps, or lower --eval_episodes."
            )
        self.collect(leave=_MOST_PENDING if self._settings.run_distributed else 0)

    def collect(self, leave: int = _MOST_PENDING) -> None:
        """Logs the evaluations that have come, and waits until at most `leave` have not."""
        while self._pending and (len(self._pending) > leave or self._pending[0].call.done()):
            request = self._pending[0]
            try:
                with activity.doing("waiting for the evaluator", True), interrupts.interruptible():
                    episodes = request.call.result()
            except launch.NodeLostError:
                time.sleep(interrupts.POLL_SECONDS)
                self._client = None
                for each in self._pending:
                    each.call = self._ask(each.when[0], each.params)
                continue
            assert self._log
            self._log.append((*request.when, score, length) for score, length, _ in episodes)
            self._log.sync()
            self._pending.popleft()
            launch.report(("evaluation", request.when[0], [score for score, *_ in episodes]))
