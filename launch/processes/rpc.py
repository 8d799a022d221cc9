"""Method calls between processes, over a channel."""

import concurrent.futures
import contextlib
import itertools
import queue
import threading
from typing import NamedTuple

from acmelite import errors
from acmelite.launch.context import MAIN_LANE, NodeLostError
from acmelite.system import interrupts
from acmelite.system.threads import in_background
from acmelite.trees import Tree
from acmelite.wire.channel import ChannelClosedError
from acmelite.wire.pending_channel import PendingChannel

_EVERY_CALL = -1


class Request(NamedTuple):
    number: int  # The reply repeats it, as replies from different lanes come in any order.
    lane: int | None
    method: str
    arguments: tuple[Tree, ...]


class Reply(NamedTuple):
    number: int
    result: Tree = None
    error: tuple[str, str] | None = None  # From `errors.pack`, if the method raised.


class RemoteCall:
    def __init__(self, request: Request) -> None:
        # Until the answer comes, another host may still fetch the shared trees in the request.
        self.request: Request | None = request
        self.future: concurrent.futures.Future[Tree] = concurrent.futures.Future()

    def done(self) -> bool:
        return self.future.done()

    def result(self) -> Tree:
        return interrupts.wait(self.future)


class RemoteClient:
    """The caller's end. A thread reads the replies, so that neither end can block the other."""

    def __init__(self, label: str, channel: PendingChannel) -> None:
        self._label = label
        self._channel = channel
        self._numbers = itertools.count()
        self._unanswered: dict[int, RemoteCall] = {}
        self._failure: Exception | None = None
        self._lock = threading.Lock()
        in_background(self._read_replies)

    def call(self, method: str, *arguments: Tree, lane: int | None = MAIN_LANE) -> RemoteCall:
        request = Request(next(self._numbers), lane, method, arguments)
        call = RemoteCall(request)
        with self._lock:
            if self._failure:
                call.future.set_exception(self._failure)
                return call
            self._unanswered[request.number] = call
        # If the channel is closed, the thread that reads it notices too, and fails the call.
        with contextlib.suppress(ChannelClosedError):
            self._channel.send(request)
        return call

    def _read_replies(self) -> None:
        try:
            while True:
                self._finish(self._channel.receive())
        except ChannelClosedError:
            self._fail_every_call(NodeLostError(f"{self._label} is gone."))
        except Exception as error:
            self._fail_every_call(error)
        self._channel.close()

    def _finish(self, reply: Reply) -> None:
        if reply.number == _EVERY_CALL and reply.error is not None:
            raise errors.unpack(*reply.error)
        call = self._unanswered.pop(reply.number)
        call.request = None
        if reply.error is None:
            call.future.set_result(reply.result)
        else:
            call.future.set_exception(errors.unpack(*reply.error))

    def _fail_every_call(self, failure: Exception) -> None:
        with self._lock:
            self._failure = failure
            while self._unanswered:
                _, call = self._unanswered.popitem()
                call.future.set_exception(failure)


class _Pending(NamedTuple):
    caller: PendingChannel
    request: Request


class Dispatcher:
    """The service's end. Each lane has a queue of requests, and a thread that answers them.

    The main lane runs on the main thread, which some simulators need.
    """

    def __init__(self, label: str, service: object) -> None:
        self._label = label
        self._service = service
        self._lanes: dict[int, queue.SimpleQueue[_Pending]] = {MAIN_LANE: queue.SimpleQueue()}
        self._lock = threading.Lock()

    def listen(self, caller: PendingChannel) -> None:
        """Takes one caller's requests until it is gone."""
        try:
            while True:
                request: Request = caller.receive()
                if request.lane is None:
                    self._answer(_Pending(caller, request))
                else:
                    self._queue_of(request.lane).put(_Pending(caller, request))
        except ChannelClosedError:
            caller.close()
        except errors.Interrupted:
            pass
        except Exception as error:
            # A request could not be read, so nothing says which call it was.
            packed = errors.pack(errors.blame(self._label, error))
            with contextlib.suppress(ChannelClosedError):
                caller.send(Reply(_EVERY_CALL, error=packed))

    def _queue_of(self, lane: int) -> queue.SimpleQueue[_Pending]:
        with self._lock:
            if lane not in self._lanes:
                self._lanes[lane] = queue.SimpleQueue()
                in_background(self.work, lane)
            return self._lanes[lane]

    def work(self, lane: int) -> None:
        """Answers the lane's requests until the process is asked to stop."""
        with contextlib.suppress(errors.Interrupted):
            while not interrupts.reason():
                with contextlib.suppress(queue.Empty):
                    self._answer(self._lanes[lane].get(timeout=interrupts.POLL_SECONDS))

    def _answer(self, pending: _Pending) -> None:
        caller, request = pending
        with contextlib.suppress(ChannelClosedError):
            try:
                result = getattr(self._service, request.method)(*request.arguments)
                caller.send(Reply(request.number, result))  # This raises if it is not plain data.
            except Exception as error:
                packed = errors.pack(errors.blame(self._label, error))
                caller.send(Reply(request.number, error=packed))
