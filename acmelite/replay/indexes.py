"""The data structures behind the selectors. Each follows the items of one table by their slots.

Every method takes or gives an array of slots, so none does Python work per item.
"""

import abc
import sys
from collections.abc import Callable

import numpy as np

from acmelite.replay import columns
from acmelite.replay.slot_trees import MinTree, Picks, SumTree

UsesLeft = Callable[[np.ndarray], np.ndarray]
"""How many more times each of these slots may be drawn."""

_LARGEST_WEIGHT = 1e290  # Leaves room to sum any number of them.
_GAP = -1


class Index(abc.ABC):
    uses_priorities = False
    reorders_on_update = False  # Whether the order of updates breaks ties between priorities.
    largest_priority = sys.float_info.max

    @abc.abstractmethod
    def add(self, slots: np.ndarray, priorities: np.ndarray) -> None: ...

    @abc.abstractmethod
    def remove(self, slots: np.ndarray) -> None: ...

    def vacate(self, slots: np.ndarray) -> None:  # noqa: B027
        """Like `remove`, for slots that are added again at once. A tree just overwrites those."""

    def update(self, slots: np.ndarray, priorities: np.ndarray) -> None:  # noqa: B027
        """Most indexes ignore priorities. Where a slot occurs twice, the later one holds."""

    @abc.abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Picks:
        """Draws with replacement."""

    @abc.abstractmethod
    def draw_limited(self, count: int, uses_left: UsesLeft, rng: np.random.Generator) -> Picks:
        """From 1 to `count` draws, as if each slot were removed with its last use."""


class Random(Index):
    """An index whose picks are left to chance."""

    def draw_limited(self, count: int, uses_left: UsesLeft, rng: np.random.Generator) -> Picks:
        # To reject the draws of a slot that is used up is to draw from the slots that remain.
        slots, probabilities = self.draw(count, rng)
        left_before = uses_left(slots) - columns.earlier_occurrences(slots)
        weight_removed = np.where(left_before == 1, probabilities, 0.0)
        weight_remaining = 1 - (weight_removed.cumsum() - weight_removed)
        probabilities = probabilities / np.maximum(weight_remaining, probabilities)
        is_accepted = left_before > 0
        return Picks(slots[is_accepted], probabilities[is_accepted])


class Uniform(Random):
    def __init__(self, slots: int) -> None:
        self._present = SumTree(slots)

    def add(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self._present.set(slots, 1.0)

    def remove(self, slots: np.ndarray) -> None:
        self._present.set(slots, 0.0)

    def draw(self, count: int, rng: np.random.Generator) -> Picks:
        return self._present.draw(rng.random(count))


class Weighted(Uniform):
    """Draws by priority, and uniformly while every priority is zero."""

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
        if self._exponent == 0:
            self._weights.set(slots, priorities > 0)
        else:
            # Unlike `power`, `float_power` rounds alike on every processor.
            self._weights.set(slots, np.float_power(priorities, self._exponent))

    def remove(self, slots: np.ndarray) -> None:
        super().remove(slots)
        self._weights.set(slots, 0.0)

    def draw(self, count: int, rng: np.random.Generator) -> Picks:
        if self._weights.total() == 0:
            return super().draw(count, rng)
        return self._weights.draw(rng.random(count))


class Ordered(Index):
    """An index that picks its slots in a fixed order."""

    @abc.abstractmethod
    def first(self, count: int) -> np.ndarray:
        """Up to `count` slots, in the order in which they are picked."""

    def draw(self, count: int, rng: np.random.Generator) -> Picks:
        return Picks(self.first(1).repeat(count), np.ones(count))

    def draw_limited(self, count: int, uses_left: UsesLeft, rng: np.random.Generator) -> Picks:
        slots = self.first(count)
        # Each slot is picked until it is used up, and then the next one.
        used_up_after = uses_left(slots).cumsum()
        nth_slot = used_up_after.searchsorted(np.arange(count), side="right")
        return Picks(slots[nth_slot], np.ones(count))


class Arrival(Ordered):
    """A queue of slots in the order of insertion. A slot that is removed leaves a gap in it."""

    def __init__(self, newest_first: bool) -> None:
        self.newest_first = newest_first
        self._queue = np.zeros(0, np.int32)
        self._places = np.zeros(0, np.int32)  # Of each slot in the queue.
        self._head = 0
        self._tail = 0
        self._gap_count = 0  # Between the head and the tail.

    def _close_gaps(self, room: int) -> None:
        slots = self._queue[self._head : self._tail]
        slots = slots[slots != _GAP]
        self._queue = columns.grown(slots, 2 * (len(slots) + room))
        self._places[slots] = np.arange(len(slots))
        self._head = 0
        self._tail = len(slots)
        self._gap_count = 0

    def add(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        if self._tail + len(slots) > len(self._queue):
            self._close_gaps(room=len(slots))
        new_tail = self._tail + len(slots)
        places = np.arange(self._tail, new_tail, dtype=np.int32)
        try:
            self._places[slots] = places
        except IndexError:
            self._places = columns.grown(self._places, 2 * int(slots.max()) + 1)
            self._places[slots] = places
        self._queue[self._tail : new_tail] = slots
        self._tail = new_tail

    def remove(self, slots: np.ndarray) -> None:
        self._queue[self._places.take(slots)] = _GAP
        self._gap_count += len(slots)

    def vacate(self, slots: np.ndarray) -> None:
        self.remove(slots)

    def first(self, count: int) -> np.ndarray:
        queue = self._queue[self._head : self._tail]
        if self.newest_first:
            queue = queue[::-1]
        if not self._gap_count:
            return queue[:count].astype(np.int64)
        reach = 2 * count
        found = (queue[:reach] != _GAP).nonzero()[0]
        while len(found) < count and reach < len(queue):
            reach *= 2
            found = (queue[:reach] != _GAP).nonzero()[0]
        self._drop_leading_gaps(int(found[0]))
        return queue[found[:count]].astype(np.int64)

    def _drop_leading_gaps(self, count: int) -> None:
        self._gap_count -= count
        if self.newest_first:
            self._tail -= count
        else:
            self._head += count

    def pop_oldest(self, count: int) -> np.ndarray:
        """Removes that many slots of a queue that picks its oldest first, and returns them."""
        slots = self.first(count)
        if self._gap_count:
            self.remove(slots)
        else:
            self._head += len(slots)
        return slots


class Heap(Ordered):
    """Among equal priorities, the item that was inserted or updated longest ago comes first."""

    uses_priorities = True
    reorders_on_update = True

    def __init__(self, slots: int, largest_first: bool) -> None:
        self._sign = -1 if largest_first else 1
        self._clock = 0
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
