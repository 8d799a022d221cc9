"""The supervisor's view of a node behind a `Relay`."""

import abc
import threading
from typing import NamedTuple

from acmelite.launch.processes import messages, relay
from acmelite.launch.processes.process import Envelope, Inbox, Process
from acmelite.system.threads import in_background
from acmelite.wire import codec

_POLL_SECONDS = 0.05
_SERVICE_POLL_SECONDS = 0.25  # Mostly heartbeats come from these, and there may be thousands.


class _Link(NamedTuple):
    peer: "RelayedProcess"
    name: str  # Of the connection, in both relays.


class RelayedProcess(Process):
    """A subclass has the relay start the node, and then calls `watch`."""

    def __init__(self, label: str, address: object, inbox: Inbox, is_worker: bool) -> None:
        """`address` is what other relays call this node's relay by."""
        super().__init__(label)
        self.address = address
        self.traffic: dict[str, int] = {}  # Counts of the bytes that have left the node.
        self._inbox = inbox
        self._closed = threading.Event()
        self._poll_seconds = _POLL_SECONDS if is_worker else _SERVICE_POLL_SECONDS
        self._links: list[_Link] = []
        self._ending = f"{label} was lost."

    @abc.abstractmethod
    def _tell(self, method: str, *arguments: object) -> None:
        """Calls the relay without waiting, and without an error if it is gone."""

    @abc.abstractmethod
    def _poll(self) -> bytes:
        """Raises ConnectionError, with the sentence that says so, if the relay is gone."""

    @abc.abstractmethod
    def _host(self) -> str: ...

    def watch(self) -> None:
        in_background(self._poll_until_ended)

    def _poll_until_ended(self) -> None:
        try:
            while not self._closed.wait(self._poll_seconds):
                news: relay.News = codec.decode(self._poll())
                self.traffic = news.traffic
                for event in news.events:
                    self._pass_on(event)
        except Exception as error:
            self._ending = str(error)
            self._inbox.put(Envelope(self, messages.HungUp()))

    def _pass_on(self, event: messages.FromNode | relay.Started | relay.Ended) -> None:
        if isinstance(event, relay.Ended):
            raise ConnectionError(event.how)
        if isinstance(event, relay.Started):
            self.pid = event.pid
            self.starting = Process.starting  # It no longer waits for a host.
            event = messages.Placed(self._host())
        self._inbox.put(Envelope(self, event))

    def link(self, connection: messages.Connection, service: Process | None) -> None:
        if service is None:
            self._tell("unlink", connection)
            return
        assert isinstance(connection, str) and isinstance(service, RelayedProcess)
        self._links.append(_Link(service, connection))
        service._links.append(_Link(self, connection))
        self._tell("link", connection, service.address)

    def ask_to_stop(self) -> None:
        self._poll_seconds = _POLL_SECONDS
        self._tell("ask_to_stop")

    def kill(self) -> None:
        self._tell("kill")

    def close(self) -> None:
        self._closed.set()
        self.kill()
        for link in self._links:
            if not link.peer._closed.is_set():
                link.peer._tell("unlink", link.name)

    def how_it_ended(self) -> str:
        return self._ending
