"""Messages between two nodes on different hosts. Unlike in an exchange, either side may send."""

import collections
import contextlib
import json
import socket
import ssl
import struct
import threading
from collections.abc import Sequence
from typing import NamedTuple, Protocol, cast

import numpy as np
import zstandard

from acmelite.system.threads import in_background
from acmelite.trees import Tree
from acmelite.wire import channel, codec, tls
from acmelite.wire.channel import Attachment, ChannelClosedError
from acmelite.wire.shared import Shared

_LEAST_COMPRESSED_BYTES = 2**16
_RECEIVED_BYTES = 2**17
_HEADER = struct.Struct("<QQI")


class _Header(NamedTuple):
    """Starts each message. The names of its shared trees follow, and then its body."""

    sent_bytes: int
    raw_bytes: int  # If it differs from `sent_bytes`, the body is compressed.
    names_bytes: int


class SharedTrees(Protocol):
    """A message only names its shared trees, which cross to the other host in their own way."""

    def publish(self, tree: Shared) -> Tree:
        """Returns a name that JSON can hold."""

    def fetch(self, name: Tree) -> Tree: ...


class TlsChannel:
    """As `Channel`, on a TCP connection whose other end knows the token. Sending never waits.

    OpenSSL lets one thread at a time use a connection, even to wait for a read. So it works on
    buffers here, under a lock, and the waiting is done on the plain socket.
    """

    def __init__(
        self,
        connection: socket.socket,
        token: str,
        is_server: bool,
        trees: SharedTrees,
        traffic: collections.Counter[str],
    ) -> None:
        """Waits for the handshake. `traffic` counts the bytes that are sent."""
        tls.set_options(connection)
        connection.settimeout(None)
        self._socket = connection
        self._trees = trees
        self._traffic = traffic
        self._lock = threading.Lock()  # For OpenSSL's objects and the backlog.
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        contexts = tls.contexts(token)
        context = contexts.server if is_server else contexts.client
        self._tls = context.wrap_bio(self._incoming, self._outgoing, is_server)
        self._backlog = collections.deque[memoryview]()  # What the socket had no room for.
        self._shake_hands()

    def _shake_hands(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                self._socket.sendall(self._outgoing.read())
                self._receive_more()
            else:
                self._socket.sendall(self._outgoing.read())
                return

    def send(self, message: Tree) -> None:
        self.send_encoded(*channel.encode(message))

    def send_encoded(self, body: Sequence[codec.Buffer], attachments: Sequence[Attachment]) -> None:
        names = json.dumps(list(map(self._name, attachments))).encode() if attachments else b""
        raw = b"".join(body)
        sent = raw
        if len(raw) >= _LEAST_COMPRESSED_BYTES:
            sent = min(raw, zstandard.compress(raw, level=1), key=len)
        header = _HEADER.pack(*_Header(len(sent), len(raw), len(names)))
        try:
            with self._lock:
                self._traffic["raw_bytes"] += len(raw)
                self._traffic["sent_bytes"] += len(sent)
                self._tls.write(b"".join([header, names, sent]))
                self._send_or_keep(memoryview(self._outgoing.read()))
        except OSError as error:
            raise ChannelClosedError from error

    def _name(self, attachment: Attachment) -> Tree:
        if not isinstance(attachment, Shared):
            codec.refuse(attachment)
        return self._trees.publish(attachment)

    def _send_or_keep(self, data: memoryview) -> None:
        if not self._backlog:
            with contextlib.suppress(BlockingIOError):
                data = data[self._socket.send(data, socket.MSG_DONTWAIT) :]
            if not data:
                return
            in_background(self._send_backlog)
        self._backlog.append(data)

    def _send_backlog(self) -> None:
        with contextlib.suppress(OSError):  # The thread that receives reports a broken connection.
            while True:
                with self._lock:
                    data = self._backlog[0]
                self._socket.sendall(data)
                with self._lock:
                    self._backlog.popleft()
                    if not self._backlog:
                        return

    def receive(self) -> Tree:
        try:
            header = _Header(*_HEADER.unpack(self._read(_HEADER.size).data))
            names = json.loads(bytes(self._read(header.names_bytes))) if header.names_bytes else []
            body = self._read(header.sent_bytes)
        except OSError as error:
            raise ChannelClosedError from error
        if header.raw_bytes != header.sent_bytes:
            reader = zstandard.ZstdDecompressor().stream_reader(body.data)
            body = np.empty(header.raw_bytes, np.uint8)
            reader.readinto(body.data)
        return codec.decode(body, lambda reference: self._trees.fetch(names[reference["index"]]))

    def _read(self, num_bytes: int) -> np.ndarray:
        data = np.empty(num_bytes, np.uint8)
        rest = data.data
        while rest:
            if not (self._tls.pending() or self._incoming.pending):
                self._receive_more()
            # A record that has arrived in part is taken in, and yields nothing yet.
            with self._lock, contextlib.suppress(ssl.SSLWantReadError):
                # Given a buffer, it returns a count, which its annotations do not say.
                count = cast(int, self._tls.read(len(rest), rest))
                if not count:
                    raise ChannelClosedError
                rest = rest[count:]
        return data

    def _receive_more(self) -> None:
        received = self._socket.recv(_RECEIVED_BYTES)
        if not received:
            raise ChannelClosedError
        with self._lock:
            self._incoming.write(received)

    def close(self) -> None:
        channel.hang_up(self._socket)
