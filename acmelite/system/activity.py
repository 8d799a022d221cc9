"""What each thread is doing now, so that a stall can be named."""

import itertools
import threading
from typing import NamedTuple


class Activity(NamedTuple):
    serial: int  # Tells one long activity from many short ones with the same text.
    text: str
    waiting: bool  # A wait for another node, which has a timeout of its own.


_serials = itertools.count()
# By thread, the fields of its `Activity`. Plain tuples, as environments switch at every step.
_current: dict[int, tuple[int, str, bool]] = {}


def switch(text: str, waiting: bool = False) -> None:
    """Renames the enclosing `doing` block and restarts its clock. Cheap enough for every step."""
    _current[threading.get_ident()] = (next(_serials), text, waiting)


class _Block:
    """A class, as a generator under `contextlib.contextmanager` takes twice as long."""

    def __init__(self, text: str, waiting: bool) -> None:
        self._text = text
        self._waiting = waiting

    def __enter__(self) -> None:
        self._outer = _current.get(threading.get_ident())
        switch(self._text, self._waiting)

    def __exit__(self, *_: object) -> None:
        if self._outer is None:
            del _current[threading.get_ident()]
        else:
            _serial, outer_text, outer_waiting = self._outer
            switch(outer_text, outer_waiting)


def doing(text: str, waiting: bool = False) -> _Block:
    """Names a block with a phrase that follows "is", such as "resetting environment 3"."""
    return _Block(text, waiting)


def snapshot() -> list[Activity]:
    """What every thread that is inside a `doing` block is doing."""
    return [Activity(*entry) for entry in list(_current.values())]
