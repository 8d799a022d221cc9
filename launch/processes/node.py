"""The process of one node."""

import concurrent.futures
import contextlib
import faulthandler
import os
import queue
import signal
import socket
import sys
import time
from collections.abc import Sequence
from typing import Any, cast

import cloudpickle

from acmelite import errors
from acmelite.launch import context
from acmelite.launch.processes import rpc
from acmelite.launch.processes.process import STOP
from acmelite.launch.program import Service, Worker
from acmelite.system import accelerators, activity, interrupts
from acmelite.wire.channel import Channel, ChannelClosedError
from acmelite.wire.shared import Shared

_HEARTBEAT_SECONDS = 0.25


class _Node(context.Context):
    def __init__(self, label: str, control: Channel) -> None:
        self._label, self._control = label, control
        self._callers: queue.SimpleQueue[Channel] = queue.SimpleQueue()
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()

    def tell(self, *message: Any) -> None:
        with contextlib.suppress(ChannelClosedError):
            self._control.send(message)

    def beat(self) -> None:
        while True:
            self.tell("heartbeat", activity.snapshot())
            while not self._signals.empty():
                self.tell("signalled", self._signals.get())
            time.sleep(_HEARTBEAT_SECONDS)

    def follow_launcher(self) -> None:
        """Takes the connections that the launcher forwards, and ends the node if it is gone."""
        try:
            while True:
                message = self._control.receive()
                if message == STOP:
                    interrupts.request(errors.Interrupted(signal.SIGTERM))
                else:
                    self._callers.put(Channel(message))
        finally:
            os.killpg(0, signal.SIGKILL)

    def connect(self, label: str) -> context.Client:
        ours, theirs = socket.socketpair()
        with theirs:
            self.tell("connect", label, theirs)
        return rpc.RemoteClient(label, Channel(ours))

    def report(self, message: Any) -> None:
        self.tell("report", message)

    def share(self, tree: Any) -> Any:
        return Shared.of(tree)

    def first_done(self, calls: Sequence[context.Call]) -> int:
        futures = [cast(rpc.RemoteCall, call).future for call in calls]
        while not concurrent.futures.wait(futures, interrupts.POLL_SECONDS, "FIRST_COMPLETED").done:
            interrupts.check()
        return next(index for index, call in enumerate(calls) if call.done())

    def serve(self, node: Service) -> None:
        # A scheduler signals every process at once, but a worker may need this service before it
        # can save. So a service only reports a signal, and the launcher says when it stops.
        for number in interrupts.handled_signals():
            signal.signal(number, lambda received, _: self._signals.put(received))
        with activity.doing("starting"):
            service = node.constructor(*node.arguments)
        dispatcher = rpc.Dispatcher(self._label, service)

        def accept() -> None:
            while True:
                rpc.in_background(dispatcher.listen, self._callers.get())

        rpc.in_background(accept)
        dispatcher.work(lane=0)
        with contextlib.suppress(Exception):
            service.close()
        interrupts.check()


def _follows_from_signal(error: Exception) -> bool:
    """A signal to the whole job also ends the simulators' own processes, which raises errors.

    An error that acmelite raises on purpose is real, as is one that comes while the node saves.
    """
    if not isinstance(interrupts.reason(), errors.Interrupted):
        return False
    if isinstance(error, (errors.NodeError, context.NodeLostError)):
        return True
    earlier: BaseException | None = error
    while isinstance(earlier, Exception):
        earlier = earlier.__context__
    return earlier is None and not isinstance(error, errors.AcmeliteError)


def _run(this: _Node, control: Channel) -> None:
    # The one pickle in acmelite: code from the parent, over a socket that has no name.
    payload = control.receive()
    rpc.in_background(this.beat)
    rpc.in_background(this.follow_launcher)
    try:
        with activity.doing("importing its code"):
            node = cloudpickle.loads(payload)
        interrupts.check()
        if isinstance(node, Worker):
            this.tell("returned", node.function(*node.arguments))
        else:
            this.serve(node)
    except Exception as error:
        if _follows_from_signal(error):
            interrupts.check()
        raise


def main(label: str, descriptor: int) -> None:
    faulthandler.enable()
    accelerators.silence_unused_plugins()
    os.set_inheritable(descriptor, False)
    control = Channel(socket.socket(fileno=descriptor))
    this = _Node(label, control)
    with interrupts.handling_signals(), context.entered(this):
        try:
            _run(this, control)
        except errors.Interrupted as interruption:
            this.tell("interrupted", interruption.signal_number)
        except Exception as error:
            this.tell("failed", errors.pack(errors.blame(label, error)))
        with contextlib.suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(0)  # Threads may still be inside native code, which a normal exit would upset.
