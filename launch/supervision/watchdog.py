"""Ends a wait in this very process, on a signal or a timeout, even inside native code."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

from acmelite.errors import Interrupted
from acmelite.launch.supervision.stalls import StallMonitor, Supervision
from acmelite.system import activity, interrupts

_TICK_SECONDS = 0.1
_FORCE_SECONDS = 0.7  # Code that polls has stopped by then.
_ABANDON_SECONDS = 3.0  # Code that runs any Python at all has stopped by then.

_rescues: list[Callable[[], None]] = []


@contextlib.contextmanager
def rescue(save: Callable[[], None]) -> Iterator[None]:
    """Has `save` called, from another thread, if the process must be abandoned inside the block."""
    _rescues.append(save)
    try:
        yield
    finally:
        _rescues.remove(save)


def _in_debugger() -> bool:
    if "pydevd" in sys.modules:
        return True
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and frame.f_globals.get("__name__") not in ("bdb", "pdb"):
        frame = frame.f_back
    return frame is not None


def _is_interactive() -> bool:
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


def _abandon(supervision: Supervision) -> None:
    """Saves what can be saved, and ends the process without waiting for its main thread."""
    reason = interrupts.reason()
    try:
        for save in reversed(_rescues):
            save()
        cause = "" if isinstance(reason, Interrupted) else f"{reason} "
        supervision.on_notice(f"{cause}Native code does not return, so the process ends here.")
    finally:
        os._exit(128 + reason.signal_number if isinstance(reason, Interrupted) else 1)


def _watch(label: Callable[[], str], supervision: Supervision, finished: threading.Event) -> None:
    """Turns a timeout into a request to stop, and presses a request that is not followed."""
    monitor = StallMonitor(supervision)
    has_forced = False
    while not finished.wait(_TICK_SECONDS):
        activities = [] if _in_debugger() else activity.snapshot()
        for error in monitor.update({label(): activities}).values():
            interrupts.request(error)
        waited_seconds = interrupts.seconds_since_request()
        if waited_seconds < _FORCE_SECONDS or not interrupts.is_interruptible():
            continue
        if has_forced and waited_seconds >= _ABANDON_SECONDS and not _is_interactive():
            _abandon(supervision)
        interrupts.force()
        has_forced = True


@contextlib.contextmanager
def watching(label: Callable[[], str], supervision: Supervision) -> Iterator[None]:
    """Handles stop signals and timeouts inside the block. `label()` names the node at work."""
    finished = threading.Event()
    thread = threading.Thread(target=_watch, args=(label, supervision, finished), daemon=True)
    with interrupts.handling_signals():
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
