"""Cuts the records of a group of environments into items as they arrive."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from acmelite import trees
from acmelite.adders import Adder, Cuts
from acmelite.experience import Outline, Records
from acmelite.replay import columns
from acmelite.replay.pages import Items, Layout
from acmelite.trees import Tree

Priority = Callable[[Outline], np.ndarray]


class NewItems(NamedTuple):
    items: Items
    priorities: np.ndarray | None  # If the agent gives first priorities.


class Unfinished(NamedTuple):
    """What a stream remembers of the items that are not complete. A row is an environment."""

    tail: list[np.ndarray]  # [E, n, ...] The leaves that cutting needs, of the latest records.
    starts: np.ndarray  # [E] The next item's first observation, within the tail.
    pages: np.ndarray  # [E, pages] The latest pages, which end where the tail does.


class Stream:
    def __init__(self, adder: Adder, layout: Layout, priority: Priority | None = None) -> None:
        self._adder, self._layout, self._priority = adder, layout, priority
        self._span = layout.span(adder.length)
        self.unfinished: Unfinished | None = None

    def _needed(self, records: Records) -> Tree:
        outcome = records.extras, records.reward, records.discount
        return records.last, trees.leaves(records.carry), outcome if self._priority else None

    def extend(self, pages: np.ndarray, records: Records) -> NewItems | None:
        """Adds [E, T] records that are stored in [E, n] pages. Returns the items they complete."""
        needed = self._needed(records)
        leaves = trees.leaves(needed)
        before = self.unfinished or Unfinished(
            tail=[leaf[:, :0] for leaf in leaves],
            starts=np.zeros(len(pages), np.int64),
            pages=np.zeros((len(pages), self._span + 1), np.int32),
        )
        leaves = columns.joined([before.tail, leaves], axis=1)
        pages = np.concatenate([before.pages, pages], axis=1)
        last, carry, outcome = trees.unflatten(needed, leaves)
        # What the policy held and made of an observation is in the record after it. A priority
        # needs that for an item's final observation too, so the newest record must wait.
        cuts = self._adder.cut_all(last[:, :-1] if outcome else last, before.starts)
        done = int(cuts.next_starts.min())
        tail = [leaf[:, done:] for leaf in leaves]
        self.unfinished = Unfinished(tail, cuts.next_starts - done, pages[:, -self._span - 1 :])
        if not len(cuts.rows):
            return None
        tail_start = pages.shape[1] * self._layout.page_steps - last.shape[1]
        own_pages, offsets = self._layout.locate(
            pages, cuts.rows, tail_start + cuts.starts, cuts.lengths, self._span
        )
        carry = [leaf[cuts.rows, cuts.starts + 1] for leaf in carry]
        items = Items(own_pages, offsets, cuts.lengths.astype(np.int32), carry)
        if not self._priority:
            return NewItems(items, None)
        return NewItems(
            items, np.asarray(self._priority(self._outline(cuts, last, outcome)), float)
        )

    def _outline(self, cuts: Cuts, last: np.ndarray, outcome: Tree) -> Outline:
        steps, lengths = np.arange(self._adder.length + 1)[:, None], cuts.lengths
        places = (cuts.rows * last.shape[1] + cuts.starts + np.minimum(steps, lengths)).T
        mask = ((steps < lengths).T & ~last.take(places))[:, :-1]
        following = np.ascontiguousarray(places + 1)

        def gather(leaf: np.ndarray) -> np.ndarray:
            return leaf.reshape(last.size, *leaf.shape[2:]).take(following, axis=0)

        extras, reward, discount = trees.map_leaves(gather, outcome)
        return Outline(extras, reward[:, :-1] * mask, discount[:, :-1] * mask, mask)
