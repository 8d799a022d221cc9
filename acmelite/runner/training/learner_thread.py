"""The learner's own thread. It takes steps on batches that are ready, and does nothing else."""

import collections
import concurrent.futures
import threading
import time
from typing import NamedTuple

from acmelite.experience import Batch
from acmelite.runner.monitoring.meters import Meter
from acmelite.runner.training.learner import Learning
from acmelite.runner.training.steps import Outcome
from acmelite.system import activity, interrupts
from acmelite.trees import Tree


class Result(NamedTuple):
    """An accelerator may still be computing these arrays."""

    outcome: Outcome
    params: Tree  # The policy's parameters after the call, if they were wanted. Otherwise None.


class _Task(NamedTuple):
    batch: "concurrent.futures.Future[Batch]"
    steps: int
    result: "concurrent.futures.Future[Result]"


class LearnerThread:
    """Makes calls of the learner in the order given. If not `threaded`, when they are waited for.

    A call changes the learner's state, `steps` and its result together, and only while it holds
    `lock`. Whoever holds that can therefore save the state, even in the middle of a long step.
    """

    def __init__(self, learning: Learning, meter: Meter, steps: int, threaded: bool) -> None:
        self._learning, self._meter = learning, meter
        self.lock = threading.RLock()
        self.steps = steps
        self.versions_wanted: set[int] = set()  # The steps after which parameters are exported.
        self.idle_since: float | None = 0.0  # None while the thread has work.
        self._tasks = collections.deque[_Task]()
        self._arrived = threading.Semaphore(0)
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="learner", daemon=True)
        if threaded:
            self._thread.start()

    def close(self) -> None:
        """A step that is under way is abandoned."""
        with self.lock:
            self._is_closed = True
        self._arrived.release()

    def submit(
        self, batch: "concurrent.futures.Future[Batch]", steps: int
    ) -> "concurrent.futures.Future[Result]":
        task = _Task(batch, steps, concurrent.futures.Future())
        self._tasks.append(task)
        self._arrived.release()
        return task.result

    def wait(self, result: "concurrent.futures.Future[Result]") -> Result:
        """For the earliest call that has not been waited for."""
        if not result.done() and self._thread.ident is None:
            self._call(self._tasks[0])
        elif not result.done():
            with activity.doing("waiting for its step", waiting=True), interrupts.interruptible():
                interrupts.wait(result)
        return result.result()

    def _work(self) -> None:
        while self._arrived.acquire() and not self._is_closed:
            task, self.idle_since = self._tasks[0], None
            try:
                self._call(task)
            except BaseException as error:
                return task.result.set_exception(error)
            self.idle_since = time.perf_counter()

    def _call(self, task: _Task) -> None:
        if not task.batch.done():
            with self._meter.timing("replay"), activity.doing("assembling a batch"):
                interrupts.wait(task.batch)
        with self._meter.timing("learner"), activity.doing("taking a learner step"):
            commit = self._learning.prepare_step(task.batch.result(), task.steps)
        with self.lock, self._meter.timing("learner"), activity.doing("taking a learner step"):
            if self._is_closed:
                return
            outcome = commit()
            self.steps += task.steps
            is_wanted = self.steps in self.versions_wanted
            self.versions_wanted.discard(self.steps)
            params = self._learning.start_export() if is_wanted else None
            self._tasks.popleft()
            task.result.set_result(Result(outcome, params))
