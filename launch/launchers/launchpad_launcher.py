"""Runs a program as a Launchpad program on this machine: a Courier node relays each of its nodes.

Launchpad neither replaces a dead node nor notices one, so acmelite's supervisor still watches.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import psutil

from acmelite.launch.processes.process import Inbox
from acmelite.launch.processes.relay import Relay
from acmelite.launch.processes.relayed import RelayedProcess
from acmelite.launch.program import Program, Resources
from acmelite.launch.supervision.stalls import Supervision
from acmelite.launch.supervision.supervisor import Supervisor
from acmelite.system import extras, interrupts

_USER = "The Launchpad launcher"
_WARNING = (
    "Warning: Launchpad listens on every network interface, with no authentication, and whoever "
    "reaches its ports can run code as you. Use it only behind a firewall."
)
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGALRM)


class CourierRelay(Relay):
    def __init__(self, launcher: int, path: list[str]) -> None:
        super().__init__()
        self._launcher, sys.path[:] = psutil.Process(launcher), path
        self._clients: dict[str, Any] = {}

    def run(self) -> None:
        """Serves until the launcher is gone. It is the launcher that answers signals."""
        for number in interrupts.handled_signals():
            signal.signal(number, lambda *_: None)
        with contextlib.suppress(psutil.Error):
            while self._launcher.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        self.kill()
        os._exit(0)

    def start(
        self, address: str, label: str, payload: bytes, accelerator: bool, variables: dict[str, str]
    ) -> None:
        self._address = address
        self._launch(label, payload, Resources(accelerator), variables)

    def _call(self, peer: str, method: str, *arguments: Any) -> None:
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


class _CourierProcess(RelayedProcess):
    def __init__(self, node: Any, process: psutil.Process, *start: Any, **options: Any) -> None:
        import courier

        super().__init__(start[0], **options)
        self.address, self._process, self._start = node.courier_address.resolve(), process, start
        self._client, self._started = courier.Client(self.address), threading.Event()
        self._calls: list[Any] = []  # Courier cancels a call whose future is dropped.
        self.watch()

    def _tell(self, method: str, *arguments: Any) -> None:
        self._calls = [call for call in self._calls if not call.done()]
        self._calls.append(getattr(self._client.futures, method)(*arguments))

    def _answer(self, call: Any) -> Any:
        while not self._closed.is_set() and _is_alive(self._process):
            with contextlib.suppress(Exception):
                return call.result(interrupts.POLL_SECONDS)
            if call.done() and call.exception():
                break
        raise ConnectionError(f"{self.label} was lost with its Launchpad node.")

    def _poll(self) -> bytes:
        if not self._started.is_set():
            self._answer(self._client.futures.start(self.address, *self._start))
            self._started.set()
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


def _launch(program: Program, stack: contextlib.ExitStack) -> dict[str, tuple[Any, psutil.Process]]:
    lp = extras.load_reverb("launchpad", _USER)
    from absl import flags
    from launchpad.nodes.python.local_multi_processing import PythonProcess

    graph, nodes = lp.Program("acmelite"), {}
    path = [os.path.abspath(folder) for folder in sys.path]
    groups = {label: label.partition("/")[0] for label in program.nodes}
    for label in groups:
        nodes[label] = lp.CourierNode(CourierRelay, os.getpid(), path)
        graph.add_node(nodes[label], groups[label])
    if not flags.FLAGS.is_parsed():
        flags.FLAGS(["acmelite"])
    process = PythonProcess(env={"PYTHONPATH": os.pathsep.join(path)})
    before = set(psutil.Process().children())
    with _keeping_signals():
        resources = dict.fromkeys(groups.values(), process)
        lp.launch(graph, "local_mp", local_resources=resources, terminal="current_terminal")
        started = set(psutil.Process().children()) - before
        stack.callback(_end, started)
    # Each is a shell script around its node, with the node's title among its arguments.
    titles = {x: f"{groups[x]}/{graph.groups[groups[x]].index(node)}" for x, node in nodes.items()}
    return {
        label: (nodes[label], next(each for each in started if title in each.cmdline()))
        for label, title in titles.items()
    }


def _end(processes: set[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.Error):
                    member.kill()
    psutil.wait_procs(processes, timeout=1)


def run_launchpad(program: Program, supervision: Supervision | None = None) -> dict[str, Any]:
    """Returns the workers' results by label. A node that dies ends the program."""
    supervision = supervision or Supervision()
    extras.require_reverb("launchpad", _USER)
    supervision.on_notice(_WARNING)
    with interrupts.handling_signals(), contextlib.ExitStack() as stack:
        nodes = _launch(program, stack)

        def start(label: str, payload: bytes, resources: Resources, inbox: Inbox) -> RelayedProcess:
            options = {"inbox": inbox, "is_worker": label in program.workers()}
            arguments = label, payload, resources.accelerator, dict(resources.variables)
            return _CourierProcess(*nodes[label], *arguments, **options)

        return Supervisor(program, supervision, start, restarts=False).run()
