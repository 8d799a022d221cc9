"""What code on a node can do, whichever launcher runs it."""

import abc
import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from acmelite.errors import RunError

ADDRESS_VARIABLE = "ACMELITE_NODE_ADDRESS"


class NodeLostError(RunError):
    """The service's process ended. If it is restartable, connect again to reach its successor."""


class Call(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Any:
        """Waits, interruptibly, and returns the method's result or raises its error."""


class Client(Protocol):
    def call(self, method: str, *arguments: Any, lane: int | None = 0) -> Call:
        """Starts a method of the service. Arguments and results are trees of plain data.

        Calls in one lane run in order, and lanes run on separate threads. With `lane=None` the
        method runs as soon as it arrives, before any later call; it must be quick.
        """


class Context(abc.ABC):
    @abc.abstractmethod
    def connect(self, label: str) -> Client: ...

    @abc.abstractmethod
    def report(self, message: Any) -> None: ...

    @abc.abstractmethod
    def share(self, tree: Any) -> Any: ...

    @abc.abstractmethod
    def first_done(self, calls: Sequence[Call]) -> int:
        """Waits until one of the calls has finished, and returns the lowest such index."""


_stack: list[Context] = []


def current() -> Context:
    if not _stack:
        raise RunError("This works only on a node of a running program. Start one with a launcher.")
    return _stack[-1]


@contextlib.contextmanager
def entered(context: Context) -> Iterator[None]:
    _stack.append(context)
    try:
        yield
    finally:
        _stack.remove(context)


def report(message: Any) -> None:
    """Hands plain data to the launcher's `on_report`."""
    current().report(message)


def address() -> str:
    """Where the program's other nodes can reach this host."""
    return os.environ.get(ADDRESS_VARIABLE, "127.0.0.1")


def share(tree: Any) -> Any:
    """Prepares a large argument once for many calls. The services receive `tree` itself."""
    return current().share(tree)
