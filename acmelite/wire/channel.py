"""Messages over a Unix socket. Large ones travel as shared memory."""

import contextlib
import socket
import struct
import threading
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from acmelite import trees
from acmelite.wire import codec, mailboxes, shared

_LARGEST_INLINE_BYTES = 64 * 1024
_LARGEST_MAILBOX_BYTES = 64 * 2**20  # A larger message is usually too rare to keep memory for.
_MOST_DESCRIPTORS = 16
_NO_MAILBOX = -1
_HEADER = struct.Struct("<Qh?")

Attachment = socket.socket | shared.Shared
"""A leaf of a message that travels as a file descriptor."""


class ChannelClosedError(ConnectionError):
    """The other end is gone."""


class Encoded(NamedTuple):
    body: Sequence[codec.Buffer]  # Their concatenation names each attachment by its index.
    attachments: Sequence[Attachment]


def encode(message: trees.Tree) -> Encoded:
    attachments: list[Attachment] = []

    def attach(leaf: object) -> trees.Tree:
        if not isinstance(leaf, (socket.socket, shared.Shared)):
            codec.refuse(leaf)
        attachments.append(leaf)
        return {"index": len(attachments) - 1, "is_socket": isinstance(leaf, socket.socket)}

    return Encoded(codec.encode(message, attach), attachments)


def hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)  # This wakes a thread that waits on the socket.
    connection.close()


class MessageChannel(Protocol):
    """A `Channel`, or its form for two hosts."""

    def send_encoded(
        self, body: Sequence[codec.Buffer], attachments: Sequence[Attachment]
    ) -> None: ...

    def receive(self) -> trees.Tree: ...

    def close(self) -> None: ...


class _Received(NamedTuple):
    body: codec.Buffer
    descriptors: list[int]  # One for each attachment. Whoever received them must close them.


class _Header(NamedTuple):
    """Starts each message. With neither a mailbox nor a file, the body follows in the socket."""

    body_bytes: int
    mailbox: int = _NO_MAILBOX
    has_file: bool = False  # The last descriptor is the file that holds the body.


class Channel:
    """Carries trees, whose leaves may also be sockets, or `Shared` trees that arrive unwrapped.

    Any thread may send. One thread receives. The arrays of a large message arrive as views of
    shared memory, which the sender leaves alone for as long as one of them is alive.

    Args:
      connection: one end of a Unix socket.
      most_held: while this end holds that many messages in shared memory, further ones are copied
        out of it. Give 0 if most messages are kept for long, and None to copy none.
      largest_mailbox_bytes: a larger message is sent in shared memory that is used only once.
    """

    def __init__(
        self,
        connection: socket.socket,
        most_held: int | None = None,
        largest_mailbox_bytes: float = _LARGEST_MAILBOX_BYTES,
    ) -> None:
        self._socket = connection
        self._sending = threading.Lock()
        self._outgoing = mailboxes.Outgoing(largest_mailbox_bytes)
        self._incoming = mailboxes.Incoming(most_held)

    def send(self, message: trees.Tree) -> None:
        self.send_encoded(*encode(message))

    def send_encoded(self, body: Sequence[codec.Buffer], attachments: Sequence[Attachment]) -> None:
        """Sends the concatenation of the buffers in `body`."""
        body_bytes = sum(map(len, body))
        try:
            with self._sending:
                if body_bytes <= _LARGEST_INLINE_BYTES:
                    self._write(_Header(body_bytes), body, attachments)
                else:
                    self._send_in_shared_memory(body, body_bytes, attachments)
        except OSError as error:
            if isinstance(error, ConnectionError) or self._socket.fileno() < 0:
                raise ChannelClosedError from error
            raise

    def _send_in_shared_memory(
        self, body: Sequence[codec.Buffer], body_bytes: int, attachments: Sequence[Attachment]
    ) -> None:
        posted = self._outgoing.post(body, body_bytes)
        if posted is None:
            posted = mailboxes.Posted(_NO_MAILBOX, shared.Shared(body))
        if posted.new_file is not None:
            attachments = [*attachments, posted.new_file]
        header = _Header(body_bytes, posted.number, has_file=posted.new_file is not None)
        self._write(header, [], attachments)

    def _write(
        self, header: _Header, body: Sequence[codec.Buffer], attachments: Sequence[Attachment]
    ) -> None:
        data = b"".join([_HEADER.pack(*header), *body])
        sent_bytes = 0
        if attachments:
            descriptors = [attachment.fileno() for attachment in attachments]
            sent_bytes = socket.send_fds(self._socket, [data], descriptors)
        if sent_bytes < len(data):
            self._socket.sendall(memoryview(data)[sent_bytes:])

    def receive(self) -> trees.Tree:
        message = self._receive_encoded()

        def detach(reference: trees.Tree) -> trees.Tree:
            descriptor = message.descriptors[reference["index"]]
            if not reference["is_socket"]:
                return codec.decode(shared.take(descriptor))
            connection = socket.socket(fileno=descriptor)
            connection.set_inheritable(False)
            return connection

        return codec.decode(message.body, detach)

    def _receive_encoded(self) -> _Received:
        try:
            start, descriptors, _, _ = socket.recv_fds(
                self._socket, _HEADER.size, _MOST_DESCRIPTORS
            )
            rest = self._read(_HEADER.size - len(start))
            header = _Header(*_HEADER.unpack(start + rest))
            if header.mailbox == _NO_MAILBOX and not header.has_file:
                return _Received(self._read(header.body_bytes), descriptors)
        except OSError as error:
            raise ChannelClosedError from error
        if header.mailbox == _NO_MAILBOX:
            body = shared.take(descriptors.pop(), writable=True)
            return _Received(body, descriptors)
        if header.has_file:
            self._incoming.add(header.mailbox, descriptors.pop())
        body = self._incoming.collect(header.mailbox, header.body_bytes)
        return _Received(body, descriptors)

    def _read(self, num_bytes: int) -> bytearray:
        data = bytearray(num_bytes)
        rest = memoryview(data)
        while rest:
            received_bytes = self._socket.recv_into(rest)
            if not received_bytes:
                raise ChannelClosedError
            rest = rest[received_bytes:]
        return data

    def close(self) -> None:
        hang_up(self._socket)
