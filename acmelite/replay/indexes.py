"""The data structures behind the selectors. Each follows the items of one table by their slots.

Every method takes or gives an array of slots, so none does Python work per item.
"""

import abc
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from acmelite.replay import columns
from acmelite.replay.slot_trees import MinTree, SumTree

UsesLeft = Callable[[np.ndarray], np.ndarray]
"""How many more times each of these slots may be drawn."""

_LARGEST_WEIGHT = 1e290  # Leaves room to sum any number of them.
_GONE = -1


class Picks(NamedTuple):
    slots: np.ndarray
    probabilities: np.ndarray


class Index(abc.ABC):
    uses_priorities = False
    reorders_on_update = False
    largest_priority = sys.float_info.max

    @abc.abstractmethod
    def add(self, slots: np.ndarray, priorities: np.ndarray) -> None: ...

    @abc.abstractmethod
    def remove(self, slots: np.ndarray) -> None: ...

    def update(self, slots: np.ndarray, priorities: np.ndarray) -> None:  # noqa: B027
        """Most indexes ignore priorities. Where a slot occurs twice, the later one holds."""

    @abc.abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Picks:
        """With replacement."""

    @abc.abstractmethod
    def draw_limited(self, count: int, uses_left: UsesLeft, rng: np.random.Generator) -> Picks:
        """From 1 to `count` draws, as if each slot were removed with its last use."""


class Random(Index):
    def draw_limited(self, count: int, uses_left: UsesLeft, rng: np.random.Generator) -> Picks:
        # To reject the draws of a slot that is used up is to draw from the slots that remain.
        slots, probabilities = self.draw(count, rng)
        left_before = uses_left(slots) - columns.earlier_occurrences(slots)
        weight_removed = probabilities * (left_before == 1)
        weight_remaining = 1 - (weight_removed.cumsum() - weight_removed)
        probabilities = probabilities / np.maximum(weight_remaining, probabilities)
        return Picks(slots[left_before > 0], probabilities[left_before > 0])


class Even(Random):
    def __init__(self, slots: int) -> None:
        self._present = SumTree(slots)

    def add(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self._present.set(slots, 1.0)

    def remove(self, slots: np.ndarray) -> None:
        self._present.set(slots, 0.0)

    def draw(self, count: int, rng: np.random.Generator) -> Picks:
        return Picks(*self._present.draw(rng.random(count)))


class Weighted(Even):
    uses_priorities = True

    def __init__(self, slots: int, exponent: float) -> None:
        super().__init__(slots)
        self._exponent = exponent
        self.largest_priority = _LARGEST_WEIGHT ** (1 / max(exponent, 1))
        self._weights = SumTree(slots)

    def add(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        super().add(slots, priorities)
        self.update(slots, priorities)

    def update(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        # Unlike `power`, `float_power` rounds alike on every processor.
        weights = np.float_power(priorities, self._exponent) if self._exponent else priorities > 0
        self._weights.set(slots, weights)

    def remove(self, slots: np.ndarray) -> None:
        super().remove(slots)
        self._weights.set(slots, 0.0)

    def draw(self, count: int, rng: np.random.Generator) -> Picks:
        if not self._weights.total():
            return super().draw(count, rng)
        return Picks(*self._weights.draw(rng.random(count)))


class Ordered(Index):
    @abc.abstractmethod
    def first(self, count: int) -> np.ndarray:
        """Up to `count` slots, in the order in which they are picked."""

    def draw(self, count: int, rng: np.random.Generator) -> Picks:
        return Picks(self.first(1).repeat(count), np.ones(count))

    def draw_limited(self, count: int, uses_left: UsesLeft, rng: np.random.Generator) -> Picks:
        slots = self.first(count)
        owners = uses_left(slots).cumsum().searchsorted(np.arange(count), side="right")
        return Picks(slots[owners], np.ones(count))


class Arrival(Ordered):
    """A line of slots in the order of insertion. Gaps are closed when its array is full."""

    def __init__(self, newest: bool) -> None:
        self.newest = newest
        self._line = np.zeros(0, np.int32)
        self._places = np.zeros(0, np.int32)  # Of each slot in the line.
        self._head = self._tail = 0

    def _close_gaps(self, room: int) -> None:
        line = self._line[self._head : self._tail]
        line = line[line != _GONE]
        self._line = columns.grown(line, 2 * (len(line) + room))
        self._places[line] = np.arange(len(line))
        self._head, self._tail = 0, len(line)

    def add(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        if self._tail + len(slots) > len(self._line):
            self._close_gaps(len(slots))
        places = np.arange(self._tail, self._tail + len(slots))
        try:
            self._places[slots] = places
        except IndexError:
            self._places = columns.grown(self._places, 2 * int(slots.max()) + 1)
            self._places[slots] = places
        self._line[self._tail : self._tail + len(slots)] = slots
        self._tail += len(slots)

    def remove(self, slots: np.ndarray) -> None:
        self._line.put(self._places.take(slots), _GONE)

    def first(self, count: int) -> np.ndarray:
        line = self._line[self._head : self._tail]
        line = line[::-1] if self.newest else line
        reach = 2 * count
        while len(found := (line[:reach] != _GONE).nonzero()[0]) < count and reach < len(line):
            reach *= 2
        # The gaps at the front need not be searched again.
        if self.newest:
            self._tail -= int(found[0])
        else:
            self._head += int(found[0])
        return line[found[:count]].astype(np.int64)


class Heap(Ordered):
    """Among equal priorities, the item that was inserted or updated longest ago comes first."""

    uses_priorities = True
    reorders_on_update = True

    def __init__(self, slots: int, sign: int) -> None:
        self._sign, self._clock = sign, 0
        self._keys = MinTree(slots)

    def add(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        times = self._clock + np.arange(len(slots))
        self._keys.set(slots, self._sign * priorities + 1j * times)
        self._clock += len(slots)

    def update(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self.add(slots, priorities)

    def remove(self, slots: np.ndarray) -> None:
        self._keys.set(slots, MinTree.EMPTY)

    def first(self, count: int) -> np.ndarray:
        return self._keys.smallest(count)
