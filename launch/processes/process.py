"""Starts and ends the process of one node."""

import abc
import contextlib
import json
import os
import queue
import signal
import socket
import subprocess
import sys
from typing import NamedTuple

from acmelite.launch.processes import messages
from acmelite.launch.program import Resources
from acmelite.system import accelerators, interrupts
from acmelite.system.activity import Activity
from acmelite.system.threads import in_background
from acmelite.wire.channel import Channel, ChannelClosedError

# On Linux, prctl(PR_SET_PDEATHSIG, SIGKILL) ends the node with its launcher even if it is paused.
# Until the node handles signals, SIGINT ends it as SIGTERM does, with no traceback.
_BOOTSTRAP = """\
import ctypes, json, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, 9)
sys.path[:] = json.loads(sys.argv.pop())
from acmelite.launch.processes.node import main
main(sys.argv[1], int(sys.argv.pop()))
"""
_DEFAULT_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",  # As host.keep_freed_memory, but before any thread has an arena.
    "PYTHONUNBUFFERED": "1",
    **accelerators.MEMORY_ON_DEMAND,
}


class PackedNode(NamedTuple):
    """All that it takes to start a node's process."""

    label: str
    code: bytes  # The pickled `Worker` or `Service`.
    resources: Resources


class Envelope(NamedTuple):
    sender: "Process"
    message: messages.FromNode


Inbox = queue.SimpleQueue[Envelope]


class Process(abc.ABC):
    """A node as its supervisor sees it. It puts everything that the node says in an inbox."""

    pid = 0  # Until it is known.
    starting = "starting"  # What it is doing before its first heartbeat.
    stop_signal: int | None = None  # SIGTERM or the like, if that reached it from outside.
    misplaced = False  # It never ran, as it was sent to a host that had been lost already.

    def __init__(self, label: str) -> None:
        self.label = label
        self.activities: list[Activity] = []
        self.heartbeats = 0

    @abc.abstractmethod
    def link(self, connection: str, service: "Process | None") -> None:
        """Leads a connection that this node has opened to a service. With None, it closes it."""

    def tend(self) -> None:  # noqa: B027
        """Looks whether the process has ended. The supervisor calls it many times a second."""

    @abc.abstractmethod
    def ask_to_stop(self) -> None: ...

    @abc.abstractmethod
    def kill(self) -> None:
        """Ends the node and whatever it started."""

    @abc.abstractmethod
    def close(self) -> None:
        """Kills the node, and frees what was held for it."""

    @abc.abstractmethod
    def how_it_ended(self) -> str:
        """A sentence for the user."""


def _variables_of(resources: Resources) -> dict[str, str]:
    """The environment variables of a node's process. Later sources outrank earlier ones."""
    variables = {**_DEFAULT_VARIABLES, **os.environ, **resources.variables}
    if not resources.accelerator:
        variables.update(accelerators.HIDDEN)
    return variables


class NodeProcess(Process):
    """A child of this process. On Linux it ends with the thread that starts it."""

    def __init__(
        self, node: PackedNode, inbox: Inbox, network: messages.Network | None = None
    ) -> None:
        super().__init__(node.label)
        ours, theirs = socket.socketpair()
        path = json.dumps([os.path.abspath(folder) for folder in sys.path])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, node.label, str(theirs.fileno()), path],
                env=_variables_of(node.resources),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches the launcher alone, which orders the end.
            )
        self.pid = self._process.pid
        self._control = Channel(ours)
        self.send(messages.Begin(node.code, network))
        in_background(self._read, inbox)

    def _read(self, inbox: Inbox) -> None:
        with contextlib.suppress(ChannelClosedError):
            while True:
                inbox.put(Envelope(self, self._control.receive()))
        inbox.put(Envelope(self, messages.HungUp()))

    def send(self, message: messages.ToNode) -> None:
        with contextlib.suppress(ChannelClosedError):
            self._control.send(message)

    def link(self, connection: str, service: Process | None) -> None:
        if service is None:
            self.send(messages.Cut(connection))
            return
        assert isinstance(service, NodeProcess)
        callers_end, services_end = socket.socketpair()
        with callers_end, services_end:
            self.send(messages.Linked(connection, callers_end))
            service.send(messages.Accept(connection, services_end))

    def tend(self) -> None:
        if self._process.poll() is not None:
            self.kill()  # A child of the node may still hold its end of the socket.

    def ask_to_stop(self) -> None:
        self._process.send_signal(signal.SIGTERM)
        self._process.send_signal(signal.SIGCONT)  # A paused process would not see the first.
        # Sending may block, as the socket of a node that does not read may be full.
        in_background(self.send, messages.Stop())

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = self._process.wait(timeout=1)  # It is negative if a signal ended the process.
            if -code in interrupts.STOP_SIGNALS:
                self.stop_signal = -code

    def close(self) -> None:
        self.kill()
        self._control.close()

    def how_it_ended(self) -> str:
        code = self._process.returncode
        if code is None or code >= 0:
            return f"{self.label} (process {self.pid}) exited with code {code}."
        ending = f"{self.label} (process {self.pid}) was killed by {signal.Signals(-code).name}."
        if code == -signal.SIGKILL:
            return f"{ending} If nobody sent it, the machine ran out of memory."
        return ending
