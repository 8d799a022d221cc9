"""Method calls between processes, over a channel."""

import concurrent.futures
import contextlib
import itertools
import queue
import threading
from collections.abc import Callable
from typing import Any

from acmelite import errors
from acmelite.launch.context import NodeLostError
from acmelite.system import interrupts
from acmelite.wire.channel import Channel, ChannelClosedError


def in_background(function: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


class RemoteCall:
    def __init__(self) -> None:
        self.future: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def done(self) -> bool:
        return self.future.done()

    def result(self) -> Any:
        return interrupts.wait(self.future)


class RemoteClient:
    """A thread reads the replies, so that neither side can block the other by sending."""

    def __init__(self, label: str, channel: Channel) -> None:
        self._label, self._channel = label, channel
        self._numbers = itertools.count()
        self._open: dict[int, RemoteCall] = {}
        self._failure: Exception | None = None
        self._lock = threading.Lock()
        in_background(self._read)

    def call(self, method: str, *arguments: Any, lane: int | None = 0) -> RemoteCall:
        call, number = RemoteCall(), next(self._numbers)
        with self._lock:
            if self._failure:
                call.future.set_exception(self._failure)
                return call
            self._open[number] = call
        with contextlib.suppress(ChannelClosedError):  # The reader fails the call.
            self._channel.send((number, lane, method, arguments))
        return call

    def _settle(self, number: int, error: Any, value: Any) -> None:
        future = self._open.pop(number).future
        if error:
            future.set_exception(errors.unpack(*error))
        else:
            future.set_result(value)

    def _read(self) -> None:
        failure: Exception
        try:
            while True:
                self._settle(*self._channel.receive())
        except ChannelClosedError:
            failure = NodeLostError(f"{self._label} is gone.")
        except Exception as error:
            failure = error
        with self._lock:
            self._failure = failure
            while self._open:
                self._open.popitem()[1].future.set_exception(failure)
        self._channel.close()


class Dispatcher:
    """Runs one service's calls. Lane 0 is the main thread, which some simulators need."""

    def __init__(self, label: str, service: Any) -> None:
        self._label, self._service = label, service
        self._lanes: dict[int, queue.SimpleQueue[Any]] = {0: queue.SimpleQueue()}
        self._lock = threading.Lock()

    def listen(self, channel: Channel) -> None:
        with contextlib.suppress(ChannelClosedError, errors.Interrupted):
            while True:
                number, lane, *call = channel.receive()
                if lane is None:
                    self._execute(channel, number, *call)
                    continue
                with self._lock:
                    if lane not in self._lanes:
                        self._lanes[lane] = queue.SimpleQueue()
                        in_background(self.work, lane)
                self._lanes[lane].put((channel, number, *call))

    def work(self, lane: int) -> None:
        """Returns when the process is asked to stop."""
        with contextlib.suppress(errors.Interrupted):
            while not interrupts.reason():
                with contextlib.suppress(queue.Empty):
                    self._execute(*self._lanes[lane].get(timeout=interrupts.POLL_SECONDS))

    def _execute(self, channel: Channel, number: int, method: str, arguments: Any) -> None:
        with contextlib.suppress(ChannelClosedError):
            try:
                channel.send((number, None, getattr(self._service, method)(*arguments)))
            except Exception as error:
                channel.send((number, errors.pack(errors.blame(self._label, error)), None))
