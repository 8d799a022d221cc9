"""Stands in for the supervisor on one host of a cluster. A framework such as Ray starts it.

    supervisor <-- the framework's calls --> relay <-- sockets --> the host's nodes

It starts the host's nodes, which are the same processes as under the local launcher. It gathers
their heartbeats and reports into one answer for the supervisor, and fetches their shared trees.
Calls between nodes do not pass through it: it only hands them their sockets.
"""

import concurrent.futures
import queue
import socket
import threading
from collections.abc import Mapping
from typing import NamedTuple

from acmelite import errors
from acmelite.launch.processes import connections, messages, ports
from acmelite.launch.processes.process import Inbox, NodeProcess, PackedNode
from acmelite.launch.processes.tree_cache import TreeCache
from acmelite.launch.program import Resources
from acmelite.system import interrupts
from acmelite.system.threads import in_background
from acmelite.wire import codec

_NAME_BYTES = len(connections.new_name())
_GREETING_SECONDS = 30.0


class Started(NamedTuple):
    pid: int
    relay: messages.Endpoint  # Where nodes of other hosts dial it.


class Ended(NamedTuple):
    """The node's process is gone, and this is the sentence that says how."""

    how: str


Event = messages.FromNode | Started | Ended

News = dict[str, list[Event]]
"""What has happened since the supervisor's last poll, by the name of each process."""


class Relay:
    """The launching process calls its public methods, with plain data and processes' names."""

    def __init__(self, address: str, token: str) -> None:
        """Other hosts reach this one at `address`. `token` is the program's."""
        self._nodes: dict[str, NodeProcess] = {}
        self._news: News = {}
        self._lock = threading.Lock()  # For the news.
        self._trees = TreeCache(address, token)
        self._port = ports.Port(address, self._hand_to_service)
        self._network = messages.Network(token, self._trees.endpoint)

    def close(self) -> None:
        for name in list(self._nodes):
            self.kill(name)
        self._port.close()
        self._trees.close()

    # Between the nodes and the supervisor.

    def start(
        self, name: str, label: str, code: bytes, accelerator: bool, variables: Mapping[str, str]
    ) -> None:
        """Returns once later calls find the process."""
        node = PackedNode(label, code, Resources(accelerator, variables=variables))
        has_started = concurrent.futures.Future[None]()
        in_background(self._run_node, name, node, has_started)
        has_started.result()

    def _run_node(
        self, name: str, packed: PackedNode, has_started: concurrent.futures.Future[None]
    ) -> None:
        inbox: Inbox = queue.SimpleQueue()
        try:
            node = NodeProcess(packed, inbox, self._network)
            self._nodes[name] = node
        except Exception as error:
            self._note(name, Ended(f"{packed.label} could not be started: {error}."))
            return
        finally:
            has_started.set_result(None)
        self._note(name, Started(node.pid, self._port.endpoint))
        try:
            self._attend_until_hung_up(name, node, inbox)
        finally:
            del self._nodes[name]
            node.close()
            self._note(name, Ended(node.how_it_ended()))

    def _attend_until_hung_up(self, name: str, node: NodeProcess, inbox: Inbox) -> None:
        published_keys = set()
        while True:
            node.tend()
            try:
                message = inbox.get(timeout=interrupts.POLL_SECONDS).message
            except queue.Empty:
                continue
            match message:
                case messages.Publish(key, tree):
                    published_keys.add(key)
                    self._trees.publish(key, tree)
                case messages.Withdraw(key):
                    published_keys.discard(key)
                    self._trees.withdraw(key)
                case messages.Fetch():
                    in_background(self._fetch, node, message)
                case messages.HungUp():
                    break
                case _:
                    self._note(name, message)
        for key in published_keys:
            self._trees.withdraw(key)

    def _fetch(self, node: NodeProcess, fetch: messages.Fetch) -> None:
        try:
            tree = self._trees.fetch(fetch.key, fetch.origin)
        except Exception as error:
            packed = errors.pack(errors.blame(f"The relay of {node.label}", error))
            node.send(messages.Fetched(fetch.number, error=packed))
        else:
            node.send(messages.Fetched(fetch.number, tree, is_gone=tree is None))

    def _note(self, name: str, event: Event) -> None:
        with self._lock:
            events = self._news.setdefault(name, [])
            if isinstance(event, messages.Heartbeat):  # Only the latest matters.
                events[:] = [each for each in events if not isinstance(each, messages.Heartbeat)]
            events.append(event)

    def poll(self) -> bytes:
        """The encoded `News`."""
        with self._lock:
            news, self._news = self._news, {}
        return b"".join(codec.encode(news))

    def ask_to_stop(self, name: str) -> None:
        if node := self._nodes.get(name):
            node.ask_to_stop()

    def kill(self, name: str) -> None:
        if node := self._nodes.get(name):
            node.kill()

    # Between two nodes.

    def link(self, caller: str, connection: str, service: str, host: str, port: int) -> None:
        """Leads a connection of a node here to a service behind the relay at `host` and `port`."""
        relay = messages.Endpoint(host, port)
        if node := self._nodes.get(caller):
            if relay == self._port.endpoint:
                in_background(node.link, connection, self._nodes.get(service))
            else:
                in_background(node.send, messages.Dial(connection, relay, service))

    def cut(self, name: str, connection: str) -> None:
        if node := self._nodes.get(name):
            in_background(node.send, messages.Cut(connection))  # A paused node reads nothing.

    def _hand_to_service(self, caller: socket.socket) -> None:
        """The service itself then checks that the caller has the program's token."""
        caller.settimeout(_GREETING_SECONDS)
        greeting = b""
        while len(greeting) < 2 * _NAME_BYTES:
            received = caller.recv(2 * _NAME_BYTES - len(greeting))
            if not received:
                return
            greeting += received
        names = greeting.decode("ascii", errors="replace")
        if service := self._nodes.get(names[:_NAME_BYTES]):
            service.send(messages.Accept(names[_NAME_BYTES:], caller, is_remote=True))
