"""Runs a program as a Launchpad program on this machine: a Courier node starts each of its nodes.

Launchpad neither replaces a dead node nor notices one, so acmelite's supervisor still watches.
"""

import concurrent.futures
import contextlib
import os
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import psutil

from acmelite.launch.processes.process import Inbox, PackedNode
from acmelite.launch.processes.relay import Relay
from acmelite.launch.processes.relayed import RelayedProcess, RelayLostError, RemoteRelay
from acmelite.launch.program import Program
from acmelite.launch.supervision.stalls import Supervision
from acmelite.launch.supervision.supervisor import Supervisor
from acmelite.system import extras, interrupts
from acmelite.trees import Tree

if TYPE_CHECKING:
    import launchpad

_USER = "The Launchpad launcher"
_WARNING = (
    "Warning: Launchpad listens on every network interface, with no authentication, and whoever "
    "reaches its ports can run code as you. Use it only behind a firewall."
)
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGALRM)


class CourierRelay(Relay):
    """The Courier node. It starts one node, as if that had a host to itself."""

    def __init__(self, token: str, launcher_pid: int, path: list[str]) -> None:
        super().__init__("127.0.0.1", token)
        sys.path[:] = path
        self._launcher = psutil.Process(launcher_pid)

    def run(self) -> None:
        """Serves until the launcher is gone. It is the launcher that answers signals."""
        for number in interrupts.handled_signals():
            signal.signal(number, lambda *_: None)
        while _is_alive(self._launcher):
            time.sleep(0.2)
        self.close()
        os._exit(0)


class _RemoteCourierRelay(RemoteRelay):
    def __init__(self, courier_node: "launchpad.CourierNode", process: psutil.Process) -> None:
        import courier

        address = courier_node.courier_address.resolve()
        self._process = process
        self._client = courier.Client(address)
        # Courier cancels a call whose future is dropped.
        self._calls: list[concurrent.futures.Future[None]] = []
        super().__init__(f"Launchpad node {address}")

    def tell(self, method: str, *arguments: object) -> None:
        self._calls = [call for call in self._calls if not call.done()]
        self._calls.append(getattr(self._client.futures, method)(*arguments))

    def _poll(self) -> bytes:
        """Courier by itself would wait for ever if the relay had died."""
        call = self._client.futures.poll()
        while not self._closed.is_set() and _is_alive(self._process):
            with contextlib.suppress(Exception):
                return bytes(call.result(interrupts.POLL_SECONDS))
            if call.done() and call.exception():
                break
        raise RelayLostError("was lost with its Launchpad node.")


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


def _launch(program: Program, stack: contextlib.ExitStack) -> dict[str, RemoteRelay]:
    """Starts a relay for each node. Their processes end with `stack`."""
    lp = extras.load_reverb("launchpad", _USER)
    from absl import flags
    from launchpad.nodes.python.local_multi_processing import PythonProcess

    path = [os.path.abspath(folder) for folder in sys.path]
    token = secrets.token_urlsafe()
    graph = lp.Program("acmelite")
    courier_nodes = {}
    titles = {}
    for label in program.nodes:
        group = label.partition("/")[0]
        courier_nodes[label] = lp.CourierNode(CourierRelay, token, os.getpid(), path)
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
    relays: dict[str, RemoteRelay] = {}
    for label, title in titles.items():
        process = next(each for each in started if title in each.cmdline())
        relays[label] = _RemoteCourierRelay(courier_nodes[label], process)
        stack.callback(relays[label].close)
    return relays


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
            process = RelayedProcess(node, inbox, is_worker=node.label in program.workers())
            process.start_on(relays[node.label], variables={})
            return process

        return Supervisor(program, supervision, start, restarts=False).run()
