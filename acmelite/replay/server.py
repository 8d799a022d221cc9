"""Serves tables on a Unix socket, with a thread for each client."""

import contextlib
import functools
import os
import shutil
import socket
import tempfile
import threading
import weakref
from collections.abc import Sequence

from acmelite import errors
from acmelite.replay.messages import (
    Blocked,
    Done,
    Failed,
    GetInfo,
    GetSamples,
    Insert,
    Operation,
    Reply,
    Request,
    TableInfo,
    UpdatePriorities,
)
from acmelite.replay.table import Table
from acmelite.wire.channel import ChannelClosedError
from acmelite.wire.exchange import Exchange

_LONGEST_FOLDER = 64  # A socket's path must be short, and a scheduler's TMPDIR often is not.


class Server:
    """Serves tables from threads of this process, on a socket that only this user can reach."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = {table.name: table for table in tables}
        if len(self._tables) < len(tables):
            raise errors.ConfigError("Two tables have the same name. Give each its own.")
        self._changed = threading.Condition()
        self._channels: weakref.WeakSet[Exchange] = weakref.WeakSet()
        parent = tempfile.gettempdir()
        if len(parent) >= _LONGEST_FOLDER:
            parent = "/tmp"
        directory = tempfile.mkdtemp(prefix="acmelite-", dir=parent)
        self._remove_directory = weakref.finalize(
            self, shutil.rmtree, directory, ignore_errors=True
        )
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
                connection, _ = self._listener.accept()
                channel = Exchange(connection, copying=True)
                self._channels.add(channel)
                threading.Thread(target=self._serve, args=(channel,), daemon=True).start()

    def _serve(self, channel: Exchange) -> None:
        with contextlib.suppress(ChannelClosedError), contextlib.closing(channel):
            while True:
                request = channel.receive()
                try:
                    reply = self._answer(request)
                except Exception as error:
                    kind, message = errors.pack(errors.blame("replay", error))
                    reply = Failed(kind, message)
                channel.send(reply)

    def _table(self, name: str) -> Table:
        if name not in self._tables:
            known = ", ".join(map(repr, self._tables))
            hint = errors.did_you_mean(str(name), self._tables)
            raise errors.ConfigError(f"There is no table {name!r}. {hint}The server has {known}.")
        return self._tables[name]

    def _answer(self, request: Request) -> Reply:
        table = self._table(request.table)
        with self._changed:
            reply = self._carry_out(request.operation, table, request.patience_seconds)
            if isinstance(reply, Done):
                self._changed.notify_all()
        return reply

    def _carry_out(self, operation: Operation, table: Table, patience_seconds: float) -> Reply:
        """The lock is held, except while this waits for the limiter."""
        match operation:
            case Insert(item, priority):
                if not self._changed.wait_for(table.can_insert, patience_seconds):
                    return Blocked(table.status())
                return Done(table.insert(item, priority))
            case GetSamples(batch_size):
                table.check_progress(batch_size)
                can_sample = functools.partial(table.can_sample, batch_size)
                if not self._changed.wait_for(can_sample, patience_seconds):
                    return Blocked(table.status())
                return Done(table.sample(batch_size))
            case UpdatePriorities(priorities):
                table.update_priorities(priorities)
                return Done(None)
            case GetInfo():
                return Done(
                    TableInfo(size=len(table), inserts=table.inserts, samples=table.samples)
                )
        raise errors.RunError(
            f"The replay server does not know the request {type(operation).__name__}. Give the "
            "client and the server the same version of acmelite."
        )
