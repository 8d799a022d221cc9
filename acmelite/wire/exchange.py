"""Requests and replies over a Unix socket, the large ones in shared memory that is used again.

Fresh shared memory costs several times what a copy does, in page faults.
"""

import contextlib
import ctypes
import mmap
import os
import socket
import struct
import weakref
from typing import Any

import numpy as np

from acmelite import trees
from acmelite.wire import codec, shared
from acmelite.wire.channel import ChannelClosedError

# The body's length, the slot that it is in, and a bit for each of the other side's that is in use.
_HEADER = struct.Struct("<QbB")
_INLINE, _SLOTS, _LARGEST_INLINE = -1, 4, 64 * 1024


class Exchange:
    """The two sides must take turns to send.

    With `copying`, what arrives is in memory of its own. Otherwise its arrays may be views of a
    slot, which the sender leaves alone for as long as one of them is alive.
    """

    def __init__(self, connection: socket.socket, copying: bool) -> None:
        self._socket, self._copying = connection, copying
        self._own: dict[int, mmap.mmap] = {}
        self._theirs: dict[int, mmap.mmap] = {}
        self._held: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._held_by_them = 0

    def send(self, message: trees.Tree) -> None:
        buffers, slot, descriptors = codec.encode(message), _INLINE, []
        length = sum(map(len, buffers))
        with contextlib.ExitStack() as stack:
            if length > _LARGEST_INLINE:
                slot = next(i for i in range(_SLOTS) if not self._held_by_them >> i & 1)
                if slot not in self._own or len(self._own[slot]) < length:
                    descriptors.append(shared.anonymous_file())
                    stack.callback(os.close, descriptors[0])
                    os.ftruncate(descriptors[0], 2 * length)  # Untouched pages take no memory.
                    self._own[slot] = mmap.mmap(descriptors[0], 2 * length)
                self._own[slot].seek(0)
                while buffers:
                    self._own[slot].write(buffers.pop(0))
            held = sum(1 << each for each in list(self._held))
            data = b"".join([_HEADER.pack(length, slot, held), *buffers])
            try:
                sent = socket.send_fds(self._socket, [data], descriptors) if descriptors else 0
                if sent < len(data):
                    self._socket.sendall(data[sent:])
            except OSError as error:
                raise ChannelClosedError from error

    def _read(self, count: int) -> bytearray:
        data = bytearray()
        while len(data) < count:
            if not (part := self._socket.recv(count - len(data))):
                raise ChannelClosedError
            data += part
        return data

    def receive(self) -> trees.Tree:
        try:
            start, descriptors, _, _ = socket.recv_fds(self._socket, _HEADER.size, 1)
            header = start + self._read(_HEADER.size - len(start))
            length, slot, self._held_by_them = _HEADER.unpack(header)
            if slot == _INLINE:
                return codec.decode(self._read(length))
        except OSError as error:
            raise ChannelClosedError from error
        for descriptor in descriptors:
            with open(descriptor, "r+b") as file:
                self._theirs[slot] = mmap.mmap(file.fileno(), 0)
        if self._copying or len(self._held) == _SLOTS - 1:  # One slot always stays free.
            return codec.decode(np.frombuffer(self._theirs[slot], np.uint8, length).copy())
        # NumPy's views keep this very object alive, where they would skip an array of its own.
        self._held[slot] = body = (ctypes.c_char * len(self._theirs[slot])).from_buffer(
            self._theirs[slot]
        )
        return codec.decode(body)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # Wakes a thread that is receiving.
        self._socket.close()
