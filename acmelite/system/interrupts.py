"""Turns Ctrl-C, SIGTERM and timeouts into exceptions that arrive only where state is whole.

A request first only sets a flag, which loops poll with `check`. If nobody polls, a later signal
raises at once, but only inside an `interruptible` block.
"""

import concurrent.futures
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import TypeVar

from acmelite.errors import Interrupted
from acmelite.system.threads import in_background

T = TypeVar("T")

POLL_SECONDS = 0.05
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SPREAD_SECONDS = 2.0
"""A scheduler that signals every process of a job has reached all of them within this time."""

_ECHO_SECONDS = 0.3  # `timeout` and `uv run` deliver one Ctrl-C twice, faster than a hand can.

_reason: BaseException | None = None
_requested_at = 0.0
_is_hurried = False
_interruptible_depth = 0  # How many `interruptible` blocks the main thread is in.


def request(reason: BaseException) -> None:
    """Asks this process to stop by raising `reason`. The first request wins."""
    global _reason, _requested_at
    if _reason is None:
        _requested_at = time.monotonic()
        _reason = reason


def reason() -> BaseException | None:
    """What `check` would raise."""
    return _reason


def seconds_since_request() -> float:
    return 0.0 if _reason is None else time.monotonic() - _requested_at


def is_hurried() -> bool:
    """Whether the user pressed Ctrl-C when the process was stopping already.

    No other signal means that. Schedulers and parents repeat theirs, and end with SIGKILL.
    """
    return _is_hurried


def await_request() -> None:
    """Another process of the job got a stop signal. Gives it time to reach this one as well."""
    deadline = time.monotonic() + SPREAD_SECONDS
    while _reason is None and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def handled_signals() -> list[signal.Signals]:
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [number for number in STOP_SIGNALS if not (is_under_nohup and number == signal.SIGHUP)]


def check() -> None:
    """Raises if this process has been asked to stop. Call it where stopping is safe."""
    if _reason is not None:
        raise _reason


def is_interruptible() -> bool:
    return _interruptible_depth > 0


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Marks a block that may be abandoned at any instruction, since it changes nothing saved."""
    global _interruptible_depth
    check()
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread:
        _interruptible_depth += 1
    try:
        yield
    except Exception:
        check()  # Native code may have wrapped the interruption in an error of its own.
        raise
    finally:
        if on_main_thread:
            _interruptible_depth -= 1


def _on_signal(number: int, _frame: FrameType | None) -> None:
    global _is_hurried
    if number == signal.SIGINT and seconds_since_request() > _ECHO_SECONDS:
        _is_hurried = True
    if _reason is not None and is_interruptible():
        raise _reason
    request(Interrupted(number))


@contextlib.contextmanager
def handling_signals() -> Iterator[None]:
    """Handles the stop signals inside the block. Only the main thread can."""
    global _reason, _is_hurried
    previous = {}
    if threading.current_thread() is threading.main_thread():
        previous = {number: signal.signal(number, _on_signal) for number in handled_signals()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _reason = None
        _is_hurried = False


def force() -> None:
    """From another thread: raises the pending request inside an interruptible block."""
    if is_interruptible() and signal.getsignal(signal.SIGINT) is _on_signal:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def wait_for_any(futures: Sequence[concurrent.futures.Future[T]]) -> None:
    """Returns when one of the futures is done, and raises if the process is asked to stop first."""
    first = concurrent.futures.FIRST_COMPLETED
    while not concurrent.futures.wait(futures, POLL_SECONDS, return_when=first).done:
        check()


def wait(future: concurrent.futures.Future[T]) -> T:
    """As `future.result()`, but it raises if the process is asked to stop first."""
    wait_for_any([future])
    return future.result()


def call_aside(function: Callable[[], T]) -> T:
    """Calls native code on another thread, so that this one can give up waiting for it."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    in_background(work)
    return wait(future)
