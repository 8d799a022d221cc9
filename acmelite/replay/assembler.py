"""The thread that writes a store's pages and assembles batches from them."""

import collections
import concurrent.futures
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_WRITES_WAITING = 32


class Assembler:
    """Does its tasks in the order given. Without a thread, it does each at once.

    That order is all the locking there is: a batch is assembled after the writes that it needs,
    and before any write that uses its pages again.
    """

    def __init__(self, threaded: bool) -> None:
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "assembler") if threaded else None
        self._writes: collections.deque[concurrent.futures.Future[None]] = collections.deque()
        self._failure: BaseException | None = None

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False, cancel_futures=True)

    def _attempt(self, task: Callable[..., T], *arguments: Any) -> T:
        if self._failure:  # After a write has failed, no batch can be trusted.
            raise self._failure
        try:
            return task(*arguments)
        except Exception as error:
            self._failure = error
            raise

    def submit(self, task: Callable[..., T], *arguments: Any) -> "concurrent.futures.Future[T]":
        if self._thread:
            return self._thread.submit(self._attempt, task, *arguments)
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        future.set_result(task(*arguments))
        return future

    def write(self, task: Callable[..., None], *arguments: Any) -> None:
        """Submits a task whose result nobody needs. Waits if too many of them are waiting."""
        if not self._thread:
            return task(*arguments)
        self._writes.append(self.submit(task, *arguments))
        if len(self._writes) > _MOST_WRITES_WAITING:
            self._writes.popleft().result()

    def finish(self) -> None:
        """Waits for every task. The caller may then use the pages itself."""
        self.submit(lambda: None).result()
