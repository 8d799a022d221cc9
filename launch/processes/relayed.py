"""The supervisor's view of a host's `Relay`, and of the nodes behind it."""

import abc
import signal
import threading
from collections.abc import Mapping
from typing import NamedTuple

from acmelite.launch.processes import connections, messages, relay
from acmelite.launch.processes.process import Envelope, Inbox, PackedNode, Process
from acmelite.system.threads import in_background
from acmelite.wire import codec

_POLL_SECONDS = 0.05
_SERVICE_POLL_SECONDS = 0.25  # Mostly heartbeats come from a host that has only services.


class RelayLostError(ConnectionError):
    """Its text follows a node's label, as in "was lost with its host"."""


class RemoteRelay(abc.ABC):
    """One thread polls it for all of its nodes. A subclass makes the framework's calls."""

    def __init__(self, place: str) -> None:
        """`place` names the host for the user."""
        self.place = place
        self.is_lost = False
        self._loss = ""
        self._processes: dict[str, RelayedProcess] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        in_background(self._poll_until_closed)

    @abc.abstractmethod
    def tell(self, method: str, *arguments: object) -> None:
        """Calls the relay without waiting, and without an error if it is gone."""

    @abc.abstractmethod
    def _poll(self) -> bytes:
        """Raises RelayLostError if the relay is gone."""

    def close(self) -> None:
        self._closed.set()

    def add(self, process: "RelayedProcess") -> None:
        with self._lock:
            self._processes[process.name] = process
            if self.is_lost:
                process.end(f"{process.label} {self._loss}")

    def remove(self, process: "RelayedProcess") -> None:
        with self._lock:
            self._processes.pop(process.name, None)

    def _poll_seconds(self) -> float:
        with self._lock:
            is_urgent = any(process.is_awaited() for process in self._processes.values())
        return _POLL_SECONDS if is_urgent else _SERVICE_POLL_SECONDS

    def _poll_until_closed(self) -> None:
        try:
            while not self._closed.wait(self._poll_seconds()):
                news: relay.News = codec.decode(self._poll())
                for name, events in news.items():
                    if process := self._processes.get(name):
                        for event in events:
                            process.take(event)
        except Exception as error:
            is_expected = isinstance(error, RelayLostError)
            with self._lock:
                self._loss = str(error) if is_expected else f"was lost with its relay: {error!r}"
                self.is_lost = True
                for process in self._processes.values():
                    process.end(f"{process.label} {self._loss}")


class _Link(NamedTuple):
    peer: "RelayedProcess"
    connection: str


class RelayedProcess(Process):
    """A node that starts once `start_on` gives it a relay."""

    def __init__(self, node: PackedNode, inbox: Inbox, is_worker: bool) -> None:
        super().__init__(node.label)
        self.name = connections.new_name()
        self.traffic: dict[str, int] = {}  # Counts of the bytes that it has sent to other hosts.
        self.is_closed = False
        self._node = node
        self._inbox = inbox
        self._is_worker = is_worker
        self._is_stopping = False
        self._relay: RemoteRelay | None = None
        self._endpoint: messages.Endpoint | None = None  # Of its relay, once it has started.
        self._waiting_links: list[_Link] = []  # To services that have not started.
        self._links: list[_Link] = []
        self._ending = f"{node.label} was lost."

    def start_on(self, host: RemoteRelay, variables: Mapping[str, str]) -> None:
        """The node's own variables outrank `variables`."""
        if self._is_stopping:
            return
        self._relay = host
        host.add(self)
        label, code, resources = self._node
        all_variables = {**variables, **resources.variables}
        self._tell("start", label, code, resources.accelerator, all_variables)

    def is_awaited(self) -> bool:
        """Whether what it says next should reach the supervisor soon."""
        return self._is_worker or self._is_stopping or self._endpoint is None

    def take(self, event: relay.Event) -> None:
        """The thread that polls its relay calls this."""
        assert self._relay is not None
        if isinstance(event, relay.Ended):
            self.end(event.how)
        elif isinstance(event, relay.Started):
            self.pid = event.pid
            self._endpoint = event.relay
            self.starting = Process.starting  # It no longer waits for a host.
            self._inbox.put(Envelope(self, messages.Placed(self._relay.place)))
        else:
            if isinstance(event, messages.Heartbeat):
                self.traffic = event.traffic
            self._inbox.put(Envelope(self, event))

    def end(self, how: str) -> None:
        self._ending = how
        self._inbox.put(Envelope(self, messages.HungUp()))

    def _tell(self, method: str, *arguments: object) -> None:
        if self._relay is not None:
            self._relay.tell(method, self.name, *arguments)

    def link(self, connection: str, service: Process | None) -> None:
        if service is None:
            self._tell("cut", connection)
            return
        assert isinstance(service, RelayedProcess)
        self._links.append(_Link(service, connection))
        service._links.append(_Link(self, connection))
        self._waiting_links.append(_Link(service, connection))

    def tend(self) -> None:
        links, self._waiting_links = self._waiting_links, []
        for link in links:
            service = link.peer
            if service.is_closed:
                continue  # That has cut the link.
            if service._endpoint is None:
                self._waiting_links.append(link)
            else:
                self._tell("link", link.connection, service.name, *service._endpoint)

    def ask_to_stop(self) -> None:
        self._is_stopping = True
        self._tell("ask_to_stop")
        if self._relay is None:  # It has no process yet, and now gets none.
            self._inbox.put(Envelope(self, messages.Stopped(signal.SIGTERM)))
            self.end(f"{self.label} never started.")

    def kill(self) -> None:
        self._tell("kill")

    def close(self) -> None:
        self.is_closed = True
        self.kill()
        if self._relay is not None:
            self._relay.remove(self)
        for peer, connection in self._links:
            if not peer.is_closed:
                peer._tell("cut", connection)

    def how_it_ended(self) -> str:
        return self._ending
