"""Tables behind a Unix socket, and a client that waits for their limiters."""

import contextlib
import logging
import math
import os
import shutil
import socket
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from acmelite import errors, trees
from acmelite.replay.table import Sample, Table
from acmelite.system import interrupts
from acmelite.wire.channel import ChannelClosedError
from acmelite.wire.exchange import Exchange

_PATIENCE_SECONDS = 0.2  # The server answers this often, so a waiting client stays interruptible.
_FIRST_NOTICE_SECONDS = 10.0

_log = logging.getLogger("acmelite")


class Server:
    """Serves tables from threads of this process, on a socket that only this user can reach."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = {table.name: table for table in tables}
        if len(self._tables) < len(tables):
            raise errors.ConfigError("Two tables have the same name. Give each its own.")
        self._changed = threading.Condition()
        self._channels: weakref.WeakSet[Exchange] = weakref.WeakSet()
        # A socket's path must be short, and a scheduler's TMPDIR often is not.
        parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 64 else "/tmp"
        directory = tempfile.mkdtemp(prefix="acmelite-", dir=parent)
        self._remove_directory = weakref.finalize(self, shutil.rmtree, directory, True)
        self.address = os.path.join(directory, "replay")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen(socket.SOMAXCONN)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Disconnects every client. Those that are waiting raise."""
        self._remove_directory()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._acceptor.join(1)
        for channel in list(self._channels):
            channel.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                channel = Exchange(self._listener.accept()[0], copying=True)
                self._channels.add(channel)
                threading.Thread(target=self._serve, args=(channel,), daemon=True).start()

    def _serve(self, channel: Exchange) -> None:
        with contextlib.suppress(ChannelClosedError), contextlib.closing(channel):
            while True:
                request = channel.receive()
                try:
                    reply = self._answer(*request)
                except Exception as error:
                    reply = "error", errors.pack(errors.blame("replay", error))
                channel.send(reply)

    def _answer(self, method: str, name: str, patience: float, *arguments: Any) -> tuple[str, Any]:
        if name not in self._tables:
            known = ", ".join(map(repr, self._tables))
            raise errors.ConfigError(f"There is no table {name!r}. The server has {known}.")
        table = self._tables[name]
        result: Any = None
        with self._changed:
            if method == "insert":
                if not self._changed.wait_for(table.can_insert, patience):
                    return "blocked", table.status()
                result = table.insert(*arguments)
            elif method == "sample":
                table.check_progress(*arguments)
                if not self._changed.wait_for(lambda: table.can_sample(*arguments), patience):
                    return "blocked", table.status()
                result = table.sample(*arguments)
            elif method == "update_priorities":
                table.update_priorities(*arguments)
            else:
                result = {"size": len(table), "inserts": table.inserts, "samples": table.samples}
            self._changed.notify_all()
        return "done", result


class Client:
    """Reaches a `Server` from any process on its machine. Use one client per thread.

    `insert` and `sample` wait for the limiter, say so every now and then, and raise TimeoutError
    after `timeout` seconds if one is given.
    """

    def __init__(self, address: str) -> None:
        self._address = address
        self._channel: Exchange | None = None

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Client, (self._address,)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None

    def _exchange(self, request: tuple[Any, ...]) -> tuple[str, Any]:
        try:
            if self._channel is None:
                connection = socket.socket(socket.AF_UNIX)
                self._channel = Exchange(connection, copying=False)
                connection.connect(self._address)
            self._channel.send(request)
            return self._channel.receive()
        except BaseException as error:
            self.close()  # An unread reply would be taken for the next call's.
            if isinstance(error, OSError):
                raise errors.RunError(
                    f"The replay server at {self._address} has stopped, or never ran there."
                ) from error
            raise

    def _call(self, method: str, table: str, *arguments: Any, timeout: float | None = None) -> Any:
        start, notice = time.monotonic(), _FIRST_NOTICE_SECONDS
        deadline = math.inf if timeout is None else start + timeout
        while True:
            patience = min(_PATIENCE_SECONDS, max(deadline - time.monotonic(), 0))
            outcome, value = self._exchange((method, table, patience, *arguments))
            if outcome == "done":
                return value
            if outcome == "error":
                raise errors.unpack(*value)
            interrupts.check()
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Could not {method} within {timeout:g} s: {value}.")
            if time.monotonic() - start >= notice:
                _log.warning("Waiting for %.0f s to %s: %s.", notice, method, value)
                notice *= 2

    def insert(
        self, table: str, item: trees.Tree, priority: float = 1.0, timeout: float | None = None
    ) -> int:
        return int(self._call("insert", table, item, float(priority), timeout=timeout))

    def sample(self, table: str, count: int = 1, timeout: float | None = None) -> list[Sample]:
        return list(self._call("sample", table, int(count), timeout=timeout))

    def update_priorities(self, table: str, priorities: Mapping[int, float]) -> None:
        plain = {int(key): float(value) for key, value in priorities.items()}
        self._call("update_priorities", table, plain)

    def info(self, table: str) -> dict[str, int]:
        """The table's `size`, and its counts of `inserts` and `samples`."""
        return dict(self._call("info", table))
