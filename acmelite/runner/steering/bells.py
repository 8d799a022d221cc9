"""Lets a slot and its members wake each other, so that whoever waits uses no core.

A ring is an empty datagram on loopback. It only says to look at the files again, so one that is
lost costs a moment, and one from a stranger changes nothing.
"""

import contextlib
import os
import socket

SLOTS_PORT = "ACMELITE_SLOT_PORT"
"""The environment variable that tells a member where its slot's bell is."""

_LOOPBACK = "127.0.0.1"
_LONGEST_WAIT_SECONDS = 0.25  # Nobody rings for a signal, or for a process that has died.


class Bell:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((_LOOPBACK, 0))
        self._socket.settimeout(_LONGEST_WAIT_SECONDS)
        self.port: int = self._socket.getsockname()[1]

    def close(self) -> None:
        self._socket.close()

    def ring(self, port: int) -> None:
        with contextlib.suppress(OSError):
            self._socket.sendto(b"", (_LOOPBACK, port))

    def ring_slot(self) -> None:
        self.ring(int(os.environ[SLOTS_PORT]))

    def wait(self) -> int | None:
        """The port of the bell that rang this one, or None if none has for a moment."""
        try:
            _, (_, port) = self._socket.recvfrom(1)
        except TimeoutError:
            return None
        return int(port)
