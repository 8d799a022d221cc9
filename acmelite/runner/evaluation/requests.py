"""The learner's side of evaluation: when to ask for one, and the log of the answers."""

import collections
import dataclasses
import time
from pathlib import Path
from typing import NamedTuple

import jax

from acmelite import launch
from acmelite.environments import normalizers
from acmelite.runner.actors.journal import pooled_statistics
from acmelite.runner.monitoring import csv_logs
from acmelite.runner.monitoring.reporter import notify
from acmelite.runner.settings import RunSettings
from acmelite.runner.training.trainer import Trainer
from acmelite.system import activity, interrupts
from acmelite.trees import Tree

_MOST_PENDING = 2


class Request(NamedTuple):
    actor_steps: int
    learner_steps: int
    seconds: float
    episodes: int
    params: Tree
    statistics: normalizers.Statistics


class Unfinished(NamedTuple):
    """What a checkpoint holds, so that a resumed run makes the evaluations that were under way."""

    requested_up_to: int  # In actor steps. One that is due after this has no request yet.
    requests: list[Request]


@dataclasses.dataclass
class _Pending:
    request: Request
    call: launch.Call | None = None  # None until it is sent.


def _is_logged(path: Path, request: Request) -> bool:
    earlier = csv_logs.rows_up_to(path, request.actor_steps - 1)
    return csv_logs.rows_up_to(path, request.actor_steps) - earlier >= request.episodes


class Evaluations:
    """None is skipped for a busy evaluator or a stop, so the log is the same on every machine."""

    def __init__(
        self,
        handle: launch.Handle | None,
        trainer: Trainer,
        settings: RunSettings,
        unfinished: Unfinished | None,
    ) -> None:
        self._handle, self._trainer, self._settings = handle, trainer, settings
        self._client: launch.Client | None = None
        self._log: csv_logs.Log | None = None
        self._has_waited = False
        if unfinished is None or handle is None:
            unfinished = Unfinished(trainer.progress.actor_steps, [])
        self._requested_up_to = unfinished.requested_up_to
        self._pending = collections.deque(_Pending(request) for request in unfinished.requests)

    def open_log(self, run_dir: Path) -> None:
        """Cuts the log back to the whole evaluations that the checkpoint knows of."""
        path = run_dir / csv_logs.EVALUATIONS
        if not (self._handle or path.exists()):
            return
        while self._pending and _is_logged(path, self._pending[0].request):
            self._pending.popleft()
        steps = self._pending[0].request.actor_steps - 1 if self._pending else self._requested_up_to
        rows = csv_logs.rows_up_to(path, steps)
        self._log = csv_logs.Log(path, csv_logs.EVALUATION_COLUMNS, rows)

    def close(self) -> None:
        if self._log:
            self._log.close()

    def unfinished(self) -> Unfinished:
        return Unfinished(self._requested_up_to, [pending.request for pending in self._pending])

    def is_waiting(self) -> bool:
        return bool(self._pending)

    def _new_request(self) -> Request:
        trainer, progress = self._trainer, self._trainer.progress
        while trainer.advance():  # The parameters are those after every batch so far.
            interrupts.check()
        return Request(
            progress.actor_steps,
            progress.learner_steps,
            round(progress.seconds, 3),
            self._settings.eval_episodes,
            jax.device_get(trainer.snapshot().params),
            pooled_statistics(trainer.journals),
        )

    def request_if_due(self) -> None:
        """Follows each unroll's arrival, and a resume."""
        steps, period = self._trainer.progress.actor_steps, self._settings.eval_steps
        if not period or self._requested_up_to // period == steps // period:
            self._requested_up_to = steps
            return
        self._pending.append(_Pending(self._new_request()))
        self._requested_up_to = steps
        if len(self._pending) > _MOST_PENDING and not self._has_waited:
            self._has_waited = True
            notify(
                "Training waits for the evaluator: raise --eval_steps, or lower --eval_episodes."
            )
        self.collect(leave=_MOST_PENDING)

    def _send(self, request: Request) -> launch.Call:
        assert self._handle
        self._client = self._client or self._handle.connect()
        params = launch.share(request.params)
        return self._client.call(
            "evaluate", request.actor_steps, params, request.statistics, request.episodes
        )

    def collect(self, leave: int = _MOST_PENDING) -> None:
        """Logs the evaluations that have come, and waits until at most `leave` have not."""
        if not self._settings.run_distributed:
            leave = 0  # In one process, an evaluation runs only when it is waited for.
        while self._pending:
            for pending in self._pending:
                pending.call = pending.call or self._send(pending.request)
            request, call = self._pending[0].request, self._pending[0].call
            assert call and self._log
            if len(self._pending) <= leave and not call.done():
                return
            try:
                with activity.doing("waiting for the evaluator", True), interrupts.interruptible():
                    episodes = call.result()
            except launch.NodeLostError:
                time.sleep(interrupts.POLL_SECONDS)
                self._client = None
                for pending in self._pending:
                    pending.call = None
                continue
            when = request.actor_steps, request.learner_steps, request.seconds
            self._log.append((*when, score, length) for score, length, _ in episodes)
            self._log.sync()
            self._pending.popleft()
            launch.report(("evaluation", request.actor_steps, [score for score, *_ in episodes]))
