"""What code on a node can do, whichever launcher runs it."""

import abc
import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Protocol

from acmelite.errors import RunError
from acmelite.trees import Tree

ADDRESS_VARIABLE = "ACMELITE_NODE_ADDRESS"
MAIN_LANE = 0  # The calls that a service answers on its main thread.


class NodeLostError(RunError):
    """The service's process ended. If it is restartable, connect again to reach its successor."""


class Call(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Tree:
        """Waits, interruptibly, and returns the method's result or raises its error."""


class Client(Protocol):
    def call(self, method: str, *arguments: Tree, lane: int | None = MAIN_LANE) -> Call:
        """Starts a method of the service. Arguments and results are trees of plain data.

        A lane is one of the service's threads, with a queue of its own: calls in one lane run in
        order, and different lanes run at the same time. With `lane=None` the method runs as soon
        as it arrives, before any later call, so it must be quick.
        """


class Context(abc.ABC):
    """A launcher's side of `Handle.connect`, `report` and `share`."""

    @abc.abstractmethod
    def connect(self, label: str) -> Client: ...

    @abc.abstractmethod
    def report(self, message: Tree) -> None: ...

    @abc.abstractmethod
    def share(self, tree: Tree) -> Tree: ...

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


def report(message: Tree) -> None:
    """Hands plain data to the launcher's `on_report`.

    A named tuple arrives in its own class, if the launching process has imported that class.
    """
    current().report(message)


def address() -> str:
    """Where the program's other nodes can reach this host."""
    return os.environ.get(ADDRESS_VARIABLE, "127.0.0.1")


def share(tree: Tree) -> Tree:
    """Prepares a large argument once for many calls. The services receive `tree` itself."""
    return current().share(tree)
