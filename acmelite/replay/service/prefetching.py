"""Batches that a thread draws and decompresses ahead of their use."""

import collections
import threading
import weakref

from acmelite.errors import ConfigError
from acmelite.replay.service.messages import Draw
from acmelite.replay.service.session import AbandonedError, BackgroundWait, Session, Target, Wait
from acmelite.replay.service.unpacking import Unpacker
from acmelite.replay.table import Samples
from acmelite.system.threads import in_background


class _Fetcher:
    """The thread's side. It has no reference to its `Batches`, which can so be collected."""

    def __init__(self, target: Target, table: str, batch_size: int, prefetch: int) -> None:
        self._session = Session(target)
        self._table = table
        self._draw = Draw(1, table, batch_size, is_batch=True)
        self._prefetch = prefetch
        self._unpacker = Unpacker()
        self._changed = threading.Condition()
        self._ready: collections.deque[Samples | Exception] = collections.deque()
        self._is_awaited = False
        self._has_failed = False
        self.wait = BackgroundWait()

    def close(self) -> None:
        with self._changed:
            self.wait.is_abandoned = True
            self._changed.notify_all()

    def _is_due(self) -> bool:
        if self.wait.is_abandoned or (self._is_awaited and not self._ready):
            return True
        return len(self._ready) < self._prefetch and not self._has_failed

    def run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._is_due)
            if self.wait.is_abandoned:
                break
            outcome: Samples | Exception
            try:
                drawn = self._session.call(lambda: self._draw, self.wait)
                # After an error the number stays, so a draw whose reply was lost is fetched again.
                self._draw = self._draw._replace(serial=self._draw.serial + 1)
                outcome = self._unpacker.batch(drawn, self._table)
            except AbandonedError:
                break
            except Exception as error:
                outcome = error
            with self._changed:
                self._has_failed = isinstance(outcome, Exception)
                self._ready.append(outcome)
                self._changed.notify_all()
        self._session.close()
        self._unpacker.close()

    def take(self, wait: Wait) -> Samples:
        with self._changed:
            self._is_awaited = True
            self._changed.notify_all()
            try:
                while not self._changed.wait_for(self._has_news, wait.next_pause_seconds()):
                    wait.go_on(self.wait.status)
            finally:
                self._is_awaited = False
            if self.wait.is_abandoned:
                raise StopIteration
            outcome = self._ready.popleft()
            self._changed.notify_all()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _has_news(self) -> bool:
        return bool(self._ready) or self.wait.is_abandoned


class Batches:
    """An endless iterator of `Samples`, from `Client.batches`. After an error, it can go on."""

    def __init__(
        self, target: Target, table: str, batch_size: int, prefetch: int, timeout: float | None
    ) -> None:
        if batch_size < 1:
            raise ConfigError(f"batch_size={batch_size} must be 1 or more.")
        if prefetch < 0:
            raise ConfigError(f"prefetch={prefetch} must be 0 or more.")
        self._timeout = timeout
        self._fetcher = _Fetcher(target, table, batch_size, prefetch)
        weakref.finalize(self, self._fetcher.close)
        in_background(self._fetcher.run)

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> Samples:
        return self._fetcher.take(Wait("sample", self._timeout))

    def __enter__(self) -> "Batches":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the iteration, and drops the batches that were drawn ahead."""
        self._fetcher.close()
