"""Starts the nodes of a program, connects them, watches them and ends them, wherever they run.

The launching process does no other work, so it answers a signal at once.
"""

import collections
import contextlib
import math
import queue
import signal
import time
from collections.abc import Callable
from typing import Any

import cloudpickle

from acmelite import errors
from acmelite.launch.processes.process import Inbox, Process
from acmelite.launch.program import Node, Program, Resources, Service
from acmelite.launch.supervision.stalls import StallMonitor, Supervision
from acmelite.system import interrupts
from acmelite.system.activity import Activity

_WORKER_GRACE_SECONDS = 3.5
_SERVICE_GRACE_SECONDS = 0.5
_SILENCE_SECONDS = 1.0
SAVING = "saving"
"""A worker whose activity starts with this word is given as long as it needs to stop."""


def _serialise(label: str, node: Node) -> bytes:
    try:
        return bytes(cloudpickle.dumps(node))
    except Exception as error:
        raise errors.ConfigError(
            f"{label} cannot be sent to another process: {error}. Create files, locks and "
            "connections inside the environment or the network, not around it."
        ) from error


Start = Callable[[str, bytes, Resources, Inbox], Process]
"""Starts a node, from its label and its pickled code."""


class Supervisor:
    """Without `restarts`, any node's death ends the program."""

    def __init__(
        self, program: Program, supervision: Supervision, start: Start, restarts: bool = True
    ) -> None:
        self._program, self._supervision = program, supervision
        self._start_process, self._may_restart = start, restarts
        self._payloads = {label: _serialise(label, node) for label, node in program.nodes.items()}
        self._inbox: Inbox = queue.SimpleQueue()
        self._live: dict[str, Process] = {}
        self._heard: dict[str, float] = {}
        self._restarts: collections.Counter[str] = collections.Counter()
        self._monitor = StallMonitor(supervision)
        self._results: dict[str, Any] = {}
        self._failure: BaseException | None = None
        self._stopping = False
        self._signalled_at: dict[Process, float] = {}  # Infinite once it is asked to stop.

    def _start(self, label: str) -> None:
        resources = self._program.resources[label]
        self._live[label] = self._start_process(
            label, self._payloads[label], resources, self._inbox
        )
        self._heard[label] = time.monotonic()
        self._list_processes()

    def _list_processes(self) -> None:
        live = self._live.items()
        self._supervision.on_processes({label: node.pid for label, node in live if node.pid})

    def _fail(self, error: BaseException) -> None:
        """Keeps the first cause. An error on the way out outranks the signal that began it."""
        first = self._failure
        if first is None or (
            isinstance(first, errors.Interrupted) and isinstance(error, Exception)
        ):
            self._failure = error

    def _is_ending(self) -> bool:
        if reason := interrupts.reason():
            self._fail(reason)
        return self._stopping or self._failure is not None

    def _lose(self, process: Process, cause: str) -> None:
        label, most = process.label, self._supervision.max_restarts
        node = self._program.nodes[label]
        self._live.pop(label).close()
        if label in self._results or (self._is_ending() and isinstance(node, Service)):
            return
        if isinstance(interrupts.reason(), errors.Interrupted):
            if not process.stop_signal:  # Such a signal kills only a node that has not begun.
                self._supervision.on_notice(cause)
        elif process.misplaced and isinstance(node, Service) and node.restartable:
            self._start(label)
        elif not (isinstance(node, Service) and node.restartable and self._may_restart):
            self._fail(errors.RunError(cause))
        elif self._restarts[label] >= most:
            limit = f"It has used up its {most} restarts. Mend the cause, or raise --max_restarts."
            self._fail(errors.RunError(f"{cause} {limit}"))
        else:
            self._restarts[label] += 1
            self._supervision.on_notice(
                f"{cause} Restarting it ({self._restarts[label]} of {most})."
            )
            self._start(label)

    def _on_hung_up(self, process: Process) -> None:
        process.kill()
        if not process.stop_signal:
            return self._lose(process, process.how_it_ended())
        if process not in self._signalled_at and not self._is_ending():
            interrupts.await_request()
        name = signal.Signals(process.stop_signal).name
        self._lose(process, f"{process.label} (process {process.pid}) was stopped by {name}.")

    def _on_interrupted(self, process: Process, number: int) -> None:
        if isinstance(self._program.nodes[process.label], Service):
            process.stop_signal = process.stop_signal or number  # It hangs up next.
        else:
            self._fail(interrupts.reason() or errors.Interrupted(number))
            self._live.pop(process.label).close()

    def _stop_signalled_services(self) -> None:
        """A signal that has not reached the launcher by now was meant for that service alone."""
        for process, since in self._signalled_at.items():
            if time.monotonic() - since > interrupts.SPREAD_SECONDS and not self._is_ending():
                process.ask_to_stop()
                self._signalled_at[process] = math.inf

    def _connect(self, caller: Process, label: str, connection: Any) -> None:
        if not isinstance(self._program.nodes[label], Service):
            self._fail(errors.ConfigError(f"{label} is a Worker. Only a Service takes calls."))
        if self._is_ending():
            return caller.link(connection, None)
        if label not in self._live:
            self._start(label)
        caller.link(connection, self._live[label])

    def _handle(self, process: Process, kind: str, *content: Any) -> None:
        label = process.label
        if kind == "report":
            self._supervision.on_report(*content)
        elif kind == "connect":
            self._connect(process, *content)
        elif self._live.get(label) is not process:
            return
        elif kind == "heartbeat":
            process.activities, self._heard[label] = content[0], time.monotonic()
            process.heartbeats += 1
        elif kind == "placed":
            self._supervision.on_notice(f"{label}: on {content[0]}")
            self._list_processes()
        elif kind == "hung up":
            self._on_hung_up(process)
        elif kind == "returned":
            self._results[label] = content[0]
        elif kind == "signalled":
            process.stop_signal = process.stop_signal or content[0]
            self._signalled_at.setdefault(process, time.monotonic())
        elif kind == "interrupted":
            self._on_interrupted(process, *content)
        elif kind == "failed":
            if not (self._is_ending() and isinstance(self._program.nodes[label], Service)):
                self._fail(errors.unpack(*content[0]))
            self._live.pop(label).close()

    def _activities(self, process: Process) -> list[Activity]:
        if time.monotonic() - self._heard[process.label] < _SILENCE_SECONDS:
            return process.activities
        silence = "silent (paused, or held by native code)"
        silence = silence if process.heartbeats else process.starting
        return [Activity(-process.pid - 2**32 * process.heartbeats, silence, False)] + [
            activity._replace(waiting=True) for activity in process.activities
        ]

    def _tick(self) -> None:
        deadline = time.monotonic() + interrupts.POLL_SECONDS
        with contextlib.suppress(queue.Empty):
            while (remaining := deadline - time.monotonic()) > 0:
                process, message = self._inbox.get(timeout=remaining)
                self._handle(process, *message)
        for process in self._live.values():
            process.tend()
        self._stop_signalled_services()
        activities = {label: self._activities(process) for label, process in self._live.items()}
        for label, error in self._monitor.update(activities).items():
            self._lose(self._live[label], str(error))

    def _stop(self) -> None:
        """Lets the workers save, then the services close. A further Ctrl-C cuts that short."""
        self._stopping = True
        workers, asked, begin = self._program.workers(), set(self._results), time.monotonic()
        deadline, closing = begin + _WORKER_GRACE_SECONDS, begin + _SERVICE_GRACE_SECONDS
        while self._live and not interrupts.is_hurried():
            busy = [process for label, process in self._live.items() if label in workers]
            for label in self._live.keys() - asked:
                node = self._program.nodes[label]
                # A worker may need a service that cannot be replaced to finish its step.
                if not (busy and isinstance(node, Service) and not node.restartable):
                    self._live[label].ask_to_stop()
                    asked.add(label)
            saving = any(a.text.startswith(SAVING) for p in busy for a in p.activities)
            if busy:
                closing = time.monotonic() + _SERVICE_GRACE_SECONDS
            if time.monotonic() > (deadline if busy else closing) and not saving:
                for process in busy:
                    self._supervision.on_notice(f"{process.label} did not stop in time: killed.")
                break
            self._tick()

    def run(self) -> dict[str, Any]:
        """Returns the workers' results by label. However it ends, no process is left."""
        try:
            for label, node in self._program.nodes.items():
                if not (isinstance(node, Service) and node.on_demand):
                    self._start(label)
            while not self._is_ending() and len(self._results) < len(self._program.workers()):
                self._tick()
        except Exception as error:
            self._fail(error)
        finally:
            try:
                self._stop()
            finally:
                for process in self._live.values():
                    process.close()
        if self._failure:
            raise self._failure
        return self._results
