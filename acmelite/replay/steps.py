"""The content of a store's pages: each step's observation, and its outcome.

An outcome is the rest of a record: the action, the extras, the reward and so on. The carry is not
part of it, as only an item's start needs one.
"""

from typing import NamedTuple

import numpy as np

from acmelite import trees
from acmelite.experience import Records
from acmelite.replay import columns, pages
from acmelite.replay.frames import Compressed, FrameStorage, InShard
from acmelite.replay.pages import Layout


class PageContent(NamedTuple):
    """Pages as they leave a store, for a checkpoint or for Reverb."""

    outcomes: np.ndarray  # [pages, page_steps, bytes]
    frames: Compressed


def _outcomes(records: Records) -> Records:
    return records._replace(carry=None, observation=None)


class Steps:
    """`record` is one record, for its shapes. One thread at a time may call."""

    outcomes: Records
    """Views of every step's outcome, with its address as the first axis of each leaf."""

    def __init__(self, record: Records, layout: Layout, frames: FrameStorage) -> None:
        self.record = record
        self.layout = layout
        self.frames = frames
        # A step's outcome lies in one piece, so that one read from memory fetches all of it.
        fields = [("", leaf.dtype, leaf.shape) for leaf in trees.leaves(_outcomes(record))]
        self._fields = np.dtype(fields, align=True)
        self._page_shape = (layout.page_steps, self._fields.itemsize)
        self._keep(np.zeros((1, *self._page_shape), np.uint8))

    def _keep(self, packed: np.ndarray) -> None:
        self._packed = packed
        leaves = self._leaves_of(pages.by_address(packed))
        self.outcomes = trees.unflatten(_outcomes(self.record), leaves)

    def _leaves_of(self, packed: np.ndarray) -> list[np.ndarray]:
        """Views of the leaves within [..., bytes] outcomes."""
        outcomes = np.ndarray(packed.shape[:-1], self._fields, packed)
        return [outcomes[name] for name in self._fields.names or ()]

    def packed(self, records: Records) -> np.ndarray:
        """The outcomes of [E, T] records, as [pages, page_steps, bytes]."""
        leaves = pages.paginated(_outcomes(records), self.layout.page_steps)
        packed = np.zeros((len(leaves[0]), *self._page_shape), np.uint8)
        for field, leaf in zip(self._leaves_of(packed), leaves, strict=True):
            field[...] = leaf
        return packed

    def write(self, page_numbers: np.ndarray, records: Records) -> None:
        """Stores [E, T] records, whose observations may be `Compressed` or `InShard`."""
        observations = records.observation
        if not isinstance(observations, (Compressed, InShard)):
            observations = pages.paginated(observations, self.layout.page_steps)
        self._write_outcomes(page_numbers, self.packed(records))
        self.frames.write(page_numbers, observations)

    def _write_outcomes(self, page_numbers: np.ndarray, packed: np.ndarray) -> None:
        highest = int(columns.largest(page_numbers))
        if highest >= len(self._packed):
            self._keep(columns.grown(self._packed, highest + highest // 2 + 1))
        self._packed[page_numbers] = packed

    def export(self, page_numbers: np.ndarray) -> PageContent:
        return PageContent(self._packed[page_numbers], self.frames.export(page_numbers))

    def load(self, page_numbers: np.ndarray, content: PageContent) -> None:
        """Undoes `export`. The outcomes may have lost their shape."""
        packed = content.outcomes.reshape(len(page_numbers), *self._page_shape)
        self._write_outcomes(page_numbers, packed)
        self.frames.write(page_numbers, content.frames)
