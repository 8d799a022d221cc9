"""A client of a replay server, which waits for the tables' limiters."""

import logging
import math
import socket
import time
from collections.abc import Mapping
from typing import overload

from acmelite import errors
from acmelite.replay.messages import (
    Done,
    Failed,
    GetInfo,
    GetSamples,
    Insert,
    Operation,
    Reply,
    Request,
    Result,
    TableInfo,
    UpdatePriorities,
)
from acmelite.replay.table import Sample
from acmelite.system import interrupts
from acmelite.trees import Tree
from acmelite.wire.exchange import Exchange

_PATIENCE_SECONDS = 0.2  # The server answers this often, so a waiting client stays interruptible.
_FIRST_NOTICE_SECONDS = 10.0

_log = logging.getLogger("acmelite")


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

    def _exchange(self, request: Request) -> Reply:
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

    @overload
    def _call(self, table: str, operation: Insert, timeout: float | None) -> int: ...
    @overload
    def _call(self, table: str, operation: GetSamples, timeout: float | None) -> list[Sample]: ...
    @overload
    def _call(self, table: str, operation: UpdatePriorities) -> None: ...
    @overload
    def _call(self, table: str, operation: GetInfo) -> TableInfo: ...
    def _call(self, table: str, operation: Operation, timeout: float | None = None) -> Result:
        """Asks again and again, for as long as the limiter blocks the operation."""
        start = time.monotonic()
        deadline = math.inf if timeout is None else start + timeout
        notice_seconds = _FIRST_NOTICE_SECONDS
        while True:
            seconds_left = max(deadline - time.monotonic(), 0)
            reply = self._exchange(Request(table, operation, min(_PATIENCE_SECONDS, seconds_left)))
            if isinstance(reply, Done):
                return reply.result
            if isinstance(reply, Failed):
                raise errors.unpack(reply.kind, reply.message)
            interrupts.check()
            verb = "insert" if isinstance(operation, Insert) else "sample"
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Could not {verb} within {timeout:g} s: {reply.status}.")
            if time.monotonic() - start >= notice_seconds:
                _log.warning("Waiting for %.0f s to %s: %s.", notice_seconds, verb, reply.status)
                notice_seconds *= 2

    def insert(
        self, table: str, item: Tree, priority: float = 1.0, timeout: float | None = None
    ) -> int:
        """Adds an item, and returns its key."""
        return self._call(table, Insert(item, float(priority)), timeout)

    def sample(self, table: str, count: int = 1, timeout: float | None = None) -> list[Sample]:
        """Draws that many items."""
        return self._call(table, GetSamples(int(count)), timeout)

    def update_priorities(self, table: str, priorities: Mapping[int, float]) -> None:
        """Sets priorities by key. Keys that are gone are ignored."""
        plain = {int(key): float(value) for key, value in priorities.items()}
        self._call(table, UpdatePriorities(plain))

    def info(self, table: str) -> TableInfo:
        """The table's `size`, and its counts of `inserts` and `samples`."""
        return self._call(table, GetInfo())
