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

import cloudpickle

from acmelite import errors
from acmelite.launch.processes import messages
from acmelite.launch.processes.process import Inbox, PackedNode, Process
from acmelite.launch.program import Program, Service, is_on_demand, is_restartable, takes_no_calls
from acmelite.launch.supervision.stalls import StallMonitor, Supervision
from acmelite.system import interrupts
from acmelite.system.activity import Activity
from acmelite.trees import Tree

_WORKER_GRACE_SECONDS = 3.5
_SERVICE_GRACE_SECONDS = 0.5
_SILENCE_SECONDS = 1.0  # With no heartbeat for this long, a node counts as silent.
SAVING = "saving"
"""A worker whose activity starts with this word is given as long as it needs to stop."""


def _pack(program: Program, label: str) -> PackedNode:
    try:
        code = cloudpickle.dumps(program.nodes[label])
    except Exception as error:
        raise errors.ConfigError(
            f"{label} cannot be sent to another process: {error}. Create files, locks and "
            "connections inside the environment or the network, not around it."
        ) from error
    return PackedNode(label, code, program.resources[label])


def _is_saving(process: Process) -> bool:
    return any(activity.text.startswith(SAVING) for activity in process.activities)


Start = Callable[[PackedNode, Inbox], Process]
"""A launcher's way to start a node, whose messages then arrive in the inbox."""


