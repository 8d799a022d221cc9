"""A channel that can be used while its connection is still being made."""

import contextlib
import threading
from collections.abc import Callable

from acmelite.trees import Tree
from acmelite.wire import channel
from acmelite.wire.channel import ChannelClosedError, Encoded, MessageChannel


class PendingChannel:
    """Keeps what is sent, until `open` gives it a channel. It may be closed before that."""

    def __init__(self) -> None:
        self.is_closed = False
        self._channel: MessageChannel | None = None
        self._failure: Exception = ChannelClosedError()
        self._is_settled = threading.Event()  # It has been opened, has failed or has been closed.
        self._lock = threading.Lock()
        self._kept: list[Encoded] | None = []  # None once they have been sent.

    def open(self, connect: Callable[[], MessageChannel]) -> None:
        """This may wait for the other side. If `connect` raises, so does `receive`."""
        try:
            self._channel = connect()
        except OSError:
            return
        except Exception as error:
            self._failure = error
            return
        finally:
            self._is_settled.set()
        if self.is_closed:
            self._channel.close()
        with self._lock, contextlib.suppress(ChannelClosedError):
            kept, self._kept = self._kept, None
            for message in kept or ():
                self._channel.send_encoded(*message)

    def send(self, message: Tree) -> None:
        body, attachments = channel.encode(message)
        with self._lock:
            if self._kept is not None:
                # The copy lets the caller change its arrays.
                self._kept.append(Encoded([b"".join(body)], attachments))
                return
        assert self._channel is not None
        self._channel.send_encoded(body, attachments)

    def receive(self) -> Tree:
        self._is_settled.wait()
        if self._channel is None:
            raise self._failure
        return self._channel.receive()

    def close(self) -> None:
        self.is_closed = True
        self._is_settled.set()
        if self._channel is not None:
            self._channel.close()
