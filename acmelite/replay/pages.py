"""Where steps are stored: in pages, which items share.

A page holds one environment's steps of one unroll. Step `i` of page `p` has the address
`p * page_steps + i`. Page 0 holds zeros, and stands for all padding.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from acmelite import trees
from acmelite.trees import Tree

_SLACK = 1 / 8  # Pages are swept when those in use have grown by this share since the last sweep.
_LEAST_SLACK = 64


class Items(NamedTuple):
    """Items as columns. An item is `length` transitions, after the frames that its stack needs."""

    pages: np.ndarray  # [N, span] The pages that it reads, in order, and then zeros.
    offset: np.ndarray  # [N] Of its earliest step within its first page.
    length: np.ndarray  # [N]
    carry: list[np.ndarray]  # [N, ...] The leaves of the policy's state at its first observation.


class Layout(NamedTuple):
    page_steps: int
    history: int  # Frames before an observation that its stack needs.

    def span(self, length: int) -> int:
        """The most pages that an item of `length` transitions can touch."""
        return (self.history + length + self.page_steps - 1) // self.page_steps + 1

    def locate(
        self,
        pages: np.ndarray,
        rows: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        span: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `pages` and `offset` of items that start at steps within rows of [E, n] pages."""
        first, offset = np.divmod(starts - self.history, self.page_steps)
        last = (starts + lengths) // self.page_steps
        wanted = first + np.arange(span)[:, None]
        found = pages.take(wanted + rows * pages.shape[1], mode="clip") * (wanted <= last)
        return found.T, offset.astype(np.int32)

    def addresses(self, items: Items, length: int) -> np.ndarray:
        """[N, history + length + 1]: where each item's steps are, and then zeros."""
        count, span = items.pages.shape
        steps = np.arange(self.history + length + 1)[:, None]
        places = items.offset + steps
        nth_page = places // self.page_steps
        pages = items.pages.take(nth_page + np.arange(0, count * span, span))
        addresses = (pages - nth_page) * self.page_steps + places
        addresses *= steps <= items.length + self.history
        return addresses.T


def paginated(steps: Tree, page_steps: int) -> list[np.ndarray]:
    """The leaves of [E, T, ...] steps as [E * n, page_steps, ...] pages.

    Zeros go in front if T is not a whole number of pages, so the steps always end with a page.
    """
    leaves = []
    for leaf in trees.leaves(steps):
        size, length, *shape = leaf.shape
        if padding := -length % page_steps:
            leaf = np.concatenate([np.zeros((size, padding, *shape), leaf.dtype), leaf], axis=1)
        leaves.append(leaf.reshape(size * (length + padding) // page_steps, page_steps, *shape))
    return leaves


def most_in_use(needed: int) -> int:
    """How many pages are in use before a sweep, if that many are needed."""
    return int(needed * (1 + _SLACK)) + _LEAST_SLACK


class PageNumbers:
    """Hands pages out, and takes back those that no item names any more.

    To sweep now and then costs less than to count references, and suits every remover.
    """

    def __init__(self) -> None:
        self.count = 1
        self._free = np.zeros(0, np.int32)
        self._sweep_at = most_in_use(0)

    def allocate(self, count: int) -> np.ndarray:
        """The lowest free pages, so that the memory that has been touched stays small."""
        reused, self._free = self._free[:count], self._free[count:]
        new = np.arange(self.count, self.count + count - len(reused), dtype=np.int32)
        self.count += len(new)
        return np.concatenate([reused, new])

    def is_due_for_sweep(self) -> bool:
        return self.count - len(self._free) >= self._sweep_at

    def named_in(self, references: Iterable[np.ndarray]) -> np.ndarray:
        """For each page, whether it is the page of zeros or one of these."""
        is_named = np.zeros(self.count, bool)
        is_named[0] = True
        for pages in references:
            is_named.put(pages, True)
        return is_named

    def sweep(self, references: Iterable[np.ndarray]) -> np.ndarray:
        """Frees every other page. Returns all that are now free."""
        self._free = np.flatnonzero(~self.named_in(references)).astype(np.int32)
        self._sweep_at = most_in_use(self.count - len(self._free))
        return self._free
