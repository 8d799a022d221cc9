"""Cuts the records of a group of environments into items as they arrive."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from acmelite import trees
from acmelite.adders import Adder, Cuts
from acmelite.experience import Outline, Records
from acmelite.replay import columns
from acmelite.replay.pages import Items, Layout, by_address
from acmelite.trees import Tree

Priority = Callable[[Outline], np.ndarray]


class NewItems(NamedTuple):
    items: Items
    priorities: np.ndarray | None  # If the agent gives first priorities.

    @property
    def size(self) -> int:
        return len(self.items.length)


class Unfinished(NamedTuple):
    """What a stream remembers of the items that are not complete, for each of E environments."""

    tail: list[np.ndarray]  # [E, n, ...] The latest records' `last`, carry and outcome leaves.
    starts: np.ndarray  # [E] The next item's first observation, within the tail.
    pages: np.ndarray  # [E, pages] The latest pages, which end where the tail does.


class _Carries:
    """The leaves of the latest records' carries. They are large, so each is copied only once."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._rings: list[np.ndarray] = []  # [E, capacity, ...] Record t is at t % capacity.
        self._record_count = 0

    def _places(self, count: int) -> np.ndarray:
        """Of the latest `count` records."""
        return np.arange(self._record_count - count, self._record_count) % self._capacity

    def append(self, leaves: list[np.ndarray]) -> None:
        if not leaves:
            return
        if not self._rings:
            for leaf in leaves:
                shape = (len(leaf), self._capacity, *leaf.shape[2:])
                self._rings.append(np.zeros(shape, leaf.dtype))
        count = leaves[0].shape[1]
        self._record_count += count
        for ring, leaf in zip(self._rings, leaves, strict=True):
            ring[:, self._places(count)] = leaf

    def latest(self, count: int) -> list[np.ndarray]:
        return [ring[:, self._places(count)] for ring in self._rings]

    def at_starts(self, cuts: Cuts, count: int) -> list[np.ndarray]:
        """At the first observation of each item that was cut from the latest `count` records."""
        if not self._rings:
            return []
        places = self._places(count)[cuts.starts + 1]
        return [ring[cuts.environments, places] for ring in self._rings]


class Stream:
    """Keeps the *tail* of a group's records: those from the earliest unfinished item on.

    What the policy held and made of an observation is in the record after that observation.
    """

    def __init__(self, adder: Adder, layout: Layout, priority: Priority | None = None) -> None:
        self._adder = adder
        self._layout = layout
        self._priority = priority
        self._span = layout.span(adder.length)
        self._last = np.zeros((0, 0), bool)  # [E, n] Which records of the tail end an episode.
        self._outcomes: list[np.ndarray] = []  # [E, n, ...] The leaves that `priority` needs.
        self._starts = np.zeros(0, np.int64)  # [E] Of the next item, within the tail.
        self.pages = np.zeros((0, 0), np.int32)
        # There is room for the longest tail, a page of new records, and one to spare.
        self._carries = _Carries(capacity=adder.length + 2 + layout.page_steps + 1)

    def save(self) -> Unfinished:
        carries = self._carries.latest(self._last.shape[1])
        return Unfinished([self._last, *carries, *self._outcomes], self._starts, self.pages)

    def restore(self, unfinished: Unfinished, record: Records) -> None:
        carries_end = 1 + len(trees.leaves(record.carry))
        self._last = unfinished.tail[0]
        self._carries.append(unfinished.tail[1:carries_end])
        self._outcomes = unfinished.tail[carries_end:]
        self._starts = unfinished.starts
        self.pages = unfinished.pages

    def extend(self, pages: np.ndarray, records: Records) -> NewItems | None:
        """Adds [E, T] records that are stored in [E, n] pages. Returns the items they complete."""
        self._append(pages, records)
        # A priority needs the record after an item's final observation, so the newest must wait.
        last = self._last[:, :-1] if self._priority else self._last
        cuts = self._adder.cut_all(last, self._starts)
        new = self._items(cuts, records) if len(cuts.starts) else None
        self._advance(cuts.next_starts)
        return new

    def _append(self, pages: np.ndarray, records: Records) -> None:
        outcomes = trees.leaves(_outcomes_for_priority(records)) if self._priority else []
        if len(self._starts):
            self._last = np.concatenate([self._last, records.last], axis=1)
            pairs = zip(self._outcomes, outcomes, strict=True)
            self._outcomes = [np.concatenate(pair, axis=1) for pair in pairs]
        else:
            self._last = records.last
            self._outcomes = outcomes
            self._starts = np.zeros(len(pages), np.int64)
            self.pages = np.zeros((len(pages), self._span + 1), np.int32)
        self.pages = np.concatenate([self.pages, pages], axis=1)
        self._carries.append(trees.leaves(records.carry))

    def _advance(self, next_starts: np.ndarray) -> None:
        """Forgets the records before the earliest of these starts."""
        done = int(columns.smallest(next_starts))
        self._last = self._last[:, done:]
        self._outcomes = [leaf[:, done:] for leaf in self._outcomes]
        self._starts = next_starts - done
        self.pages = self.pages[:, -self._span - 1 :]

    def _items(self, cuts: Cuts, records: Records) -> NewItems:
        tail_length = self._last.shape[1]
        tail_start = self.pages.shape[1] * self._layout.page_steps - tail_length
        carry = self._carries.at_starts(cuts, tail_length)
        items = self._layout.locate(self.pages, cuts, tail_start, self._span, carry)
        if self._priority is None:
            return NewItems(items, None)
        return NewItems(items, np.asarray(self._priority(self._outline(cuts, records)), float))

    def _outline(self, cuts: Cuts, records: Records) -> Outline:
        """`records` gives the structure. A short item repeats its final step as padding."""
        steps = np.arange(self._adder.length + 1)[:, None]
        first_places = cuts.environments * self._last.shape[1] + cuts.starts
        places = (first_places + np.minimum(steps, cuts.lengths)).T  # In the flattened tail.
        is_real = (steps < cuts.lengths).T
        mask = (is_real & ~self._last.take(places))[:, :-1]
        following = np.ascontiguousarray(places + 1)
        leaves = [by_address(leaf).take(following, axis=0) for leaf in self._outcomes]
        extras, reward, discount = trees.unflatten(_outcomes_for_priority(records), leaves)
        reward = np.where(mask, reward[:, :-1], 0)
        discount = np.where(mask, discount[:, :-1], 0)
        return Outline(extras, reward, discount, mask)


def _outcomes_for_priority(records: Records) -> Tree:
    return records.extras, records.reward, records.discount
