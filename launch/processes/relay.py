"""A node's end of another framework, such as Ray: it starts the node and carries its messages.

    node <-- socket --> its relay <-- the framework's calls --> another relay <-- socket --> node

The node is the same process as under the local launcher, with the same signals and threads. Its
messages to other nodes pass through undecoded: their bodies are compressed, and each shared tree
is published once for all the calls that use it. The supervisor polls for its other messages.
"""

import abc
import collections
import contextlib
import os
import queue
import socket
import threading
import time
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import zstandard

from acmelite.launch.processes import messages
from acmelite.launch.processes.process import Inbox, NodeProcess, PackedNode
from acmelite.system import interrupts
from acmelite.system.threads import in_background
from acmelite.wire import codec, shared
from acmelite.wire.channel import Channel, ChannelClosedError

_TREES_KEPT = 4

Address = TypeVar("Address")  # What the framework calls a relay by.
Published = TypeVar("Published")  # What stands for bytes that other relays can fetch.
Value = TypeVar("Value")


class Started(NamedTuple):
    pid: int


class Ended(NamedTuple):
    """The node's process is gone, and this is the sentence that says how."""

    how: str


class News(NamedTuple):
    """A relay's answer to the supervisor's poll."""

    events: list[messages.FromNode | Started | Ended]
    traffic: dict[str, int]  # Counts of the bytes that have left the node.


class PublishedTree(NamedTuple):
    """A shared tree, as it travels between relays."""

    key: str  # The same in every message that uses this tree.
    reference: Any  # Whatever the framework's `_publish` returned.


class _Publication(NamedTuple):
    tree: PublishedTree
    mapping: memoryview  # It is kept, so that no other file can get this one's inode meanwhile.


class _Delivery(NamedTuple):
    """A message from another node, on its way to this one."""

    compressed_body: bytes
    trees: Sequence[PublishedTree]


_Deliveries = queue.SimpleQueue[_Delivery | None]  # None ends the connection.


class _Recent(Generic[Value]):
    """A cache of the values whose keys were used last."""

    def __init__(self) -> None:
        self._values: collections.OrderedDict[Hashable, Value] = collections.OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            self._values.move_to_end(key)
            if len(self._values) > _TREES_KEPT:
                self._values.popitem(last=False)
            return self._values[key]


