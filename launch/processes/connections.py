"""A node's connections to other nodes. They are direct, whether on one host or between two."""

import collections
import concurrent.futures
import functools
import itertools
import os
import queue
import socket
import threading
import uuid
import weakref
from collections.abc import Callable
from typing import NamedTuple

from acmelite import errors
from acmelite.launch.processes import messages, ports
from acmelite.system.threads import in_background
from acmelite.trees import Tree
from acmelite.wire.channel import Channel, ChannelClosedError, MessageChannel
from acmelite.wire.pending_channel import PendingChannel
from acmelite.wire.shared import Shared

Tell = Callable[[messages.FromNode], None]

_CONNECT_SECONDS = 5.0
_TREES_KEPT = 4  # A caller keeps its arguments until it has an answer, but nobody keeps a result.


def new_name() -> str:
    """For a connection, a process or a shared tree. All have one length, and cannot be guessed."""
    return uuid.uuid4().hex


class _TreeName(NamedTuple):
    key: str
    host: str
    port: int


class _SharedTrees:
    """Has the host's relay carry the shared trees of messages between hosts."""

    def __init__(self, tell: Tell, own: messages.Endpoint, traffic: collections.Counter) -> None:
        self._tell = tell
        self._own = own
        self._traffic = traffic
        self._lock = threading.Lock()
        self._keys = weakref.WeakKeyDictionary[Shared, str]()
        self._latest = collections.deque[Shared](maxlen=_TREES_KEPT)
        # A finaliser may run on a thread that is in the middle of a message, so it sends none.
        self._unused_keys = queue.SimpleQueue[str]()
        self._numbers = itertools.count()
        self._fetches: dict[int, concurrent.futures.Future[messages.Fetched]] = {}

    def publish(self, tree: Shared) -> _TreeName:
        with self._lock:
            if tree not in self._keys:
                key = new_name()
                self._keys[tree] = key
                self._latest.append(tree)
                weakref.finalize(tree, self._unused_keys.put, key)
                self._traffic["published_bytes"] += os.fstat(tree.fileno()).st_size
                self._tell(messages.Publish(key, tree))
            while not self._unused_keys.empty():
                self._tell(messages.Withdraw(self._unused_keys.get()))
            return _TreeName(self._keys[tree], *self._own)

    def fetch(self, name: Tree) -> Tree:
        key, host, port = name
        number = next(self._numbers)
        future = concurrent.futures.Future[messages.Fetched]()
        self._fetches[number] = future
        self._tell(messages.Fetch(number, key, messages.Endpoint(host, port)))
        fetched = future.result()
        if fetched.error is not None:
            raise errors.unpack(*fetched.error)
        if fetched.is_gone:
            raise ChannelClosedError
        return fetched.tree

    def deliver(self, fetched: messages.Fetched) -> None:
        self._fetches.pop(fetched.number).set_result(fetched)


class Connections:
    """`callers` gets a channel for each node that connects to this one. No method waits."""

    def __init__(self, tell: Tell, network: messages.Network | None) -> None:
        self.callers = queue.SimpleQueue[PendingChannel]()
        self.traffic = collections.Counter[str]()
        self._tell = tell
        self._channels = weakref.WeakValueDictionary[str, PendingChannel]()
        if network is not None:
            self._token = network.token
            self._trees = _SharedTrees(tell, network.trees, self.traffic)

    def connect(self, label: str) -> PendingChannel:
        name = new_name()
        channel = PendingChannel()
        self._channels[name] = channel
        self._tell(messages.Connect(label, name))
        return channel

    def handle(self, message: messages.ToNode) -> None:
        match message:
            case messages.Linked(name, end) if channel := self._channels.get(name):
                in_background(channel.open, lambda: Channel(end))
            case messages.Dial(name) if channel := self._channels.get(name):
                in_background(channel.open, functools.partial(self._dial, message, channel))
            case messages.Accept(name):
                channel = PendingChannel()
                self._channels[name] = channel
                in_background(channel.open, lambda: self._accept(message))
                self.callers.put(channel)
            case messages.Cut(name) if channel := self._channels.get(name):
                channel.close()
            case messages.Fetched():
                self._trees.deliver(message)

    def _dial(self, dial: messages.Dial, channel: PendingChannel) -> MessageChannel:
        connection = ports.keep_trying(
            lambda: socket.create_connection(dial.relay, _CONNECT_SECONDS),
            dial.relay,
            is_wanted=lambda: not channel.is_closed,
        )
        # The relay reads these two names, hands the socket to the service, and lets go of it.
        connection.sendall(f"{dial.service}{dial.connection}".encode())
        return self._encrypted(connection, is_server=False)

    def _accept(self, accept: messages.Accept) -> MessageChannel:
        if accept.is_remote:
            return self._encrypted(accept.end, is_server=True)
        return Channel(accept.end)

    def _encrypted(self, connection: socket.socket, is_server: bool) -> MessageChannel:
        # Its imports are slow, and a program on one host needs none of them.
        from acmelite.wire.tls_channel import TlsChannel

        return TlsChannel(connection, self._token, is_server, self._trees, self.traffic)
