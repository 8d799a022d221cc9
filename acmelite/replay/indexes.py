"""The data structures behind the selectors. Each follows the items of one table by their slots."""

import abc
import array
import heapq
import itertools

import numpy as np

from acmelite.errors import ConfigError
from acmelite.replay.sum_tree import SumTree

Draws = tuple[list[int], list[float]]
_LARGEST_WEIGHT = 1e290  # Leaves room to sum any number of them.


class Index(abc.ABC):
    reorders_on_update = False

    @abc.abstractmethod
    def add(self, slot: int, priority: float) -> None: ...

    @abc.abstractmethod
    def remove(self, slot: int) -> None: ...

    @abc.abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        """Slots, drawn with replacement, and the probability of each."""

    def update(self, slot: int, priority: float) -> None:  # noqa: B027
        """Most indexes ignore priorities."""

    def check(self, priority: float) -> None:  # noqa: B027
        """Raises if the index cannot hold a priority that is finite and not negative."""


class Even(Index):
    def __init__(self) -> None:
        self._present = SumTree()

    def add(self, slot: int, priority: float) -> None:
        self._present.set(slot, 1.0)

    def remove(self, slot: int) -> None:
        self._present.set(slot, 0.0)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        slots, probabilities = self._present.draw(rng.random(count))
        return slots.tolist(), probabilities.tolist()


class Weighted(Even):
    def __init__(self, exponent: float) -> None:
        super().__init__()
        self._exponent = exponent
        self._largest = _LARGEST_WEIGHT ** (1 / max(exponent, 1))
        self._weights = SumTree()

    def check(self, priority: float) -> None:
        if priority > self._largest:
            raise ConfigError(f"Priority {priority} would overflow. Keep below {self._largest:g}.")

    def add(self, slot: int, priority: float) -> None:
        super().add(slot, priority)
        self.update(slot, priority)

    def update(self, slot: int, priority: float) -> None:
        self._weights.set(slot, priority**self._exponent if priority else 0.0)

    def remove(self, slot: int) -> None:
        super().remove(slot)
        self._weights.set(slot, 0.0)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        if not self._weights.total():
            return super().draw(count, rng)
        slots, probabilities = self._weights.draw(rng.random(count))
        return slots.tolist(), probabilities.tolist()


class Arrival(Index):
    """A ring of links in the order of insertion. Slot s is node s + 1; node 0 joins the ends."""

    def __init__(self, newest: bool) -> None:
        self._next, self._previous = array.array("i", [0]), array.array("i", [0])
        self._end = self._previous if newest else self._next

    def add(self, slot: int, priority: float) -> None:
        node, tail = slot + 1, self._previous[0]
        while len(self._next) <= node:
            self._next.append(0)
            self._previous.append(0)
        self._previous[node], self._next[node] = tail, 0
        self._next[tail] = self._previous[0] = node

    def remove(self, slot: int) -> None:
        before, after = self._previous[slot + 1], self._next[slot + 1]
        self._next[before], self._previous[after] = after, before

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        return [self._end[0] - 1] * count, [1.0] * count


class Heap(Index):
    """Among equal priorities, the item that was inserted or updated longest ago comes first."""

    reorders_on_update = True

    def __init__(self, sign: int) -> None:
        self._sign = sign
        self._order = itertools.count()
        self._entries: dict[int, tuple[float, int, int]] = {}
        self._heap: list[tuple[float, int, int]] = []  # Outdated entries stay until they surface.

    def add(self, slot: int, priority: float) -> None:
        self._entries[slot] = (self._sign * priority, next(self._order), slot)
        heapq.heappush(self._heap, self._entries[slot])
        if len(self._heap) > 2 * len(self._entries) + 16:
            self._heap = sorted(self._entries.values())

    def update(self, slot: int, priority: float) -> None:
        self.add(slot, priority)

    def remove(self, slot: int) -> None:
        del self._entries[slot]

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        while self._entries.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return [self._heap[0][2]] * count, [1.0] * count
