"""Turns Ctrl-C, SIGTERM and timeouts into exceptions that arrive only where state is whole.

A request first only sets a flag, which loops poll with `check`. If nobody polls, a later signal
raises at once, but only inside an `interruptible` block.
"""

import concurrent.futures
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from acmelite.errors import Interrupted

T = TypeVar("T")

POLL_SECONDS = 0.05
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SPREAD_SECONDS = 2.0
"""A scheduler that signals every process of a job has reached all of them within this time."""

_ECHO_SECONDS = 0.3  # `timeout` and `uv run` deliver one Ctrl-C twice, faster than a hand can.

_reason: BaseException | None = None
_requested_at = 0.0
_is_hurried = False
_depth = 0


def request(reason: BaseException) -> None:
    """Asks this process to stop by raising `reason`. The first request wins."""
    global _reason, _requested_at
    if _reason is None:
        _requested_at, _reason = time.monotonic(), reason


def reason() -> BaseException | None:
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
    if _reason is not None:
        raise _reason


def is_interruptible() -> bool:
    return _depth > 0


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Marks a block that may be abandoned at any instruction, since it changes nothing saved."""
    global _depth
    check()
    on_main_thread = threading.current_thread() is threading.main_thread()
    _depth += on_main_thread
    try:
        yield
    except Exception:
        check()  # Native code may have wrapped the interruption in an error of its own.
        raise
    finally:
        _depth -= on_main_thread


def _on_signal(number: int, _frame: Any) -> None:
    global _is_hurried
    if number == signal.SIGINT and seconds_since_request() > _ECHO_SECONDS:
        _is_hurried = True
    if _reason is not None and _depth:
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
    if _depth and signal.getsignal(signal.SIGINT) is _on_signal:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def wait(future: "concurrent.futures.Future[T]") -> T:
    while not concurrent.futures.wait([future], POLL_SECONDS).done:
        check()
    return future.result()


def call_aside(function: Callable[[], T]) -> T:
    """Calls native code on another thread, so that this one can give up waiting for it."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return wait(future)