class Relay(abc.ABC, Generic[Address, Published]):
    """Its public methods are called from other processes, and return at once.

    A connection between two nodes has a random name, by which both of their relays know it.
    """

    def __init__(self) -> None:
        self._node: NodeProcess | None = None
        self._events: queue.SimpleQueue[messages.FromNode | Started | Ended] = queue.SimpleQueue()
        self._unlinked: dict[str, Channel] = {}  # Connections that do not lead anywhere yet.
        self._deliveries: dict[str, _Deliveries] = {}
        self._published: _Recent[_Publication] = _Recent()
        self._fetched: _Recent[shared.Shared] = _Recent()
        self._traffic: collections.Counter[str] = collections.Counter()

    @abc.abstractmethod
    def _call(self, peer: Address, method: str, *arguments: object) -> None:
        """Calls a public method of another relay. One thread's calls arrive in order."""

    @abc.abstractmethod
    def _own_address(self) -> Address: ...

    @abc.abstractmethod
    def _publish(self, data: memoryview) -> Published: ...

    @abc.abstractmethod
    def _fetch(self, published: Published) -> codec.Buffer: ...

    # Between the node and the supervisor.

    def _launch(self, node: PackedNode, variables: Mapping[str, str]) -> None:
        in_background(self._run_node, node, variables)

    def _run_node(self, packed: PackedNode, variables: Mapping[str, str]) -> None:
        """Starts the node, and keeps what it says for the supervisor until it ends."""
        inbox: Inbox = queue.SimpleQueue()
        node = NodeProcess(packed, inbox, variables)
        self._node = node
        self._events.put(Started(node.pid))
        while True:
            node.tend()
            try:
                message = inbox.get(timeout=interrupts.POLL_SECONDS).message
            except queue.Empty:
                continue
            if isinstance(message, messages.HungUp):
                node.kill()
                self._events.put(Ended(node.how_it_ended()))
                return
            if isinstance(message, messages.Connect):
                message = message._replace(connection=self._name(message.connection))
            self._events.put(message)

    def _name(self, connection: messages.Connection) -> str:
        """A socket cannot leave this host, so the relay keeps it, and passes on a name for it."""
        assert isinstance(connection, socket.socket)
        name = uuid.uuid4().hex
        self._unlinked[name] = Channel(connection)
        return name

    def poll(self) -> bytes:
        """The encoded `News` since the last call."""
        events = [self._events.get() for _ in range(self._events.qsize())]
        return b"".join(codec.encode(News(events, dict(self._traffic))))

    def ask_to_stop(self) -> None:
        if self._node:
            self._node.ask_to_stop()

    def kill(self) -> None:
        if self._node:
            self._node.kill()

    # Between the node and other nodes.

    def link(self, name: str, peer: Address) -> None:
        """Leads a connection that this node has opened to the node of another relay."""
        channel = self._unlinked.pop(name, None)
        if channel is None:  # It has been ended already.
            return
        deliveries: _Deliveries = queue.SimpleQueue()
        self._deliveries[name] = deliveries
        in_background(self._carry_out, name, channel, peer, is_caller=True)
        in_background(self._carry_in, channel, deliveries)

    def accept(self, name: str, peer: Address) -> None:
        """Gives this node a connection that the node of another relay has opened."""
        relay_end, node_end = socket.socketpair()
        channel = Channel(relay_end)
        deliveries: _Deliveries = queue.SimpleQueue()
        self._deliveries[name] = deliveries
        in_background(self._carry_out, name, channel, peer, is_caller=False)
        in_background(self._carry_in, channel, deliveries, node_end)

    def unlink(self, name: str) -> None:
        """Ends a connection, after the messages that have arrived on it."""
        if name in self._deliveries:
            self._deliveries.pop(name).put(None)
        elif name in self._unlinked:
            self._unlinked.pop(name).close()

    def deliver(self, name: str, compressed_body: bytes, trees: Sequence[PublishedTree]) -> None:
        """Takes a message for this node from another relay."""
        if deliveries := self._deliveries.get(name):
            deliveries.put(_Delivery(compressed_body, trees))

    def _carry_out(self, name: str, channel: Channel, peer: Address, is_caller: bool) -> None:
        """Passes what the node sends on one connection to the other node's relay."""
        compressor = zstandard.ZstdCompressor(level=1)
        # If the peer is gone, the supervisor finds that out, and ends the connection.
        with contextlib.suppress(ConnectionError):
            if is_caller:  # From this thread, so that it arrives before the first message.
                self._call(peer, "accept", name, self._own_address())
            while True:
                body, descriptors = channel.receive_encoded()
                trees = [self._publish_once(descriptor) for descriptor in descriptors]
                compressed_body = compressor.compress(body)
                self._traffic.update(raw_bytes=len(body), sent_bytes=len(compressed_body))
                self._call(peer, "deliver", name, compressed_body, trees)

    def _carry_in(
        self, channel: Channel, deliveries: _Deliveries, node_end: socket.socket | None = None
    ) -> None:
        """Passes what arrives on one connection to the node. It gets `node_end` first, if given."""
        decompressor = zstandard.ZstdDecompressor()
        with contextlib.closing(channel), contextlib.suppress(ChannelClosedError, ConnectionError):
            if node_end is not None:
                self._hand_over(node_end)
            for delivery in iter(deliveries.get, None):
                attachments = [self._fetch_once(tree) for tree in delivery.trees]
                body = decompressor.decompress(delivery.compressed_body)
                channel.send_encoded([body], attachments)

    def _hand_over(self, node_end: socket.socket) -> None:
        while self._node is None:  # A caller may connect before this node has been started.
            time.sleep(interrupts.POLL_SECONDS)
        with node_end:
            self._node.send(messages.Accept(node_end))

    def _publish_once(self, descriptor: int) -> PublishedTree:
        inode = os.fstat(descriptor).st_ino
        mapping = shared.take(descriptor)

        def publish() -> _Publication:
            self._traffic["published_bytes"] += len(mapping)
            return _Publication(PublishedTree(uuid.uuid4().hex, self._publish(mapping)), mapping)

        return self._published.get(inode, publish).tree

    def _fetch_once(self, tree: PublishedTree) -> shared.Shared:
        return self._fetched.get(tree.key, lambda: shared.Shared([self._fetch(tree.reference)]))
