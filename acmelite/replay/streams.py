"""Cuts the records of a group of environments into items as they arrive."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from acmelite import trees
from acmelite.adders import Adder, Cuts
from acmelite.experience import Outline, Records
from acmelite.replay.pages import Items, Layout
from acmelite.trees import Tree

Priority = Callable[[Outline], np.ndarray]


class NewItems(NamedTuple):
    items: Items
    priorities: np.ndarray | None  # If the agent gives first priorities.


class Unfinished(NamedTuple):
    """What a stream remembers of the items that are not complete. A row is an environment."""

    tail: list[np.ndarray]  # [E, n, ...] The latest records' `last`, carry and outcome leaves.
    starts: np.ndarray  # [E] The next item's first observation, within the tail.
    pages: np.ndarray  # [E, pages] The latest pages, which end where the tail does.


class Stream:
    def __init__(self, adder: Adder, layout: Layout, priority: Priority | None = None) -> None:
        self._adder, self._layout, self._priority = adder, layout, priority
        self._span = layout.span(adder.length)
        self._last = np.zeros((0, 0), bool)  # [E, n] Of the records from the earliest start on.
        self._outcome: list[np.ndarray] = []  # The leaves that priorities need, of the same.
        self._starts = np.zeros(0, np.int64)
        self.pages = np.zeros((0, 0), np.int32)
        # Carries are large, so each is copied only once: into a ring, at its tick.
        self._carries: list[np.ndarray] = []
        self._ring_size, self._ticks = adder.length + layout.page_steps + 3, 0

    def _ring_places(self, count: int) -> np.ndarray:
        """Of the latest `count` records."""
        return np.arange(self._ticks - count, self._ticks) % self._ring_size

    def _remember(self, carries: list[np.ndarray]) -> None:
        if not carries:
            return
        if not self._carries:
            shapes = [(len(x), self._ring_size, *x.shape[2:]) for x in carries]
            self._carries = list(map(np.zeros, shapes, (x.dtype for x in carries)))
        self._ticks += carries[0].shape[1]
        for ring, leaf in zip(self._carries, carries, strict=True):
            ring[:, self._ring_places(leaf.shape[1])] = leaf

    def save(self) -> Unfinished:
        carries = [ring[:, self._ring_places(self._last.shape[1])] for ring in self._carries]
        return Unfinished([self._last, *carries, *self._outcome], self._starts, self.pages)

    def restore(self, unfinished: Unfinished, record: Records) -> None:
        (self._last, *rest), self._starts, self.pages = unfinished
        carry_leaves = len(trees.leaves(record.carry))
        self._remember(rest[:carry_leaves])
        self._outcome = rest[carry_leaves:]

    def extend(self, pages: np.ndarray, records: Records) -> NewItems | None:
        """Adds [E, T] records that are stored in [E, n] pages. Returns the items they complete."""
        template = (records.extras, records.reward, records.discount) if self._priority else None
        last, outcome = records.last, trees.leaves(template)
        if len(self._starts):
            last = np.concatenate([self._last, last], axis=1)
            outcome = [np.concatenate(x, axis=1) for x in zip(self._outcome, outcome, strict=True)]
        else:
            self._starts = np.zeros(len(pages), np.int64)
            self.pages = np.zeros((len(pages), self._span + 1), np.int32)
        pages = np.concatenate([self.pages, pages], axis=1)
        self._remember(trees.leaves(records.carry))
        # What the policy held and made of an observation is in the record after it. A priority
        # needs that for an item's final observation too, so the newest record must wait.
        cuts = self._adder.cut_all(last[:, :-1] if outcome else last, self._starts)
        done = int(cuts.next_starts.min())
        self._last, self._outcome = last[:, done:], [leaf[:, done:] for leaf in outcome]
        self._starts, self.pages = cuts.next_starts - done, pages[:, -self._span - 1 :]
        if not len(cuts.rows):
            return None
        tail_start = pages.shape[1] * self._layout.page_steps - last.shape[1]
        own_pages, offsets = self._layout.locate(
            pages, cuts.rows, tail_start + cuts.starts, cuts.lengths, self._span
        )
        carry = [
            ring[cuts.rows, self._ring_places(last.shape[1])[cuts.starts + 1]]
            for ring in self._carries
        ]
        items = Items(own_pages, offsets, cuts.lengths.astype(np.int32), carry)
        if not self._priority:
            return NewItems(items, None)
        outline = self._outline(cuts, last, trees.unflatten(template, outcome))
        return NewItems(items, np.asarray(self._priority(outline), float))

    def _outline(self, cuts: Cuts, last: np.ndarray, outcome: Tree) -> Outline:
        steps, lengths = np.arange(self._adder.length + 1)[:, None], cuts.lengths
        places = (cuts.rows * last.shape[1] + cuts.starts + np.minimum(steps, lengths)).T
        mask = ((steps < lengths).T & ~last.take(places))[:, :-1]
        following = np.ascontiguousarray(places + 1)

        def gather(leaf: np.ndarray) -> np.ndarray:
            return leaf.reshape(last.size, *leaf.shape[2:]).take(following, axis=0)

        extras, reward, discount = trees.map_leaves(gather, outcome)
        return Outline(extras, reward[:, :-1] * mask, discount[:, :-1] * mask, mask)
