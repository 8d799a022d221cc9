"""Mailboxes: pieces of shared memory that a channel uses again and again for its large messages.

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
_BODY_OFFSET = codec.ALIGNMENT
_FREE = 0
_IN_USE = 1


class Posted(NamedTuple):
    number: int
    new_file: shared.Shared | None  # It must travel with the message if the mailbox is new.


def _mapped(descriptor: int) -> np.ndarray:
    return np.frombuffer(shared.take(descriptor, writable=True), np.uint8)


def _fill(mailbox: np.ndarray, body: Sequence[codec.Buffer]) -> None:
    mailbox[0] = _IN_USE
    start = _BODY_OFFSET
    for buffer in body:
        mailbox[start : start + len(buffer)] = np.frombuffer(buffer, np.uint8)
        start += len(buffer)


class Outgoing:
    """The sender's side. One thread at a time may post."""

    def __init__(self, largest_bytes: float) -> None:
        self._largest_bytes = largest_bytes
        self._mailboxes: dict[int, np.ndarray] = {}

    def post(self, body: Sequence[codec.Buffer], body_bytes: int) -> Posted | None:
        """Puts a message in a mailbox. None if it is too large, or if too many are in use."""
        free = [number for number, mailbox in self._mailboxes.items() if mailbox[0] == _FREE]
        for number in free:
            if _BODY_OFFSET + body_bytes <= len(self._mailboxes[number]):
                _fill(self._mailboxes[number], body)
                return Posted(number, new_file=None)
        # A new mailbox takes the place of a free one that is too small, if there is one.
        number = free[0] if free else len(self._mailboxes)
        if number == _MOST_MAILBOXES or body_bytes > self._largest_bytes:
            return None
        flag = bytes([_IN_USE]).ljust(_BODY_OFFSET, b"\x00")
        room_to_grow = bytes(body_bytes // 16)
        file = shared.Shared([flag, *body, room_to_grow])
        self._mailboxes[number] = _mapped(os.dup(file.fileno()))
        return Posted(number, file)


class Incoming:
    """The receiver's side. It holds `most_held` messages in place at most, and copies others."""

    def __init__(self, most_held: int | None) -> None:
        self._most_held = most_held
        self._mailboxes: dict[int, np.ndarray] = {}
        self._held: set[int] = set()

    def add(self, number: int, descriptor: int) -> None:
        self._mailboxes[number] = _mapped(descriptor)

    def collect(self, number: int, body_bytes: int) -> memoryview:
        """The message in a mailbox. The mailbox is free again once no view of it is left."""
        mailbox = self._mailboxes[number]
        if self._most_held is not None and len(self._held) >= self._most_held:
            body = mailbox[_BODY_OFFSET : _BODY_OFFSET + body_bytes].copy()
            mailbox[0] = _FREE
            return body.data
        # A view of a NumPy slice would refer to the whole mailbox, and let the slice die. A view
        # of a ctypes array keeps that array alive, so its end tells when the last view has gone.
        content_type = ctypes.c_ubyte * (len(mailbox) - _BODY_OFFSET)
        content = content_type.from_buffer(mailbox.data, _BODY_OFFSET)
        self._held.add(number)
        release = weakref.finalize(content, _release, mailbox, number, self._held, os.getpid())
        release.atexit = False
        return memoryview(content)[:body_bytes]


def _release(mailbox: np.ndarray, number: int, held: set[int], receiver_pid: int) -> None:
    if os.getpid() == receiver_pid:  # A forked child must not free what its parent still holds.
        held.discard(number)
        mailbox[0] = _FREE
