"""Batches that are drawn and decompressed ahead of their use, or when they are asked for."""

import collections
import contextlib
import os
import threading
import weakref

from acmelite.errors import ConfigError
from acmelite.replay.service.messages import Draw
from acmelite.replay.service.session import (
    AbandonedError,
    BackgroundWait,
    Session,
    Target,
    Wait,
    check_not_forked,
)
from acmelite.replay.service.unpacking import Unpacker
from acmelite.replay.table import Samples
from acmelite.system.threads import in_background


class _Drawer:
    """One thread at a time draws batches with it."""

    def __init__(self, target: Target, table: str, batch_size: int) -> None:
        self._session = Session(target)
        self._draw = Draw(1, table, batch_size, is_batch=True)
        self._unpacker = Unpacker()

    def draw(self, wait: Wait) -> Samples:
        drawn = self._session.call(lambda: self._draw, wait)
        # After an error the number stays, so a draw whose reply was lost is fetched again.
        self._draw = self._draw._replace(serial=self._draw.serial + 1)
        return self._unpacker.batch(drawn, self._draw.table)

    def close(self) -> None:
        self._session.close()
        self._unpacker.close()


class _OnDemand:
    """Draws on the caller's thread, so that no draw outlasts a wait that has ended."""

    def __init__(self, drawer: _Drawer) -> None:
        self._drawer = drawer
        self._is_closed = False
        self._wait: Wait | None = None  # Of the latest draw.
        self._drawing = threading.Lock()

    def close(self) -> None:
        self._is_closed = True
        if self._wait is not None:
            self._wait.is_abandoned = True
        with self._drawing:
            self._drawer.close()

    def take(self, wait: Wait) -> Samples:
        with self._drawing, contextlib.suppress(AbandonedError):
            self._wait = wait
            if not self._is_closed:
                return self._drawer.draw(wait)
        raise StopIteration


class _Ahead:
    """Draws on a thread. It has no reference to its `Batches`, which can so be collected."""

    def __init__(self, drawer: _Drawer, prefetch: int) -> None:
        self._drawer = drawer
        self._prefetch = prefetch
        self._changed = threading.Condition()
        self._ready: collections.deque[Samples | Exception] = collections.deque()
        self._is_awaited = False
        self._has_failed = False
        self.wait = BackgroundWait()
        in_background(self._run)

    def close(self) -> None:
        with self._changed:
            self.wait.is_abandoned = True
            self._changed.notify_all()

    def _is_due(self) -> bool:
        if self.wait.is_abandoned or (self._is_awaited and not self._ready):
            return True
        return len(self._ready) < self._prefetch and not self._has_failed

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._is_due)
            if self.wait.is_abandoned:
                break
            outcome: Samples | Exception
            try:
                outcome = self._drawer.draw(self.wait)
            except AbandonedError:
                break
            except Exception as error:
                outcome = error
            with self._changed:
                self._has_failed = isinstance(outcome, Exception)
                self._ready.append(outcome)
                self._changed.notify_all()
        self._drawer.close()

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
        self._process_id = os.getpid()
        drawer = _Drawer(target, table, batch_size)
        self._source = _Ahead(drawer, prefetch) if prefetch else _OnDemand(drawer)
        weakref.finalize(self, self._source.close).atexit = False

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> Samples:
        check_not_forked(self._process_id, "iterator of batches")
        return self._source.take(Wait("sample", self._timeout))

    def __enter__(self) -> "Batches":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the iteration, and drops the batches that were drawn ahead."""
        self._source.close()
