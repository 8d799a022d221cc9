"""A connection on which two sides take turns, and its form for one machine."""

import math
import select
import socket
from collections.abc import Callable
from typing import Protocol

from acmelite.errors import ConfigError
from acmelite.trees import Tree
from acmelite.wire.channel import Channel

WAKE_SECONDS = 0.2
_MOST_HELD_REPLIES = 3

OnWait = Callable[[], None]
"""Is called every `WAKE_SECONDS` of a wait for the other side. It may raise to end the wait."""


class TooLargeError(ConfigError):
    """A message is larger than its receiver accepts."""


class Exchange(Protocol):
    """For one thread. Once the other side is gone, `send` and `receive` raise an OSError."""

    def send(self, message: Tree, on_wait: OnWait) -> None: ...

    def receive(self, on_wait: OnWait) -> Tree: ...

    def close(self) -> None: ...


def is_readable(connection: socket.socket, seconds: float = 0) -> bool:
    """Whether the other side sends something, or hangs up, within that time."""
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(1000 * seconds))


class LocalExchange:
    """An `Exchange` on a Unix socket. A few mailboxes serve messages of any size.

    With `copying`, everything that arrives is in memory of its own.
    """

    def __init__(self, connection: socket.socket, copying: bool) -> None:
        most_held = 0 if copying else _MOST_HELD_REPLIES
        self._socket = connection
        self._channel = Channel(connection, most_held, largest_mailbox_bytes=math.inf)

    def send(self, message: Tree, on_wait: OnWait) -> None:
        # This never waits. What does not go into shared memory fits into the socket's buffer.
        self._channel.send(message)

    def receive(self, on_wait: OnWait) -> Tree:
        while not is_readable(self._socket, WAKE_SECONDS):
            on_wait()
        return self._channel.receive()

    def close(self) -> None:
        self._channel.close()
