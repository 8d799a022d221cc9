"""Shared memory that a channel uses again and again for its large messages.

Fresh shared memory costs several times what a copy does: its pages are allocated, cleared, mapped
and freed. A mailbox's first byte says whether the receiver still holds the message in it.
"""

import ctypes
import os
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acmelite.wire import codec, shared

_MOST_MAILBOXES = 128
_LARGEST_MESSAGE = 64 * 2**20  # A larger one is too rare to keep memory for.
_HEADER = codec.ALIGNMENT


class Posted(NamedTuple):
    number: int
    new_file: shared.Shared | None  # It must travel with the message if the mailbox is new.


def _mapped(descriptor: int) -> np.ndarray:
    return np.frombuffer(shared.take(descriptor, writable=True), np.uint8)


class Outgoing:
    """One thread at a time may post."""

    def __init__(self) -> None:
        self._mailboxes: dict[int, np.ndarray] = {}

    def post(self, buffers: Sequence[bytes | memoryview], length: int) -> Posted | None:
        """None if the message is too large, or if the receiver holds too many."""
        free = [number for number, mailbox in self._mailboxes.items() if not mailbox[0]]
        for number in free:
            if _HEADER + length <= len(mailbox := self._mailboxes[number]):
                mailbox[0], start = True, _HEADER
                for buffer in buffers:
                    mailbox[start : start + len(buffer)] = np.frombuffer(buffer, np.uint8)
                    start += len(buffer)
                return Posted(number, None)
        number = free[0] if free else len(self._mailboxes)
        if number == _MOST_MAILBOXES or length > _LARGEST_MESSAGE:
            return None
        room_to_grow = bytes(length // 16)
        file = shared.Shared([b"\x01".ljust(_HEADER, b"\x00"), *buffers, room_to_grow])
        self._mailboxes[number] = _mapped(os.dup(file.fileno()))
        return Posted(number, file)


class Incoming:
    def __init__(self) -> None:
        self._mailboxes: dict[int, np.ndarray] = {}

    def add(self, number: int, descriptor: int) -> None:
        self._mailboxes[number] = _mapped(descriptor)

    def collect(self, number: int, length: int) -> memoryview:
        """The message, in place. Its mailbox is free again once no view of it is left."""
        mailbox = self._mailboxes[number]
        # NumPy's views keep this very object alive, where they would skip an array of its own.
        content = (ctypes.c_ubyte * (len(mailbox) - _HEADER)).from_buffer(mailbox.data, _HEADER)
        weakref.finalize(content, mailbox.put, 0, False).atexit = False
        return memoryview(content).toreadonly()[:length]
