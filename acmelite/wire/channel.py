"""Messages over a Unix socket. Large ones travel as shared memory."""

import contextlib
import socket
import struct
import threading
from collections.abc import Sequence
from typing import Any

from acmelite import trees
from acmelite.wire import codec, mailboxes, shared

# The body's length, its mailbox, and whether the last descriptor is the file that holds it.
_FRAME = struct.Struct("<Qh?")
_NO_MAILBOX = -1
_LARGEST_INLINE = 64 * 1024
_MOST_DESCRIPTORS = 16


class ChannelClosedError(ConnectionError):
    """The other end is gone."""


class Channel:
    """Carries trees, whose leaves may also be sockets, or `Shared` trees that arrive unwrapped.

    Any thread may send. One thread receives.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._sending = threading.Lock()
        self._outgoing, self._incoming = mailboxes.Outgoing(), mailboxes.Incoming()

    def send(self, message: trees.Tree) -> None:
        attached: list[Any] = []

        def attach(value: Any) -> tuple[str, int]:
            if not isinstance(value, (shared.Shared, socket.socket)):
                codec.split(value)  # Raises the error that says what can be sent.
            attached.append(value)
            return "socket" if isinstance(value, socket.socket) else "shared", len(attached) - 1

        self.send_encoded(codec.encode(message, attach), attached)

    def _frame(self, buffers: Sequence[bytes | memoryview]) -> tuple[bytes, list[shared.Shared]]:
        """What goes through the socket, and the file that goes with it, if any."""
        length = sum(map(len, buffers))
        if length <= _LARGEST_INLINE:
            return b"".join([_FRAME.pack(length, _NO_MAILBOX, False), *buffers]), []
        number, file = self._outgoing.post(buffers, length) or (_NO_MAILBOX, shared.Shared(buffers))
        return _FRAME.pack(length, number, file is not None), [file] if file else []

    def send_encoded(self, buffers: Sequence[bytes | memoryview], attached: Sequence[Any]) -> None:
        try:
            with self._sending:
                data, files = self._frame(buffers)
                descriptors = [value.fileno() for value in (*attached, *files)]
                sent = socket.send_fds(self._socket, [data], descriptors) if descriptors else 0
                if sent < len(data):
                    self._socket.sendall(memoryview(data)[sent:])
        except OSError as error:
            if isinstance(error, ConnectionError) or self._socket.fileno() < 0:
                raise ChannelClosedError from error
            raise

    def _read(self, count: int) -> bytearray:
        data = bytearray(count)
        rest = memoryview(data)
        while rest:
            received = self._socket.recv_into(rest)
            if not received:
                raise ChannelClosedError
            rest = rest[received:]
        return data

    def receive_frame(self) -> tuple[bytearray | memoryview, list[int]]:
        """The body, and the descriptors of what is attached. The caller closes those."""
        try:
            start, descriptors, _, _ = socket.recv_fds(self._socket, _FRAME.size, _MOST_DESCRIPTORS)
            length, mailbox, has_file = _FRAME.unpack(start + self._read(_FRAME.size - len(start)))
            if mailbox == _NO_MAILBOX and not has_file:
                return self._read(length), descriptors
        except OSError as error:
            raise ChannelClosedError from error
        if mailbox == _NO_MAILBOX:
            return shared.take(descriptors.pop()), descriptors
        if has_file:
            self._incoming.add(mailbox, descriptors.pop())
        return self._incoming.collect(mailbox, length), descriptors

    def receive(self) -> trees.Tree:
        body, descriptors = self.receive_frame()

        def detach(reference: tuple[str, int]) -> Any:
            kind, index = reference
            if kind == "socket":
                connection = socket.socket(fileno=descriptors[index])
                connection.set_inheritable(False)
                return connection
            return codec.decode(shared.take(descriptors[index]))

        return codec.decode(body, detach)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # Wakes a thread that is receiving.
        self._socket.close()
