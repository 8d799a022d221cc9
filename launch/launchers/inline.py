"""Runs a whole program on the calling thread, where breakpoints work."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from acmelite import errors
from acmelite.launch import context
from acmelite.launch.program import Program, Service, takes_no_calls
from acmelite.launch.supervision import watchdog
from acmelite.launch.supervision.stalls import Supervision
from acmelite.system import interrupts
from acmelite.trees import Tree


class _Call:
    """Runs, after those before it in its lane, when somebody first wants its result."""

    def __init__(self, work: Callable[[], Tree], lane: "collections.deque[_Call]") -> None:
        self._work = work
        self._lane = lane
        self._is_done = False
        self._result: Tree = None
        lane.append(self)

    def done(self) -> bool:
        return self._is_done

    def result(self) -> Tree:
        while not self._is_done:
            self._lane[0]._run()
            self._lane.popleft()
        return self._result

    def _run(self) -> None:
        self._result = self._work()
        self._is_done = True


class _Client:
    def __init__(self, inline: "_Inline", label: str, service: Any) -> None:
        self.service = service
        self._inline = inline
        self._label = label
        self._lanes: dict[int, collections.deque[_Call]] = {}

    def _invoke(self, method: str, arguments: Sequence[Tree]) -> Tree:
        with self._inline.acting_as(self._label):
            return getattr(self.service, method)(*arguments)

    def call(
        self, method: str, *arguments: Tree, lane: int | None = context.MAIN_LANE
    ) -> context.Call:
        work = functools.partial(self._invoke, method, arguments)
        if lane is not None:
            return _Call(work, self._lanes.setdefault(lane, collections.deque()))
        call = _Call(work, collections.deque())  # Any thread may make such a call.
        call.result()
        return call


class _Inline(context.Context):
    def __init__(self, program: Program, supervision: Supervision) -> None:
        self._program = program
        self._supervision = supervision
        self.clients: dict[str, _Client] = {}
        self.label = "the launcher"  # Of the node whose code is running on the program's thread.
        self._thread = threading.current_thread()

    @contextlib.contextmanager
    def acting_as(self, label: str) -> Iterator[None]:
        """Blames an error or a stall inside the block on the node `label`."""
        is_programs_thread = threading.current_thread() is self._thread
        outer = self.label
        if is_programs_thread:
            self.label = label
        try:
            yield
        except errors.AcmeliteError:
            raise
        except Exception as error:
            interrupts.check()
            raise errors.blame(label, error) from error
        finally:
            if is_programs_thread:
                self.label = outer

    def connect(self, label: str) -> context.Client:
        if label not in self.clients:
            node = self._program.nodes[label]
            if not isinstance(node, Service):
                raise takes_no_calls(label)
            with self.acting_as(label):
                self.clients[label] = _Client(self, label, node.constructor(*node.arguments))
        return self.clients[label]

    def report(self, message: Tree) -> None:
        self._supervision.on_report(message)

    def share(self, tree: Tree) -> Tree:
        return tree

    def first_done(self, calls: Sequence[context.Call]) -> int:
        index = next((i for i, call in enumerate(calls) if call.done()), 0)
        calls[index].result()
        return index


def run_inline(program: Program, supervision: Supervision | None = None) -> dict[str, Tree]:
    """Runs the workers one after another, and returns their results by label."""
    supervision = supervision or Supervision()
    inline = _Inline(program, supervision)
    results = {}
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
