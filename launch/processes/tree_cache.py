"""Spreads shared trees, such as parameters, from host to host.

Each host fetches a tree once, for all of its nodes. It first asks the host that shared the tree.
That one serves the first two that ask, and sends each later one to an earlier one, two apiece. So
no host sends more than two copies, however many hosts there are.
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import socket
import threading
import time
from typing import NamedTuple

from acmelite.launch.processes import ports
from acmelite.launch.processes.messages import Endpoint
from acmelite.trees import Tree
from acmelite.wire import tls
from acmelite.wire.exchange import OnWait
from acmelite.wire.shared import Shared

_COPIES_PER_HOST = 2
_TREES_KEPT = 4
_HANDSHAKE_SECONDS = 30.0
_LARGEST_QUESTION_BYTES = 4096
_PUBLICATION_SECONDS = 10.0  # A message can reach another host before its tree reaches this relay.
_NEIGHBOUR_SECONDS = 5.0  # After waiting this long for a host that it was sent to, one goes back.


class _Question(NamedTuple):
    key: str
    is_for_origin: bool
    asker: Endpoint | None = None  # With this, the origin may answer `_Elsewhere`.


class _Here(NamedTuple):
    tree: Tree


class _Elsewhere(NamedTuple):
    host: Endpoint


_Answer = _Here | _Elsewhere | None  # None if the host does not have the tree.


@dataclasses.dataclass
class _Publication:
    tree: Tree
    askers: list[Endpoint] = dataclasses.field(default_factory=list)


class _Copy(NamedTuple):
    tree: Tree  # For other hosts.
    shared: Shared  # For this host's nodes.


class TreeCache:
    """One host's part. Any thread may call."""

    def __init__(self, address: str, token: str) -> None:
        self.copies_sent = 0
        self._token = token
        self._changed = threading.Condition()
        self._published: dict[str, _Publication] = {}
        self._copies = collections.OrderedDict[str, concurrent.futures.Future[_Copy | None]]()
        self._idle_connections: dict[Endpoint, tls.TlsExchange] = {}
        self._port = ports.Port(address, self._serve)
        self.endpoint = self._port.endpoint

    def close(self) -> None:
        self._port.close()
        for exchange in list(self._idle_connections.values()):
            exchange.close()

    def publish(self, key: str, tree: Tree) -> None:
        with self._changed:
            self._published[key] = _Publication(tree)
            self._changed.notify_all()

    def withdraw(self, key: str) -> None:
        with self._changed:
            self._published.pop(key, None)

    # Fetching.

    def fetch(self, key: str, origin: Endpoint) -> Shared | None:
        """None if the tree has been withdrawn."""
        with self._changed:
            is_first = key not in self._copies
            future = self._copies.setdefault(key, concurrent.futures.Future())
            self._copies.move_to_end(key)
            if len(self._copies) > _TREES_KEPT:
                self._copies.popitem(last=False)
        if is_first:
            try:
                here = self._find(key, origin)
                future.set_result(None if here is None else _Copy(here.tree, Shared.of(here.tree)))
            except Exception as error:
                future.set_exception(error)
        copy = future.result()
        return None if copy is None else copy.shared

    def _find(self, key: str, origin: Endpoint) -> _Here | None:
        answer = self._ask_origin(origin, _Question(key, True, asker=self.endpoint))
        if isinstance(answer, _Elsewhere):
            answer = self._ask_neighbour(answer.host, _Question(key, is_for_origin=False))
            if answer is None:
                answer = self._ask_origin(origin, _Question(key, is_for_origin=True))
        assert not isinstance(answer, _Elsewhere)
        return answer

    def _ask_origin(self, origin: Endpoint, question: _Question) -> _Answer:
        return ports.keep_trying(lambda: self._ask(origin, question, _keep_waiting), origin)

    def _ask_neighbour(self, neighbour: Endpoint, question: _Question) -> _Answer:
        deadline = time.monotonic() + _NEIGHBOUR_SECONDS

        def give_up_when_late() -> None:
            if time.monotonic() > deadline:
                raise ConnectionAbortedError

        with contextlib.suppress(OSError):
            return self._ask(neighbour, question, give_up_when_late)
        return None

    def _ask(self, host: Endpoint, question: _Question, on_wait: OnWait) -> _Answer:
        exchange = self._idle_connections.pop(host, None)
        if exchange is None:
            exchange = tls.connect(host.host, host.port, self._token, on_wait)
        try:
            exchange.send(question, on_wait)
            answer: _Answer = exchange.receive(on_wait)
        except OSError:
            exchange.close()
            raise
        if self._idle_connections.setdefault(host, exchange) is not exchange:
            exchange.close()
        return answer

    # Serving.

    def _serve(self, plain: socket.socket) -> None:
        with tls.accepted(plain, self._token) as connection:
            exchange = tls.admit(connection, _LARGEST_QUESTION_BYTES, _HANDSHAKE_SECONDS)
            while True:
                question: _Question = exchange.receive(_keep_waiting)
                if question.is_for_origin:
                    answer = self._answer_as_origin(question)
                else:
                    answer = self._answer_as_neighbour(question)
                if isinstance(answer, _Here):
                    with self._changed:
                        self.copies_sent += 1
                exchange.send(answer, _keep_waiting)

    def _answer_as_origin(self, question: _Question) -> _Answer:
        with self._changed:
            self._changed.wait_for(lambda: question.key in self._published, _PUBLICATION_SECONDS)
            publication = self._published.get(question.key)
            if publication is None:
                return None
            askers = publication.askers
            if question.asker is None or question.asker in askers:
                return _Here(publication.tree)
            # The hosts form a binary heap, in the order in which they asked.
            parent = len(askers) // _COPIES_PER_HOST - 1
            askers.append(question.asker)
            return _Here(publication.tree) if parent < 0 else _Elsewhere(askers[parent])

    def _answer_as_neighbour(self, question: _Question) -> _Answer:
        """Waits, if the tree is still on its way to this host."""
        future = self._copies.get(question.key)
        copy = None if future is None or future.exception() else future.result()
        return None if copy is None else _Here(copy.tree)


def _keep_waiting() -> None:
    """The kernel gives up on a host that has gone."""
