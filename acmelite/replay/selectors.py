"""Rules that pick an item of a table, to be sampled or to be removed. They hold no state."""

import abc
import dataclasses
import math

from acmelite.errors import ConfigError
from acmelite.replay import indexes

__all__ = ["Fifo", "Lifo", "MaxHeap", "MinHeap", "Prioritized", "Uniform"]


class Selector(abc.ABC):
    @abc.abstractmethod
    def new_index(self, max_size: int = 1) -> indexes.Index:
        """An empty index that suits a table of that size."""


@dataclasses.dataclass(frozen=True)
class Uniform(Selector):
    """Every item is equally likely."""

    def new_index(self, max_size: int = 1) -> indexes.Index:
        return indexes.Uniform(max_size)


@dataclasses.dataclass(frozen=True)
class Prioritized(Selector):
    """Probability p^exponent / sum(p^exponent). Zero stays zero; all zero means uniform."""

    exponent: float

    def __post_init__(self) -> None:
        if not 0 <= self.exponent < math.inf:
            raise ConfigError(f"exponent={self.exponent} is not valid. It must be 0 or more.")

    def new_index(self, max_size: int = 1) -> indexes.Index:
        return indexes.Weighted(max_size, self.exponent)


@dataclasses.dataclass(frozen=True)
class Fifo(Selector):
    """The oldest item."""

    def new_index(self, max_size: int = 1) -> indexes.Index:
        return indexes.Arrival(newest_first=False)


@dataclasses.dataclass(frozen=True)
class Lifo(Selector):
    """The newest item."""

    def new_index(self, max_size: int = 1) -> indexes.Index:
        return indexes.Arrival(newest_first=True)


@dataclasses.dataclass(frozen=True)
class MaxHeap(Selector):
    """The item with the highest priority."""

    def new_index(self, max_size: int = 1) -> indexes.Index:
        return indexes.Heap(max_size, largest_first=True)


@dataclasses.dataclass(frozen=True)
class MinHeap(Selector):
    """The item with the lowest priority."""

    def new_index(self, max_size: int = 1) -> indexes.Index:
        return indexes.Heap(max_size, largest_first=False)
