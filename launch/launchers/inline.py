"""Runs a whole program on the calling thread, where breakpoints work."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from acmelite import errors
from acmelite.launch import context
from acmelite.launch.program import Program, Service
from acmelite.launch.supervision import watchdog
from acmelite.launch.supervision.stalls import Supervision
from acmelite.system import interrupts


class _Call:
    """Runs, after those before it in its lane, when somebody first wants its result."""

    def __init__(self, work: Callable[[], Any], lane: "collections.deque[_Call]") -> None:
        self._work, self._lane = work, lane
        self._outcome: list[Any] = []
        lane.append(self)

    def done(self) -> bool:
        return bool(self._outcome)

    def result(self) -> Any:
        while not self._outcome:
            earliest = self._lane[0]
            earliest._outcome.append(earliest._work())
            self._lane.popleft()
        return self._outcome[0]


class _Client:
    def __init__(self, inline: "_Inline", label: str, service: Any) -> None:
        self._inline, self._label, self.service = inline, label, service
        self._lanes: dict[int | None, collections.deque[_Call]] = collections.defaultdict(
            collections.deque
        )

    def _invoke(self, method: str, arguments: tuple[Any, ...]) -> Any:
        with self._inline.acting_as(self._label):
            return getattr(self.service, method)(*arguments)

    def call(self, method: str, *arguments: Any, lane: int | None = 0) -> context.Call:
        call = _Call(functools.partial(self._invoke, method, arguments), self._lanes[lane])
        if lane is None:
            call.result()
        return call


class _Inline(context.Context):
    def __init__(self, program: Program, supervision: Supervision) -> None:
        self._program, self._supervision = program, supervision
        self.clients: dict[str, _Client] = {}
        self.label = "the launcher"

    @contextlib.contextmanager
    def acting_as(self, label: str) -> Iterator[None]:
        outer, self.label = self.label, label
        try:
            yield
        except errors.AcmeliteError:
            raise
        except Exception as error:
            interrupts.check()
            raise errors.blame(label, error) from error
        finally:
            self.label = outer

    def connect(self, label: str) -> context.Client:
        if label not in self.clients:
            node = self._program.nodes[label]
            if not isinstance(node, Service):
                raise errors.ConfigError(f"{label} is a Worker. Only a Service takes calls.")
            with self.acting_as(label):
                self.clients[label] = _Client(self, label, node.constructor(*node.arguments))
        return self.clients[label]

    def report(self, message: Any) -> None:
        self._supervision.on_report(message)

    def share(self, tree: Any) -> Any:
        return tree

    def first_done(self, calls: Sequence[context.Call]) -> int:
        index = next((i for i, call in enumerate(calls) if call.done()), 0)
        calls[index].result()
        return index


def run_inline(program: Program, supervision: Supervision | None = None) -> dict[str, Any]:
    """Runs the workers one after another, and returns their results by label."""
    supervision = supervision or Supervision()
    inline, results = _Inline(program, supervision), {}
    supervision.on_processes(dict.fromkeys(program.nodes, os.getpid()))
    with watchdog.watching(lambda: inline.label, supervision), context.entered(inline):
        try:
            for label, worker in program.workers().items():
                with inline.acting_as(label):
                    results[label] = worker.function(*worker.arguments)
        finally:
            for client in inline.clients.values():
                # The program's own outcome matters more than a failure to tidy up.
                with contextlib.suppress(Exception):
                    client.service.close()
    return results