class Supervisor:
    """Runs one program, on one thread. Without `restarts`, any node's death ends the program."""

    def __init__(
        self, program: Program, supervision: Supervision, start: Start, restarts: bool = True
    ) -> None:
        self._program = program
        self._supervision = supervision
        self._start_process = start
        self._may_restart = restarts
        self._packed = {label: _pack(program, label) for label in program.nodes}
        self._workers = set(program.workers())
        self._inbox: Inbox = queue.SimpleQueue()
        self._monitor = StallMonitor(supervision)
        self._live: dict[str, Process] = {}
        self._heard_at: dict[str, float] = {}
        self._signalled_at: dict[Process, float] = {}  # Infinite once it is asked to stop.
        self._restarts: collections.Counter[str] = collections.Counter()
        self._results: dict[str, Tree] = {}
        self._failure: BaseException | None = None
        self._nodes_error: errors.AcmeliteError | None = None  # The first that a node reported.
        self._late_deaths: list[str] = []  # Those that were heard of after the failure.
        self._stopping = False

    def run(self) -> dict[str, Tree]:
        """Returns the workers' results by label. However it ends, no process is left."""
        try:
            for label, node in self._program.nodes.items():
                if not is_on_demand(node):
                    self._start(label)
            while not self._is_ending() and len(self._results) < len(self._workers):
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
            raise self._with_late_deaths(self._failure)
        return self._results

    def _tick(self) -> None:
        """Handles messages for a moment, and then looks after every node."""
        deadline = time.monotonic() + interrupts.POLL_SECONDS
        with contextlib.suppress(queue.Empty):
            while (remaining_seconds := deadline - time.monotonic()) > 0:
                envelope = self._inbox.get(timeout=remaining_seconds)
                self._handle(envelope.sender, envelope.message)
        for process in self._live.values():
            process.tend()
        self._stop_signalled_services()
        activities = {label: self._activities(process) for label, process in self._live.items()}
        for label, error in self._monitor.update(activities).items():
            self._lose(self._live[label], str(error))

    def _start(self, label: str) -> None:
        self._live[label] = self._start_process(self._packed[label], self._inbox)
        self._heard_at[label] = time.monotonic()
        self._list_processes()

    def _list_processes(self) -> None:
        pids = {label: process.pid for label, process in self._live.items() if process.pid}
        self._supervision.on_processes(pids)

    def _is_service(self, label: str) -> bool:
        return isinstance(self._program.nodes[label], Service)

    # What the nodes say.

    def _handle(self, process: Process, message: messages.FromNode) -> None:
        match message:
            case messages.Report(content):
                self._supervision.on_report(content)
            case messages.Connect(label, connection):
                self._connect(process, label, connection)
            case _ if self._live.get(process.label) is not process:
                pass  # The process has been given up, so its state no longer matters.
            case messages.Heartbeat(activities):
                process.activities = activities
                process.heartbeats += 1
                self._heard_at[process.label] = time.monotonic()
            case messages.Placed(host):
                self._supervision.on_notice(f"{process.label}: on {host}")
                self._list_processes()
            case messages.Returned(result):
                self._results[process.label] = result
            case messages.Signalled(signal_number):
                self._note_stop_signal(process, signal_number)
                self._signalled_at.setdefault(process, time.monotonic())
            case messages.Stopped(signal_number):
                self._on_stopped(process, signal_number)
            case messages.Failed(error):
                self._on_failed(process, errors.unpack(*error))
            case messages.HungUp():
                self._on_hung_up(process)

    def _connect(self, caller: Process, label: str, connection: str) -> None:
        if not self._is_service(label):
            self._fail(takes_no_calls(label))
        if self._is_ending():
            caller.link(connection, None)
            return
        if label not in self._live:
            self._start(label)
        caller.link(connection, self._live[label])

    def _note_stop_signal(self, process: Process, signal_number: int) -> None:
        if not process.stop_signal:
            process.stop_signal = signal_number

    def _on_stopped(self, process: Process, signal_number: int) -> None:
        if self._is_service(process.label):
            self._note_stop_signal(process, signal_number)  # It hangs up next.
        else:
            self._fail(interrupts.reason() or errors.Interrupted(signal_number))
            self._live.pop(process.label).close()

    def _on_failed(self, process: Process, error: errors.AcmeliteError) -> None:
        # Once the program is ending, the error of a service would only hide the real outcome.
        if not (self._is_ending() and self._is_service(process.label)):
            self._nodes_error = self._nodes_error or error
            self._fail(error)
        self._live.pop(process.label).close()

    def _on_hung_up(self, process: Process) -> None:
        process.kill()
        if not process.stop_signal:
            if self._failure and process.label not in self._results:
                self._late_deaths.append(process.how_it_ended())
            self._lose(process, process.how_it_ended())
            return
        if process not in self._signalled_at and not self._is_ending():
            interrupts.await_request()
        name = signal.Signals(process.stop_signal).name
        self._lose(process, f"{process.label} (process {process.pid}) was stopped by {name}.")

    # Nodes that are lost or silent.

    def _lose(self, process: Process, cause: str) -> None:
        """Gives up a process, and then replaces it, ends the program, or lets it go."""
        label = process.label
        self._live.pop(label).close()
        if label in self._results or (self._is_ending() and self._is_service(label)):
            return
        restartable = is_restartable(self._program.nodes[label])
        if isinstance(interrupts.reason(), errors.Interrupted):
            # A stop signal kills only a node that has not begun, and that needs no notice.
            if not process.stop_signal:
                self._supervision.on_notice(cause)
        elif restartable and process.misplaced:
            self._start(label)
        elif restartable and self._may_restart:
            self._restart(label, cause)
        else:
            self._fail(errors.RunError(cause))

    def _restart(self, label: str, cause: str) -> None:
        most = self._supervision.max_restarts
        if self._restarts[label] >= most:
            limit = f"It has used up its {most} restarts. Mend the cause, or raise --max_restarts."
            self._fail(errors.RunError(f"{cause} {limit}"))
            return
        self._restarts[label] += 1
        self._supervision.on_notice(f"{cause} Restarting it ({self._restarts[label]} of {most}).")
        self._start(label)

    def _stop_signalled_services(self) -> None:
        """A signal that has not reached the launcher by now was meant for that service alone."""
        for process, since in self._signalled_at.items():
            if time.monotonic() - since > interrupts.SPREAD_SECONDS and not self._is_ending():
                process.ask_to_stop()
                self._signalled_at[process] = math.inf

    def _activities(self, process: Process) -> list[Activity]:
        """What a node is doing. If it is silent, the silence is what can time out."""
        if time.monotonic() - self._heard_at[process.label] < _SILENCE_SECONDS:
            return process.activities
        text = "silent (paused, or held by native code)" if process.heartbeats else process.starting
        # Each silence of each process gets a serial of its own. A node's own are never negative.
        serial = -(process.pid + 2**32 * process.heartbeats)
        last_known = [activity._replace(waiting=True) for activity in process.activities]
        return [Activity(serial, text, waiting=False), *last_known]

    # The end of the program.

    def _fail(self, error: BaseException) -> None:
        """Keeps the first cause. An error on the way out outranks the signal that began it."""
        follows_signal = isinstance(self._failure, errors.Interrupted)
        if self._failure is None or (follows_signal and isinstance(error, Exception)):
            self._failure = error

    def _with_late_deaths(self, failure: BaseException) -> BaseException:
        """The error that a death causes in another node can arrive before the news of the death."""
        may_follow_a_death = failure is self._nodes_error and isinstance(failure, errors.RunError)
        if not (may_follow_a_death and self._late_deaths):
            return failure
        deaths = "\n".join(self._late_deaths)
        return type(failure)(f"{deaths}\nAt about the same time: {failure}")

    def _is_ending(self) -> bool:
        if reason := interrupts.reason():
            self._fail(reason)
        return self._stopping or self._failure is not None

    def _stop(self) -> None:
        """Lets the workers save, then the services close. A further Ctrl-C cuts that short."""
        self._stopping = True
        asked = set(self._results)
        workers_deadline = time.monotonic() + _WORKER_GRACE_SECONDS
        services_deadline = time.monotonic() + _SERVICE_GRACE_SECONDS
        while self._live and not interrupts.is_hurried():
            workers = [process for label, process in self._live.items() if label in self._workers]
            for label in self._live.keys() - asked:
                if not (workers and self._must_outlast_workers(label)):
                    self._live[label].ask_to_stop()
                    asked.add(label)
            if workers:  # The services' time starts when the last worker has gone.
                services_deadline = time.monotonic() + _SERVICE_GRACE_SECONDS
            deadline = workers_deadline if workers else services_deadline
            if time.monotonic() > deadline and not any(map(_is_saving, workers)):
                for process in workers:
                    self._supervision.on_notice(f"{process.label} did not stop in time: killed.")
                return
            self._tick()

    def _must_outlast_workers(self, label: str) -> bool:
        """A worker may need a service that cannot be replaced to finish its step."""
        return self._is_service(label) and not is_restartable(self._program.nodes[label])
