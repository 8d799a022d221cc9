"""Steps stored once, in chunks that items share, and batches read straight out of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import zstandard

from acmelite import trees
from acmelite.experience import Frames, Records, Trajectory
from acmelite.wire import codec

_LARGEST_PACKED = 1024  # Bytes per step. Smaller leaves share one array, and so one copy.


class Chunk:
    """Consecutive records of one environment: a list of arrays, or all of them compressed."""

    __slots__ = ("data", "length")

    def __init__(self, length: int, data: list[np.ndarray] | bytes) -> None:
        self.length, self.data = length, data


class Window:
    """An item: `length` transitions from the observation at `start` within its `chunks`."""

    __slots__ = ("carry", "chunks", "length", "start")

    def __init__(self, chunks: tuple[Chunk, ...], start: int, length: int, carry: Any) -> None:
        self.chunks, self.start, self.length, self.carry = chunks, start, length, carry


def _aligned_empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    storage = np.empty(math.prod(shape) * dtype.itemsize + codec.ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, storage, -storage.ctypes.data % codec.ALIGNMENT)


class ChunkFormat:
    """Writes and reads the chunks of one run, on one thread.

    `record` is one record, for its shapes. Chunks hold all of it but the carry, which is large
    and needed only where an item starts.
    """

    def __init__(self, record: Records, frame_stack: int, compress: bool) -> None:
        self.record, self.compress = record, compress
        self.history = frame_stack - 1
        self._stored = record._replace(carry=None)
        leaves = trees.leaves(self._stored)
        self._large = [i for i, leaf in enumerate(leaves) if leaf.nbytes > _LARGEST_PACKED]
        small = [(str(i), x.dtype, x.shape) for i, x in enumerate(leaves) if i not in self._large]
        self._packing = np.dtype(small, align=True)
        # One step of each of a chunk's arrays: the small leaves together, then each large one.
        self._leaves = [np.zeros(self._packing.itemsize, np.uint8)]
        self._leaves += [leaves[index] for index in self._large]
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def write(self, records: Records) -> Chunk:
        leaves, length = trees.leaves(records._replace(carry=None)), len(records.last)
        packed = np.zeros((length, self._packing.itemsize), np.uint8)
        fields = packed.view(self._packing)[:, 0]
        for name in self._packing.names or ():
            fields[name] = leaves[int(name)]
        chunk = Chunk(length, [packed, *(leaves[index] for index in self._large)])
        return Chunk(chunk.length, self.compressed(chunk)) if self.compress else chunk

    def compressed(self, chunk: Chunk) -> bytes:
        if isinstance(chunk.data, bytes):
            return chunk.data
        data = self._compressor.compress(b"".join(map(codec.raw_bytes, chunk.data)))
        return bytes(memoryview(data))  # The compressor's result keeps its worst-case allocation.

    def arrays(self, chunk: Chunk) -> list[np.ndarray]:
        if not isinstance(chunk.data, bytes):
            return chunk.data
        data, offset, arrays = self._decompressor.decompress(chunk.data), 0, []
        for leaf in self._leaves:
            arrays.append(np.ndarray((chunk.length, *leaf.shape), leaf.dtype, data, offset))
            offset += arrays[-1].nbytes
        return arrays

    def _copy(self, window: Window, targets: list[np.ndarray], row: int) -> None:
        """Fills `row` of each target with the window's records, between zeros."""
        position = self.history - window.start  # Where the first chunk's first record belongs.
        begin, end = max(position, 0), self.history + window.length + 1
        if begin or end < targets[0].shape[1]:
            for target in targets:
                target[row, :begin] = target[row, end:] = 0
        for chunk in window.chunks:
            low, high = max(position, 0), min(position + chunk.length, end)
            for target, source in zip(targets, self.arrays(chunk), strict=True):
                target[row, low:high] = source[low - position : high - position]
            position += chunk.length

    def read(self, windows: Sequence[Window], length: int) -> Trajectory:
        """A batch padded to `length` transitions. Each frame is copied once."""
        shape = len(windows), self.history + length + 1
        targets = [_aligned_empty((*shape, *leaf.shape), leaf.dtype) for leaf in self._leaves]
        for row, window in enumerate(windows):
            self._copy(window, targets, row)
        fields = targets[0].view(self._packing)[..., 0]
        leaves = {int(name): fields[name].copy() for name in self._packing.names or ()}
        leaves |= zip(self._large, targets[1:], strict=True)
        padded = trees.unflatten(self._stored, [leaves[index] for index in sorted(leaves)])
        records = trees.map_leaves(lambda x: x[:, self.history :], padded)
        lengths = np.array([window.length for window in windows])
        columns = zip(*(window.carry for window in windows), strict=True)
        carry = trees.unflatten(self.record.carry, [np.stack(column) for column in columns])
        if self.history:
            records = records._replace(observation=Frames(padded.observation, records.episode_step))
        return trajectory(records, lengths, carry)

    def blank(self, size: int, length: int) -> Trajectory:
        zeros = [np.zeros((length + 1, *leaf.shape), leaf.dtype) for leaf in self._leaves]
        carry = tuple(trees.leaves(self.record.carry))
        return self.read([Window((Chunk(length + 1, zeros),), 0, length, carry)] * size, length)


def trajectory(records: Records, lengths: np.ndarray, carry: trees.Tree) -> Trajectory:
    """From [B, T + 1] records, of which the first `lengths + 1` are real."""
    real = np.arange(records.last.shape[1]) <= lengths[:, None]
    outcome = records.action, records.extras, records.reward, records.discount
    action, extras, reward, discount = trees.map_leaves(lambda x: x[:, 1:], outcome)
    first, mask = (records.episode_step == 0) & real, real[:, 1:] & ~records.last[:, :-1]
    previous_reward = records.reward[:, 0]
    return Trajectory(
        records.observation, first, action, extras, reward, discount, mask, carry, previous_reward
    )
