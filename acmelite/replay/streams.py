"""Cuts one environment's records into items as they arrive."""

import numpy as np

from acmelite import trees
from acmelite.adders import Adder
from acmelite.experience import Records
from acmelite.replay.chunks import Chunk, Window


class Stream:
    """Remembers the records from the start of the next item onwards."""

    def __init__(self, adder: Adder, history: int) -> None:
        self._adder, self._history = adder, history
        self.chunks: list[Chunk] = []
        self.start = 0  # The next item's first observation, counted within `chunks`.
        self.last: list[bool] = []  # From that observation on.
        self.carries: list[np.ndarray] = []  # The leaves of the records' carry, likewise.

    def extend(self, chunk: Chunk, records: Records) -> list[Window]:
        """Adds `records`, which `chunk` stores, and returns the items that they complete."""
        carries = trees.leaves(records.carry)
        if self.last:
            carries = [np.concatenate(pair) for pair in zip(self.carries, carries, strict=True)]
        self.chunks.append(chunk)
        self.last += records.last.tolist()
        windows: list[Window] = []
        offset = 0
        while len(self.last) - offset >= 2:
            cut = self._adder.cut(self.last[offset : offset + self._adder.length + 1])
            if cut is None:
                break
            if cut.length:
                # The state at an observation is in the record of the action that followed it.
                carry = tuple(leaf[offset + 1].copy() for leaf in carries)
                chunks = self._chunks_to(self.start + cut.length)
                if windows and windows[-1].chunks == chunks:
                    chunks = windows[-1].chunks  # One tuple for many items saves memory.
                windows.append(Window(chunks, self.start, cut.length, carry))
            offset += cut.advance
            self.start += cut.advance
            while self.start - self._history >= self.chunks[0].length:
                self.start -= self.chunks.pop(0).length
        self.last = self.last[offset:]
        self.carries = [leaf[offset:] for leaf in carries]
        return windows

    def _chunks_to(self, position: int) -> tuple[Chunk, ...]:
        count = 0
        while position >= 0:
            position -= self.chunks[count].length
            count += 1
        return tuple(self.chunks[:count])
