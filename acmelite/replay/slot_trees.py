"""Trees over a table's slots. One call sets or finds many slots, each in O(log n)."""

import abc
import itertools
import math
from typing import NamedTuple

import numpy as np

from acmelite.replay import columns

# A level costs NumPy a dozen calls, so there are few of them: the top one is wide and flat.
_FAN_BITS = 4
_FAN = 2**_FAN_BITS
_WIDEST_TOP = 8192
_MANY_NODES = 512  # Above this, it pays to make more calls that each do less work per node.


class Picks(NamedTuple):
    """The slots that were drawn, each with the probability that it had."""

    slots: np.ndarray
    probabilities: np.ndarray


def _children(level: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """The [N, fan] values in `level` below N nodes of the level above it."""
    return level.reshape(-1, _FAN).take(parents, axis=0)


def _in_whole_rows(node_count: int) -> int:
    return node_count + -node_count % _FAN


class _Tree(abc.ABC):
    """Parents are recomputed from their children when they are next needed, never adjusted.

    They therefore cannot drift, and every answer follows from the leaves, whatever their history.
    `slots` is about the most that there will be. Memory is taken only for those in use.
    """

    def __init__(self, slots: int, empty: complex, widest_top: int) -> None:
        self._expected_slots = slots
        self._empty = empty
        self._depth = 0
        while slots > widest_top * _FAN**self._depth:
            self._depth += 1
        self._leaves = np.full(_FAN, empty)
        self._levels: list[np.ndarray] = []  # From the leaves to the top, or none if unbuilt.
        self._stale: list[np.ndarray] = []  # Slots that were set since the last refresh.
        self._stale_count = 0

    @abc.abstractmethod
    def _parents(self, children: np.ndarray) -> np.ndarray:
        """From [N, fan] to [N]."""

    def set(self, slots: np.ndarray, values: np.ndarray | complex) -> None:
        try:
            self._leaves[slots] = values
        except IndexError:
            self._grow(int(slots.max()) + 1)
            self._leaves[slots] = values
        if self._levels:
            self._stale.append(slots)
            self._stale_count += len(slots)
            if self._stale_count > len(self._leaves) // 4:
                self._levels = []  # To build them anew costs less by now.

    def _grow(self, needed: int) -> None:
        room = needed + needed // 2
        # A full table has one spare slot. Leaves beyond it would only make each refresh slower.
        if needed <= self._expected_slots + 1:
            room = min(room, self._expected_slots + 1)
        self._leaves = columns.grown(self._leaves, _in_whole_rows(room), self._empty)
        self._levels = []

    def _build(self) -> None:
        self._levels = [self._leaves]
        for _ in range(self._depth):
            parents = self._parents(self._levels[-1].reshape(-1, _FAN))
            self._levels.append(columns.grown(parents, _in_whole_rows(len(parents)), self._empty))

    def _recompute_above(self, nodes: np.ndarray) -> None:
        for below, level in itertools.pairwise(self._levels):
            nodes = nodes >> _FAN_BITS
            if len(nodes) > _MANY_NODES:
                # Inserts fill neighbouring slots, which have the same parent.
                nodes = nodes[columns.starts_run(nodes)]
            level[nodes] = self._parents(_children(below, nodes))

    def _refresh(self) -> bool:
        """Brings every level up to date. Returns whether anything had changed."""
        if not self._levels:
            self._build()
        elif len(self._stale) == 1:
            self._recompute_above(self._stale[0])
        elif self._stale:
            self._recompute_above(np.concatenate(self._stale))
        else:
            return False
        self._stale = []
        self._stale_count = 0
        return True


def _running_sums(children: np.ndarray) -> np.ndarray:
    """From [N, fan] weights to [fan + 1, N] sums, of which the first is zero."""
    sums = np.zeros((_FAN + 1, len(children)))
    # Both ways add in the same order, so they round alike.
    if len(children) > _MANY_NODES:
        for child in range(_FAN):
            np.add(sums[child], children[:, child], out=sums[child + 1])
    else:
        np.add.accumulate(children, axis=1, out=sums[1:].T)
    return sums


class SumTree(_Tree):
    """Draws slots in proportion to their weights."""

    def __init__(self, slots: int) -> None:
        super().__init__(slots, 0.0, _WIDEST_TOP)
        self._top_sums = np.zeros(1)  # Running sums of the top level, from zero.

    def _parents(self, children: np.ndarray) -> np.ndarray:
        return np.einsum("nc->n", children)  # For short rows, this is faster than `sum`.

    def total(self) -> float:
        if self._refresh():
            top = self._levels[-1]
            if len(self._top_sums) != len(top) + 1:
                self._top_sums = np.zeros(len(top) + 1)
            np.add.accumulate(top, out=self._top_sums[1:])
        return self._top_sums.item(-1)

    def draw(self, uniform: np.ndarray) -> Picks:
        """The slots at the quantiles `uniform`. The total must be above 0."""
        total = self.total()
        # Targets stay below the sum, so that rounding cannot carry one to a node with no weight.
        targets = np.minimum(uniform * total, math.nextafter(total, 0))
        nodes = self._top_sums[1:].searchsorted(targets, side="right")
        weight_before = self._top_sums.take(nodes)
        for level in reversed(self._levels[:-1]):
            sums = _running_sums(_children(level, nodes))
            targets -= weight_before
            is_passed = sums[1:] <= targets
            if columns.largest(is_passed[-1]):  # This is rare, and costs less to see than to avoid.
                targets = np.minimum(targets, np.nextafter(sums[-1], 0.0))
                is_passed = sums[1:] <= targets
            child = np.add.reduce(is_passed.view(np.uint8), axis=0, dtype=np.uint8).astype(np.intp)
            nodes = (nodes << _FAN_BITS) + child
            if level is not self._leaves:
                weight_before = sums.take(child * len(child) + np.arange(len(child)))
        return Picks(nodes, self._leaves.take(nodes) / total)


class MinTree(_Tree):
    """Finds the slots with the smallest keys.

    Keys are complex, because NumPy orders those by two numbers: the imaginary part breaks ties.
    """

    EMPTY = complex(np.inf)

    def __init__(self, slots: int) -> None:
        super().__init__(slots, self.EMPTY, widest_top=_FAN)

    def _parents(self, children: np.ndarray) -> np.ndarray:
        return children.min(axis=1)

    def smallest(self, count: int) -> np.ndarray:
        """Up to `count` slots, in order. They lie under the `count` best nodes of every level."""
        self._refresh()
        nodes = np.arange(len(self._levels[-1]) // _FAN)
        for level in reversed(self._levels):
            keys = _children(level, nodes).ravel()
            best = keys.argsort()[:count]
            best = best[keys[best] != self.EMPTY]
            nodes = nodes[best // _FAN] * _FAN + best % _FAN
        return nodes
