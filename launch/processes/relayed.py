"""The supervisor's view of a node behind a `Relay`."""

import abc
import threading
from typing import Any

from acmelite.launch.processes.process import Inbox, Process
from acmelite.launch.processes.rpc import in_background
from acmelite.wire import codec

_POLL_SECONDS = 0.05
_SERVICE_POLL_SECONDS = 0.25  # Mostly heartbeats come from these, and there may be thousands.


class RelayedProcess(Process):
    """`address` is what relays call its relay by. A subclass starts the node, then `watch`es it."""

    address: Any

    def __init__(self, label: str, inbox: Inbox, is_worker: bool) -> None:
        super().__init__(label)
        self.traffic: dict[str, int] = {}  # Bytes that have left the node.
        self._inbox, self._closed = inbox, threading.Event()
        self._period = _POLL_SECONDS if is_worker else _SERVICE_POLL_SECONDS
        self._links: list[tuple[RelayedProcess, str]] = []
        self._ending = f"{label} was lost."

    @abc.abstractmethod
    def _tell(self, method: str, *arguments: Any) -> None:
        """Calls the relay without waiting, and without an error if it is gone."""

    @abc.abstractmethod
    def _poll(self) -> bytes:
        """Raises ConnectionError, with the sentence that says so, if the relay is gone."""

    @abc.abstractmethod
    def _host(self) -> str: ...

    def watch(self) -> None:
        in_background(self._watch)

    def _watch(self) -> None:
        try:
            while not self._closed.wait(self._period):
                said, self.traffic = codec.decode(self._poll())
                for kind, *content in said:
                    if kind == "ended":
                        raise ConnectionError(content[0])
                    if kind == "started":
                        self.pid, self.starting = content[0], Process.starting
                        kind, content = "placed", [self._host()]
                    self._inbox.put((self, (kind, *content)))
        except Exception as error:
            self._ending = str(error)
            self._inbox.put((self, ("hung up",)))

    def link(self, connection: str, service: "RelayedProcess | None") -> None:
        if service is None:
            return self._tell("unlink", connection)
        self._links.append((service, connection))
        service._links.append((self, connection))
        self._tell("link", connection, service.address)

    def ask_to_stop(self) -> None:
        self._period = _POLL_SECONDS
        self._tell("ask_to_stop")

    def kill(self) -> None:
        self._tell("kill")

    def close(self) -> None:
        self._closed.set()
        self.kill()
        for other, connection in self._links:
            if not other._closed.is_set():
                other._tell("unlink", connection)

    def how_it_ended(self) -> str:
        return self._ending
