"""Runs a program as a Launchpad program on this machine: a Courier node relays each of its nodes.

Launchpad neither replaces a dead node nor notices one, so acmelite's supervisor still watches.
"""

import concurrent.futures
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import psutil

from acmelite.launch.processes.process import Inbox, PackedNode
from acmelite.launch.processes.relay import Relay
from acmelite.launch.processes.relayed import RelayedProcess
from acmelite.launch.program import Program, Resources
from acmelite.launch.supervision.stalls import Supervision
from acmelite.launch.supervision.supervisor import Supervisor
from acmelite.system import extras, interrupts
from acmelite.trees import Tree

if TYPE_CHECKING:
    import courier
    import launchpad

T = TypeVar("T")

_USER = "The Launchpad launcher"
_WARNING = (
    "Warning: Launchpad listens on every network interface, with no authentication, and whoever "
    "reaches its ports can run code as you. Use it only behind a firewall."
)
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGALRM)


class CourierRelay(Relay[str, bytes]):
    """The Courier node. Courier has no object store, so a shared tree travels with each call."""

    def __init__(self, launcher_pid: int, path: list[str]) -> None:
        super().__init__()
        sys.path[:] = path
        self._launcher = psutil.Process(launcher_pid)
        self._clients: dict[str, courier.Client] = {}

    def run(self) -> None:
        """Serves until the launcher is gone. It is the launcher that answers signals."""
        for number in interrupts.handled_signals():
            signal.signal(number, lambda *_: None)
        while _is_alive(self._launcher):
            time.sleep(0.2)
        self.kill()
        os._exit(0)

    def start(
        self, address: str, label: str, code: bytes, accelerator: bool, variables: dict[str, str]
    ) -> None:
        self._address = address
        self._launch(PackedNode(label, code, Resources(accelerator)), variables)

    def _call(self, peer: str, method: str, *arguments: object) -> None:
        import courier

        if peer not in self._clients:
            self._clients[peer] = courier.Client(peer)
        try:
            getattr(self._clients[peer], method)(*arguments)
        except Exception as error:
            raise ConnectionError from error

    def _own_address(self) -> str:
        return self._address

    def _publish(self, data: memoryview) -> bytes:
        return bytes(data)

    def _fetch(self, published: bytes) -> bytes:
        return published


class _Launched(NamedTuple):
    """A `CourierRelay` that Launchpad has started."""

    courier_node: "launchpad.CourierNode"
    process: psutil.Process


class _CourierProcess(RelayedProcess):
    """The supervisor's end of a `CourierRelay`."""

    def __init__(self, relay: _Launched, node: PackedNode, inbox: Inbox, is_worker: bool) -> None:
        import courier

        super().__init__(node.label, relay.courier_node.courier_address.resolve(), inbox, is_worker)
        self._process = relay.process
        self._node = node
        self._has_started = False
        self._client = courier.Client(self.address)
        # Courier cancels a call whose future is dropped.
        self._calls: list[concurrent.futures.Future[None]] = []
        self.watch()

    def _tell(self, method: str, *arguments: object) -> None:
        self._calls = [call for call in self._calls if not call.done()]
        self._calls.append(getattr(self._client.futures, method)(*arguments))

    def _answer(self, call: concurrent.futures.Future[T]) -> T:
        """Waits for a call. Courier by itself would wait for ever if the relay had died."""
        while not self._closed.is_set() and _is_alive(self._process):
            with contextlib.suppress(Exception):
                return call.result(interrupts.POLL_SECONDS)
            if call.done() and call.exception():
                break
        raise ConnectionError(f"{self.label} was lost with its Launchpad node.")

    def _poll(self) -> bytes:
        if not self._has_started:
            label, code, resources = self._node
            call = self._client.futures.start(
                self.address, label, code, resources.accelerator, dict(resources.variables)
            )
            self._answer(call)
            self._has_started = True
        return bytes(self._answer(self._client.futures.poll()))

    def _host(self) -> str:
        return f"Launchpad node {self.address}"


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


@contextlib.contextmanager
def _keeping_signals() -> Iterator[None]:
    """Launchpad would take the signals over, and its nodes would hear Ctrl-C while they start."""
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _launch(program: Program, stack: contextlib.ExitStack) -> dict[str, _Launched]:
    """Starts a relay for each node. Their processes end with `stack`."""
    lp = extras.load_reverb("launchpad", _USER)
    from absl import flags
    from launchpad.nodes.python.local_multi_processing import PythonProcess

    path = [os.path.abspath(folder) for folder in sys.path]
    graph = lp.Program("acmelite")
    courier_nodes = {}
    titles = {}
    for label in program.nodes:
        group = label.partition("/")[0]
        courier_nodes[label] = lp.CourierNode(CourierRelay, os.getpid(), path)
        graph.add_node(courier_nodes[label], group)
        titles[label] = f"{group}/{len(graph.groups[group]) - 1}"

    if not flags.FLAGS.is_parsed():
        flags.FLAGS(["acmelite"])
    resources = dict.fromkeys(
        graph.groups, PythonProcess(env={"PYTHONPATH": os.pathsep.join(path)})
    )
    before = set(psutil.Process().children())
    with _keeping_signals():
        lp.launch(graph, "local_mp", local_resources=resources, terminal="current_terminal")
        started = set(psutil.Process().children()) - before
        stack.callback(_end, started)

    # Each process is a shell script around its relay, with Launchpad's title among its arguments.
    launched = {}
    for label, title in titles.items():
        process = next(each for each in started if title in each.cmdline())
        launched[label] = _Launched(courier_nodes[label], process)
    return launched


def _end(processes: set[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.Error):
                    member.kill()
    psutil.wait_procs(processes, timeout=1)


def run_launchpad(program: Program, supervision: Supervision | None = None) -> dict[str, Tree]:
    """Returns the workers' results by label. A node that dies ends the program."""
    supervision = supervision or Supervision()
    extras.require_reverb("launchpad", _USER)
    supervision.on_notice(_WARNING)
    with interrupts.handling_signals(), contextlib.ExitStack() as stack:
        relays = _launch(program, stack)

        def start(node: PackedNode, inbox: Inbox) -> RelayedProcess:
            is_worker = node.label in program.workers()
            return _CourierProcess(relays[node.label], node, inbox, is_worker)

        return Supervisor(program, supervision, start, restarts=False).run()
