"""A node's end of another framework, such as Ray: it starts the node and carries its messages.

The node is the same process as under the local launcher, with the same signals and threads. Its
frames pass through undecoded: bodies compressed, and shared trees published once for all calls.
"""

import abc
import collections
import contextlib
import os
import queue
import socket
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import zstandard

from acmelite.launch.processes.process import Inbox, NodeProcess
from acmelite.launch.processes.rpc import in_background
from acmelite.launch.program import Resources
from acmelite.system import interrupts
from acmelite.wire import codec, shared
from acmelite.wire.channel import Channel, ChannelClosedError

_TREES_KEPT = 4


class _Recent:
    """The values of the keys last used."""

    def __init__(self) -> None:
        self._values: collections.OrderedDict[Any, Any] = collections.OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Any, make: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            self._values.move_to_end(key)
            if len(self._values) > _TREES_KEPT:
                self._values.popitem(last=False)
            return self._values[key]


class Relay(abc.ABC):
    """Its public methods are called from other processes, and return at once."""

    def __init__(self) -> None:
        self._node: NodeProcess | None = None
        self._said: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._channels: dict[str, Channel] = {}
        self._arrivals: dict[str, queue.SimpleQueue[Any]] = {}
        self._published, self._fetched = _Recent(), _Recent()
        self._traffic: collections.Counter[str] = collections.Counter()

    @abc.abstractmethod
    def _call(self, peer: Any, method: str, *arguments: Any) -> None:
        """Calls another relay. One thread's calls arrive in order."""

    @abc.abstractmethod
    def _own_address(self) -> Any:
        """What other relays call this one by."""

    @abc.abstractmethod
    def _publish(self, data: memoryview) -> Any: ...

    @abc.abstractmethod
    def _fetch(self, published: Any) -> Any: ...

    def _launch(
        self, label: str, payload: bytes, resources: Resources, variables: Mapping[str, str]
    ) -> None:
        in_background(self._keep, label, payload, resources, variables)

    def _keep(self, *arguments: Any) -> None:
        label, payload, resources, variables = arguments
        inbox: Inbox = queue.SimpleQueue()
        self._node = node = NodeProcess(label, payload, resources, inbox, variables)
        self._said.put(("started", node.pid))
        while True:
            node.tend()
            try:
                kind, *content = inbox.get(timeout=interrupts.POLL_SECONDS)[1]
            except queue.Empty:
                continue
            if kind == "connect":
                name = uuid.uuid4().hex
                self._channels[name], content[1] = Channel(content[1]), name
            elif kind == "hung up":
                node.kill()
                return self._said.put(("ended", node.how_it_ended()))
            self._said.put((kind, *content))

    def poll(self) -> bytes:
        """What the node has said since the last call."""
        said = [self._said.get() for _ in range(self._said.qsize())]
        return b"".join(codec.encode((said, dict(self._traffic))))

    def ask_to_stop(self) -> None:
        if self._node:
            self._node.ask_to_stop()

    def kill(self) -> None:
        if self._node:
            self._node.kill()

    def link(self, name: str, peer: Any) -> None:
        """Leads a connection of this node to the node of another relay."""
        self._open(name, peer, greeting=("accept", name, self._own_address()))

    def accept(self, name: str, peer: Any) -> None:
        ours, theirs = socket.socketpair()
        self._channels[name] = Channel(ours)
        self._open(name, peer, node_end=theirs)

    def unlink(self, name: str) -> None:
        """Ends a connection, after the frames that have arrived."""
        if name in self._arrivals:
            self._arrivals.pop(name).put(None)
        elif name in self._channels:
            self._channels.pop(name).close()

    def deliver(self, name: str, body: bytes, trees: Sequence[tuple[str, Any]]) -> None:
        if arrivals := self._arrivals.get(name):
            arrivals.put((body, trees))

    def _open(
        self, name: str, peer: Any, greeting: Sequence[Any] = (), node_end: Any = None
    ) -> None:
        if channel := self._channels.pop(name, None):
            self._arrivals[name] = arrivals = queue.SimpleQueue[Any]()
            in_background(self._carry_out, name, channel, peer, greeting)
            in_background(self._carry_in, channel, arrivals, node_end)

    def _as_published(self, descriptor: int) -> tuple[str, Any]:
        identity, data = os.fstat(descriptor).st_ino, shared.take(descriptor)

        def publish() -> tuple[str, Any, Any]:
            self._traffic["published_bytes"] += len(data)
            # The mapping is kept, so that no other file can get this one's number meanwhile.
            return uuid.uuid4().hex, self._publish(data), data

        return self._published.get(identity, publish)[:2]

    def _carry_out(self, name: str, channel: Channel, peer: Any, greeting: Sequence[Any]) -> None:
        compressor = zstandard.ZstdCompressor(level=1)
        # A peer that is gone is the supervisor's to find, which then ends the connection.
        with contextlib.suppress(ConnectionError):
            if greeting:
                self._call(peer, *greeting)
            while True:
                raw, descriptors = channel.receive_frame()
                trees = [self._as_published(descriptor) for descriptor in descriptors]
                packed = compressor.compress(raw)
                self._traffic.update(raw_bytes=len(raw), sent_bytes=len(packed))
                self._call(peer, "deliver", name, packed, trees)

    def _as_shared(self, key: str, published: Any) -> shared.Shared:
        return self._fetched.get(key, lambda: shared.Shared([self._fetch(published)]))

    def _carry_in(self, channel: Channel, arrivals: "queue.SimpleQueue[Any]", end: Any) -> None:
        decompressor = zstandard.ZstdDecompressor()
        with contextlib.closing(channel), contextlib.suppress(ChannelClosedError, ConnectionError):
            if end:
                while not self._node:
                    threading.Event().wait(interrupts.POLL_SECONDS)
                with end:
                    self._node.send(end)
            for body, trees in iter(arrivals.get, None):
                attached = [self._as_shared(*tree) for tree in trees]
                channel.send_encoded([decompressor.decompress(body)], attached)
