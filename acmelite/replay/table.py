"""A table of items, with a sampler, a remover and a rate limiter."""

import array
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from acmelite.errors import ConfigError, RunError
from acmelite.replay.rate_limiters import RateLimiter
from acmelite.replay.selectors import Selector

# A key is its insert's serial number above its slot, so no map from keys to slots is needed.
_SLOT_BITS = 28
_SLOT_MASK = 2**_SLOT_BITS - 1
_EMPTY = -1
_COLUMNS = {"keys": "q", "priorities": "d", "times_sampled": "q", "touched": "q"}


class BlockedError(RunError):
    """The limiter does not admit the operation now."""


class Sample(NamedTuple):
    key: int
    data: Any
    probability: float
    table_size: int
    priority: float
    times_sampled: int


class Table:
    """Reverb's table, for one thread. It never waits: ask `can_insert` and `can_sample` first.

    Items are kept as given, not copied. An item is deleted once it has been sampled
    `max_times_sampled` times; 0 means never. `Server` adds waiting, threads and processes.
    """

    def __init__(
        self,
        name: str,
        sampler: Selector,
        remover: Selector,
        max_size: int,
        rate_limiter: RateLimiter,
        max_times_sampled: int = 0,
        *,
        seed: int = 0,
    ) -> None:
        if max_size < rate_limiter.min_size_to_sample:
            raise ConfigError(
                f"Table {name!r} of max_size={max_size} can never reach min_size_to_sample="
                f"{rate_limiter.min_size_to_sample}. Raise max_size to that or more."
            )
        if max_times_sampled < 0:
            raise ConfigError(f"max_times_sampled={max_times_sampled} must be 0 or more.")
        self.name, self.sampler, self.remover = name, sampler, remover
        self.max_size, self.rate_limiter = max_size, rate_limiter
        self.max_times_sampled = max_times_sampled
        self.reset(seed)

    def reset(self, seed: int = 0) -> None:
        """Empties the table, zeroes the limiter's counts and restarts the random draws."""
        self.inserts = self.samples = 0
        self._clock = self._draws_used = 0
        self._rng = np.random.default_rng(seed)
        self._items: list[Any] = []
        self._free: list[int] = []
        self._use_columns({name: array.array(code) for name, code in _COLUMNS.items()})
        self._indexes = self.sampler.new_index(), self.remover.new_index()

    def _use_columns(self, columns: "dict[str, array.array[Any]]") -> None:
        self._columns = columns
        self._keys, self._priorities, self._times_sampled, self._touched = columns.values()

    def __len__(self) -> int:
        return len(self._items) - len(self._free)

    def __repr__(self) -> str:
        parts = self.sampler, self.remover, self.max_size, self.rate_limiter, self.max_times_sampled
        return f"Table({self.name!r}, {', '.join(map(repr, parts))})"

    def can_insert(self, count: int = 1) -> bool:
        return self.rate_limiter.can_insert(count, len(self), self.inserts, self.samples)

    def can_sample(self, count: int = 1) -> bool:
        if self.max_times_sampled and len(self) * self.max_times_sampled - self._draws_used < count:
            return False
        return self.rate_limiter.can_sample(count, len(self), self.inserts, self.samples)

    def status(self) -> str:
        """The counts that the limiter goes by, for messages."""
        limiter = self.rate_limiter
        surplus = self.inserts * limiter.samples_per_insert - self.samples
        return (
            f"table {self.name!r} holds {len(self)} items (sampling needs "
            f"{limiter.min_size_to_sample}) and owes {surplus:g} samples "
            f"(allowed: {limiter.min_diff:g} to {limiter.max_diff:g})"
        )

    def check_progress(self, batch_size: int) -> None:
        """Refuses a batch size with which inserts, one by one, and samples could both block."""
        limiter, uses = self.rate_limiter, self.max_times_sampled
        if batch_size > self.max_size:
            raise ConfigError(
                f"batch_size={batch_size} can never be sampled from a table of "
                f"max_size={self.max_size}. Raise max_size to {batch_size} or more."
            )
        if limiter.can_deadlock(batch_size):
            raise ConfigError(
                f"Table {self.name!r} could block both inserts and batches of {batch_size}, as its "
                f"limiter allows only {limiter.min_diff:g} to {limiter.max_diff:g} samples to be "
                f"owed. {limiter.advice(batch_size)}"
            )
        if not uses or math.isinf(limiter.max_diff):
            return
        if limiter.samples_per_insert > uses:
            raise ConfigError(
                f"samples_per_insert={limiter.samples_per_insert:g} cannot be kept when items are "
                f"deleted after max_times_sampled={uses}. Raise max_times_sampled to "
                f"{math.ceil(limiter.samples_per_insert)} or more."
            )
        is_queue = limiter.samples_per_insert == uses == 1 and (
            batch_size <= limiter.max_diff <= self.max_size
        )
        if not is_queue and limiter.min_size_to_sample < batch_size:
            raise ConfigError(
                f"Table {self.name!r} could run out of items for a batch of {batch_size} while its "
                f"limiter blocks inserts. Raise min_size_to_sample to {batch_size} or more, or, "
                "for a queue, make max_size equal to the limiter's size."
            )

    def _check_priority(self, priority: float) -> float:
        priority = float(priority)
        if not 0 <= priority < math.inf:
            raise ConfigError(
                f"Table {self.name!r} refuses priority {priority}. Priorities must be finite and "
                "not negative."
            )
        for index in self._indexes:
            index.check(priority)
        return priority

    def insert(self, item: Any, priority: float = 1.0) -> int:
        """Adds an item and returns its key. If the table overflows, the remover picks a victim."""
        priority = self._check_priority(priority)
        if not self.can_insert():
            raise BlockedError(f"Cannot insert: {self.status()}. Sample first.")
        if self._free:
            slot = self._free.pop()
        else:
            slot = len(self._items)
            self._items.append(None)
            for column in self._columns.values():
                column.append(0)
        key = self.inserts << _SLOT_BITS | slot
        self.inserts += 1
        self._items[slot], self._keys[slot], self._times_sampled[slot] = item, key, 0
        self._set_priority(slot, priority)
        for index in self._indexes:
            index.add(slot, priority)
        if len(self) > self.max_size:
            self._delete(self._indexes[1].draw(1, self._rng)[0][0])
        return key

    def _set_priority(self, slot: int, priority: float) -> None:
        self._priorities[slot], self._touched[slot] = priority, self._clock
        self._clock += 1

    def _delete(self, slot: int) -> None:
        for index in self._indexes:
            index.remove(slot)
        self._draws_used -= self._times_sampled[slot]
        self._items[slot], self._keys[slot] = None, _EMPTY
        self._free.append(slot)

    def sample(self, count: int = 1) -> list[Sample]:
        if count < 1:
            raise ConfigError(f"Cannot sample {count} items. Ask for 1 or more.")
        if not self.can_sample(count):
            raise BlockedError(f"Cannot sample {count}: {self.status()}. Insert first.")
        self.samples += count
        samples: list[Sample] = []
        while len(samples) < count:
            # A draw that may delete its item changes the odds of the next one.
            draws = self._indexes[0].draw(1 if self.max_times_sampled else count, self._rng)
            samples += map(self._take, *draws)
        return samples

    def _take(self, slot: int, probability: float) -> Sample:
        self._times_sampled[slot] += 1
        self._draws_used += 1
        key, item, times = self._keys[slot], self._items[slot], self._times_sampled[slot]
        sample = Sample(key, item, probability, len(self), self._priorities[slot], times)
        if times == self.max_times_sampled:
            self._delete(slot)
        return sample

    def update_priorities(self, priorities: Mapping[int, float]) -> None:
        """Sets all of them, or none if one is refused. Keys that are gone are ignored."""
        checked = [(int(key), self._check_priority(value)) for key, value in priorities.items()]
        for key, priority in checked:
            slot = key & _SLOT_MASK
            if slot < len(self._keys) and self._keys[slot] == key:
                self._set_priority(slot, priority)
                for index in self._indexes:
                    index.update(slot, priority)

    def spread(self, count: int) -> list[Any]:
        """About that many items, evenly spaced. This is no draw: nothing changes."""
        items = self._items[:: max(len(self._items) // count, 1)]
        return [item for item in items if item is not None]

    def save(self) -> tuple[dict[str, Any], list[Any]]:
        """The bookkeeping as plain data, and the items by slot, with None in empty slots."""
        state = {
            "columns": {name: np.array(column) for name, column in self._columns.items()},
            "free": np.array(self._free, np.int64),
            "counts": [self.inserts, self.samples, self._clock, self._draws_used],
            "rng": self._rng.bit_generator.state,
        }
        return state, list(self._items)

    def restore(self, state: Mapping[str, Any], items: list[Any]) -> None:
        """Undoes `save`. Every later draw is the one that the saved table would have made."""
        self.reset()
        columns = state["columns"]
        self._use_columns({n: array.array(c, columns[n].tobytes()) for n, c in _COLUMNS.items()})
        self._items, self._free = items, state["free"].tolist()
        self.inserts, self.samples, self._clock, self._draws_used = state["counts"]
        self._rng.bit_generator.state = state["rng"]
        live = np.flatnonzero(columns["keys"] != _EMPTY)
        for index in self._indexes:
            order = columns["touched" if index.reorders_on_update else "keys"][live].argsort()
            for slot in live[order].tolist():
                index.add(slot, self._priorities[slot])
