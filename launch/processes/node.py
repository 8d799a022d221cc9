"""The process of one node."""

import contextlib
import faulthandler
import os
import queue
import signal
import socket
import sys
import time
from collections.abc import Sequence
from typing import cast

import cloudpickle

from acmelite import errors
from acmelite.launch import context
from acmelite.launch.processes import messages, rpc
from acmelite.launch.processes.connections import Connections
from acmelite.launch.program import Service, Worker
from acmelite.system import accelerators, activity, garbage, interrupts
from acmelite.system.threads import in_background
from acmelite.trees import Tree
from acmelite.wire.channel import Channel, ChannelClosedError
from acmelite.wire.shared import Shared

_HEARTBEAT_SECONDS = 0.25


class _Node(context.Context):
    """The node's own end of its control channel, over which it talks to the supervisor."""

    def __init__(self, label: str, control: Channel, network: messages.Network | None) -> None:
        self._label = label
        self._control = control
        self._connections = Connections(self.tell, network)
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()

    def tell(self, message: messages.FromNode) -> None:
        with contextlib.suppress(ChannelClosedError):
            self._control.send(message)

    def send_heartbeats(self) -> None:
        while True:
            self.tell(messages.Heartbeat(activity.snapshot(), dict(self._connections.traffic)))
            while not self._signals.empty():
                self.tell(messages.Signalled(self._signals.get()))
            time.sleep(_HEARTBEAT_SECONDS)

    def follow_launcher(self) -> None:
        """Takes the connections that the launcher forwards, and ends the node if it is gone."""
        try:
            while True:
                message: messages.ToNode = self._control.receive()
                if isinstance(message, messages.Stop):
                    interrupts.request(errors.Interrupted(signal.SIGTERM))
                else:
                    self._connections.handle(message)
        finally:
            os.killpg(0, signal.SIGKILL)

    def connect(self, label: str) -> context.Client:
        return rpc.RemoteClient(label, self._connections.connect(label))

    def report(self, message: Tree) -> None:
        self.tell(messages.Report(message))

    def share(self, tree: Tree) -> Shared:
        return Shared.of(tree)

    def first_done(self, calls: Sequence[context.Call]) -> int:
        futures = [cast(rpc.RemoteCall, call).future for call in calls]
        interrupts.wait_for_any(futures)
        return next(index for index, call in enumerate(calls) if call.done())

    def serve(self, node: Service) -> None:
        # A scheduler signals every process at once, but a worker may need this service before it
        # can save. So a service only reports a signal, and the launcher says when it stops.
        for number in interrupts.handled_signals():
            signal.signal(number, lambda received, _: self._signals.put(received))
        with activity.doing("starting"):
            service = node.constructor(*node.arguments)
        dispatcher = rpc.Dispatcher(self._label, service)
        in_background(self._accept_callers, dispatcher)
        dispatcher.work(context.MAIN_LANE)
        with contextlib.suppress(Exception):
            service.close()
        interrupts.check()

    def _accept_callers(self, dispatcher: rpc.Dispatcher) -> None:
        while True:
            in_background(dispatcher.listen, self._connections.callers.get())


def _follows_from_signal(error: Exception) -> bool:
    """A signal to the whole job also ends the simulators' own processes, which raises errors.

    An error that acmelite raises on purpose is real, as is one that comes while the node saves.
    """
    if not isinstance(interrupts.reason(), errors.Interrupted):
        return False
    if isinstance(error, (errors.NodeError, context.NodeLostError)):
        return True
    return not isinstance(error, errors.AcmeliteError) and not _was_raised_while_stopping(error)


def _was_raised_while_stopping(error: Exception) -> bool:
    """Whether an interruption, which is no `Exception`, was being handled when `error` came."""
    earlier: BaseException | None = error
    while isinstance(earlier, Exception):
        earlier = earlier.__context__
    return earlier is not None


def _run(this: _Node, code: bytes) -> None:
    in_background(this.send_heartbeats)
    in_background(this.follow_launcher)
    try:
        with activity.doing("importing its code"), garbage.kept_for_good():
            # The one pickle in acmelite: code from the parent, over a socket that has no name.
            node = cloudpickle.loads(code)
        interrupts.check()
        if isinstance(node, Worker):
            this.tell(messages.Returned(node.function(*node.arguments)))
        else:
            this.serve(node)
    except Exception as error:
        if _follows_from_signal(error):
            interrupts.check()
        raise


def main(label: str, descriptor: int) -> None:
    """Runs the node whose code arrives on the socket `descriptor`, and ends the process."""
    faulthandler.enable()
    accelerators.silence_unused_plugins()
    os.set_inheritable(descriptor, False)
    control = Channel(socket.socket(fileno=descriptor))
    begin: messages.Begin = control.receive()
    this = _Node(label, control, begin.network)
    with interrupts.handling_signals(), context.entered(this):
        try:
            _run(this, begin.code)
        except errors.Interrupted as interruption:
            this.tell(messages.Stopped(interruption.signal_number))
        except Exception as error:
            this.tell(messages.Failed(errors.pack(errors.blame(label, error))))
        with contextlib.suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(0)  # Threads may still be inside native code, which a normal exit would upset.
