"""The thread that writes a store's pages and assembles batches from them."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from acmelite.system import activity

P = ParamSpec("P")
T = TypeVar("T")

_MOST_WRITES_WAITING = 32


class Assembler:
    """Does its tasks in the order given. Without a thread, it does each at once.

    That order is all the locking there is: a batch is assembled after the writes that it needs,
    and before any write that uses its pages again.
    """

    def __init__(self, threaded: bool) -> None:
        self._thread = ThreadPoolExecutor(1, "assembler") if threaded else None
        self._writes: collections.deque[Future[None]] = collections.deque()
        self._failure: BaseException | None = None

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False, cancel_futures=True)

    def _attempt(self, task: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        if self._failure:  # After a write has failed, no batch can be trusted.
            raise self._failure
        try:
            with activity.doing("assembling a batch"):
                return task(*args, **kwargs)
        except Exception as error:
            self._failure = error
            raise

    def submit(self, task: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if self._thread:
            return self._thread.submit(lambda: self._attempt(task, *args, **kwargs))
        future: Future[T] = Future()
        future.set_result(task(*args, **kwargs))
        return future

    def write(self, task: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Submits a task whose result nobody needs. Waits if too many of them are waiting."""
        if not self._thread:
            task(*args, **kwargs)
            return
        self._writes.append(self.submit(task, *args, **kwargs))
        if len(self._writes) > _MOST_WRITES_WAITING:
            self._writes.popleft().result()

    def finish(self) -> None:
        """Waits for every task. The caller may then use the pages itself."""
        self.submit(lambda: None).result()
