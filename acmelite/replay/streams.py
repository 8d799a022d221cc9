"""Cuts one environment's records into items as they arrive."""

from collections.abc import Callable

import numpy as np

from acmelite import trees
from acmelite.adders import Adder
from acmelite.experience import Outline, Records
from acmelite.replay.chunks import Chunk, Window

Priority = Callable[[Outline], np.ndarray]
Item = tuple[Window, float | None]  # With its first priority, if the agent gives one.


class Stream:
    """Remembers the records from the start of the next item onwards."""

    def __init__(self, adder: Adder, history: int, priority: Priority | None = None) -> None:
        self._adder, self._history, self._priority = adder, history, priority
        self.chunks: list[Chunk] = []
        self.start = 0  # The next item's first observation, counted within `chunks`.
        self.tail: list[np.ndarray] = []  # The leaves of `_needed`, from that observation on.

    def _needed(self, records: Records) -> trees.Tree:
        outcome = records.extras, records.reward, records.discount
        return records.last, records.carry, outcome if self._priority else None

    def extend(self, chunk: Chunk, records: Records) -> list[Item]:
        """Adds `records`, which `chunk` stores, and returns the items that they complete."""
        needed = self._needed(records)
        leaves = trees.leaves(needed)
        if self.tail:
            leaves = [np.concatenate(pair) for pair in zip(self.tail, leaves, strict=True)]
        ends, carry, outcome = trees.unflatten(needed, leaves)
        # What the policy held and made of an observation is in the record after it. A priority
        # needs that for an item's final observation too, so the newest record must wait.
        last, carries = ends[: len(ends) - bool(outcome)].tolist(), trees.leaves(carry)
        self.chunks.append(chunk)
        windows: list[Window] = []
        offset, offsets = 0, []
        while len(last) - offset >= 2:
            cut = self._adder.cut(last[offset : offset + self._adder.length + 1])
            if cut is None:
                break
            if cut.length:
                chunks = self._chunks_to(self.start + cut.length)
                if windows and windows[-1].chunks == chunks:
                    chunks = windows[-1].chunks  # One tuple for many items saves memory.
                state = tuple(leaf[offset + 1].copy() for leaf in carries)
                windows.append(Window(chunks, self.start, cut.length, state))
                offsets.append(offset)
            offset += cut.advance
            self.start += cut.advance
            while self.start - self._history >= self.chunks[0].length:
                self.start -= self.chunks.pop(0).length
        self.tail = [leaf[offset:] for leaf in leaves]
        if not (self._priority and windows):
            return [(window, None) for window in windows]
        outline = self._outline(offsets, [window.length for window in windows], ends, outcome)
        return list(zip(windows, self._priority(outline).tolist(), strict=True))

    def _outline(
        self, offsets: list[int], lengths: list[int], ends: np.ndarray, outcome: trees.Tree
    ) -> Outline:
        steps, limits = np.arange(self._adder.length + 1), np.array(lengths)[:, None]
        places = np.array(offsets)[:, None] + np.minimum(steps, limits)
        mask = ((steps < limits) & ~ends[places])[:, :-1]
        extras, reward, discount = trees.map_leaves(lambda leaf: leaf[places + 1], outcome)
        return Outline(extras, reward[:, :-1] * mask, discount[:, :-1] * mask, mask)

    def _chunks_to(self, position: int) -> tuple[Chunk, ...]:
        count = 0
        while position >= 0:
            position -= self.chunks[count].length
            count += 1
        return tuple(self.chunks[:count])
