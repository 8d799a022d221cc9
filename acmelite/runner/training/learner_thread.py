"""The learner's own thread. It takes steps on batches that are ready, and does nothing else."""

import collections
import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from acmelite.experience import Batch
from acmelite.runner.monitoring.meters import Meter
from acmelite.runner.training.learner import CompiledLearner
from acmelite.runner.training.steps import Outcome
from acmelite.system import activity, interrupts
from acmelite.trees import Tree

_PATIENCE_SECONDS = 3.0  # How long a run that is stopping waits for a step to let go of the state.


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

    A call changes the learner's state, `steps` and its result together, and only when nobody is
    `holding` it. The state can therefore be saved in the middle of a long step, unless that step
    is sharded: then it has used the state up.
    """

    def __init__(self, learning: CompiledLearner, meter: Meter, steps: int, threaded: bool) -> None:
        self._learning = learning
        self._meter = meter
        self._lock = threading.RLock()
        self.steps = steps
        self.versions_wanted: set[int] = set()  # The steps after which parameters are exported.
        self.idle_since: float | None = 0.0  # None while the thread has work.
        self._tasks = collections.deque[_Task]()
        self._arrived = threading.Semaphore(0)
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="learner", daemon=True)
        self._is_threaded = threaded

    def start(self) -> None:
        """Until this is called, the caller has the learner's state to itself."""
        if self._is_threaded and self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        """A step that is under way is abandoned."""
        self._is_closed = True
        self._arrived.release()

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        """Keeps the state as it is. A run that is stopping gives up on a step that is stuck."""
        while not self._lock.acquire(timeout=interrupts.POLL_SECONDS):
            if interrupts.seconds_since_request() > _PATIENCE_SECONDS:
                interrupts.check()
        try:
            yield
        finally:
            self._lock.release()

    def submit(
        self, batch: "concurrent.futures.Future[Batch]", steps: int
    ) -> "concurrent.futures.Future[Result]":
        task = _Task(batch, steps, concurrent.futures.Future())
        self._tasks.append(task)
        self._arrived.release()
        return task.result

    def wait(self, result: "concurrent.futures.Future[Result]") -> Result:
        """For the earliest call that has not been waited for."""
        self.start()
        if result.done():
            return result.result()
        if self._is_threaded:
            with activity.doing("waiting for its step", waiting=True):
                return interrupts.wait(result)
        self._call(self._tasks[0])
        return result.result()

    def _work(self) -> None:
        while self._arrived.acquire() and not self._is_closed:
            task = self._tasks[0]
            self.idle_since = None
            try:
                self._call(task)
            except BaseException as error:
                task.result.set_exception(error)
                return
            self.idle_since = time.perf_counter()

    def _call(self, task: _Task) -> None:
        if not task.batch.done():
            with self._meter.timing("replay"), activity.doing("waiting for a batch", waiting=True):
                interrupts.wait(task.batch)
        with self._meter.timing("learner"), activity.doing("taking a learner step"):
            commit = self._learning.prepare_step(task.batch.result(), task.steps)
        with self._lock, self._meter.timing("learner"), activity.doing("taking a learner step"):
            if self._is_closed:
                return
            outcome = commit()
            self.steps += task.steps
            is_wanted = self.steps in self.versions_wanted
            self.versions_wanted.discard(self.steps)
            params = self._learning.start_export() if is_wanted else None
            self._tasks.popleft()
            task.result.set_result(Result(outcome, params))
