"""A table of items, with a sampler, a remover and a rate limiter."""

import bisect
import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from acmelite import trees
from acmelite.errors import ConfigError, RunError
from acmelite.replay import columns, indexes
from acmelite.replay.rate_limiters import RateLimiter
from acmelite.replay.selectors import Selector
from acmelite.trees import Tree

# A key is its insert's serial number above its slot, so no map from keys to slots is needed.
_SLOT_BITS = 28
_SLOT_MASK = 2**_SLOT_BITS - 1
NO_KEY = -1


class BlockedError(RunError):
    """The limiter does not admit the operation now."""


class Sample(NamedTuple):
    key: int
    data: Any
    probability: float
    table_size: int
    priority: float
    times_sampled: int


class Samples(NamedTuple):
    """The first fields of `Sample` as columns, with a row for each draw."""

    keys: np.ndarray
    data: Tree
    probabilities: np.ndarray
    table_sizes: np.ndarray


class _Slots(NamedTuple):
    """What a table knows of the item in each slot."""

    keys: np.ndarray
    priorities: np.ndarray
    times_sampled: np.ndarray
    touched: np.ndarray  # When the priority was last set, by a clock that counts such changes.


def _fits(rows: np.ndarray, column: np.ndarray) -> bool:
    """Whether the column can take the rows without changing a value."""
    if rows.shape[1:] != column.shape[1:] or rows.dtype.hasobject != column.dtype.hasobject:
        return False
    return rows.dtype == column.dtype or np.can_cast(rows.dtype, column.dtype)


def _as_column(objects: list[Any]) -> np.ndarray:
    return np.fromiter(objects, object, len(objects))


class Table:
    """Reverb's table, for one thread. It never waits: ask `can_insert` and `can_sample` first.

    An item is deleted once it has been sampled `max_times_sampled` times; 0 means never. `Server`
    adds waiting, threads and processes.

    Items are rows of columns. `insert` keeps any object, uncopied, in a column of objects.
    `insert_many` takes columns of your own. A table holds one of these two kinds.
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
        self._slots = _Slots(*(np.zeros(0, kind) for kind in (np.int64, float, np.int64, np.int64)))
        self._slot_count = 0  # The columns may have room for more.
        self._free: list[int] = []
        self._items: Tree = None
        self._indexes = self.sampler.new_index(self.max_size), self.remover.new_index(self.max_size)
        self._largest_priority = min(index.largest_priority for index in self._indexes)

    def __len__(self) -> int:
        return self._slot_count - len(self._free)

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

    @property
    def uses_priorities(self) -> bool:
        return any(index.uses_priorities for index in self._indexes)

    @property
    def inserts_ignore_priorities(self) -> bool:
        """Whether an insert and an update of priorities give one result in either order."""
        sampler, remover = self._indexes
        return not (sampler.reorders_on_update or remover.uses_priorities)

    def inserts_admitted(self, most: int) -> int:
        """How many inserts in a row the limiter admits now, up to `most`."""
        if self.can_insert(most):
            return most
        return bisect.bisect(range(1, most), False, key=lambda count: not self.can_insert(count))

    def batches_admitted(self, batch_size: int, most: int) -> int:
        """How many batches, up to `most`, one call can draw as separate calls would."""
        if self.max_times_sampled:
            if isinstance(self._indexes[0], indexes.Random):
                most = 1  # Which draws are rejected depends on how many are made at once.
            # The table must still be large enough to sample from when the last batch is drawn.
            spare = len(self) - self.rate_limiter.min_size_to_sample
            most = min(most, max(spare, 0) // batch_size + 1)
        if self.can_sample(most * batch_size):
            return most
        sizes = range(batch_size, most * batch_size, batch_size)
        return bisect.bisect(sizes, False, key=lambda count: not self.can_sample(count))

    def _checked(self, priorities: Any) -> np.ndarray:
        values = np.asarray(priorities, np.float64)
        if values.ndim != 1:
            raise ConfigError(f"Give one priority per item, not an array of shape {values.shape}.")
        if not len(values) or (values.min() >= 0 and values.max() <= self._largest_priority):
            return values
        priority = values[np.argmin((values >= 0) & (values <= self._largest_priority))]
        if 0 <= priority < math.inf:
            raise ConfigError(
                f"Priority {priority} would overflow. Keep below {self._largest_priority:g}."
            )
        raise ConfigError(
            f"Table {self.name!r} refuses priority {priority}. Priorities must be finite and "
            "not negative."
        )

    def insert(self, item: Any, priority: float = 1.0) -> int:
        """Adds an item and returns its key. If the table overflows, the remover picks a victim."""
        return int(self.insert_many(_as_column([item]), [float(priority)])[0])

    def insert_many(self, items: Tree, priorities: Any) -> np.ndarray:
        """Adds the rows of a tree of columns, and returns their keys.

        The remover picks its victims once they are all in.
        """
        priorities = self._checked(priorities)
        count = len(priorities)
        self._check_columns(items, count)
        if self.inserts_admitted(count) < count:
            raise BlockedError(f"Cannot insert: {self.status()}. Sample first.")
        if 0 < count <= self.max_size:
            return self._insert(items, priorities)
        parts = [slice(start, start + self.max_size) for start in range(0, count, self.max_size)]
        keys = [self._insert(columns.rows_of(items, part), priorities[part]) for part in parts]
        return np.concatenate([np.zeros(0, np.int64), *keys])

    def _check_columns(self, items: Tree, count: int) -> None:
        named = dict(trees.named_leaves(items, "items"))
        for name, rows in named.items():
            if not (isinstance(rows, np.ndarray) and rows.shape[:1] == (count,)):
                raise ConfigError(
                    f"{name} must be a NumPy array with a row for each of the {count} priorities."
                )
        held = named if self._items is None else dict(trees.named_leaves(self._items, "items"))
        if held.keys() != named.keys() or not all(_fits(named[n], held[n]) for n in held):
            then, now = (
                ", ".join(f"{n} of {x.dtype}{list(x.shape[1:])}" for n, x in side.items())
                for side in (held, named)
            )
            raise ConfigError(f"Table {self.name!r} holds {then}, and cannot take {now}.")

    def _insert(self, items: Tree, priorities: np.ndarray) -> np.ndarray:
        if self._items is None:
            rows = len(self._slots.keys)  # A restored table may have slots, all of them empty.
            self._items = trees.map_leaves(lambda column: columns.grown(column[:0], rows), items)
        count, remover = len(priorities), self._indexes[1]
        overflow = len(self) + count - self.max_size
        if overflow > 0 and isinstance(remover, indexes.Arrival) and not remover.newest:
            # One by one, each item would go in before its victim went out, and so take the slot
            # of the victim before. A full table therefore has `max_size + 1` slots, one free.
            victims = remover.first(overflow)
            slots = np.concatenate([self._claim_slots(count - overflow + 1), victims[:-1]])
            self._forget(victims)
            self._free.append(int(victims[-1]))
        else:
            slots = self._claim_slots(count)
        keys = np.arange(self.inserts, self.inserts + count) << _SLOT_BITS | slots
        self.inserts += count
        for column, rows in zip(trees.leaves(self._items), trees.leaves(items), strict=True):
            column[slots] = rows
        self._slots.keys[slots] = keys
        self._slots.times_sampled[slots] = 0
        self._set_priorities(slots, priorities)
        for index in self._indexes:
            index.add(slots, priorities)
        while len(self) > self.max_size:
            victims, _ = remover.draw_limited(len(self) - self.max_size, np.ones_like, self._rng)
            self._delete(victims)
        return keys

    def _claim_slots(self, count: int) -> np.ndarray:
        """The slots that were freed last, and then new ones."""
        kept = max(len(self._free) - count, 0)
        reused = np.array(self._free[kept:], np.int64)[::-1]
        del self._free[kept:]
        if self._slot_count + count - len(reused) > _SLOT_MASK:
            raise RunError(
                f"Table {self.name!r} cannot hold over {_SLOT_MASK:,} items. Lower its size."
            )
        new = np.arange(self._slot_count, self._slot_count + count - len(reused))
        self._slot_count += len(new)
        if self._slot_count > len(self._slots.keys):
            doubled = 2 * self._slot_count
            rows = min(doubled, self.max_size + 1) if len(self) <= self.max_size + 1 else doubled
            rows = max(rows, self._slot_count)
            self._slots, self._items = trees.map_leaves(
                lambda column: columns.grown(column, rows), (self._slots, self._items)
            )
        return np.concatenate([reused, new])

    def _set_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self._slots.priorities[slots] = priorities
        self._slots.touched[slots] = np.arange(self._clock, self._clock + len(slots))
        self._clock += len(slots)

    def _forget(self, slots: np.ndarray) -> None:
        for index in self._indexes:
            index.remove(slots)
        if self.max_times_sampled:
            self._draws_used -= int(self._slots.times_sampled[slots].sum())
        self._slots.keys[slots] = NO_KEY
        for column in trees.leaves(self._items):
            if column.dtype.hasobject:
                column[slots] = None

    def _delete(self, slots: np.ndarray) -> None:
        self._forget(slots)
        self._free += slots.tolist()

    def sample(self, count: int = 1) -> list[Sample]:
        samples = self.sample_many(count)
        slots = samples.keys & _SLOT_MASK  # They keep their counts until they are filled again.
        later_draws = columns.earlier_occurrences(slots[::-1])[::-1]
        times_sampled = self._slots.times_sampled[slots] - later_draws
        data = _listed(samples.data)
        if not isinstance(data, list):
            data = [trees.map_leaves(operator.itemgetter(row), data) for row in range(count)]
        keys, _, *odds = samples
        facts = (
            column.tolist() for column in (*odds, self._slots.priorities[slots], times_sampled)
        )
        return [Sample(*row) for row in zip(keys.tolist(), data, *facts, strict=True)]

    def sample_many(self, count: int) -> Samples:
        if count < 1:
            raise ConfigError(f"Cannot sample {count} items. Ask for 1 or more.")
        if not self.can_sample(count):
            raise BlockedError(f"Cannot sample {count}: {self.status()}. Insert first.")
        self.samples += count
        sampler = self._indexes[0]
        if not self.max_times_sampled:
            return self._take(sampler.draw(count, self._rng))
        parts = []
        while count:
            parts.append(self._take(sampler.draw_limited(count, self._uses_left, self._rng)))
            count -= len(parts[-1].keys)
        return columns.joined(parts)

    def _uses_left(self, slots: np.ndarray) -> np.ndarray:
        return self.max_times_sampled - self._slots.times_sampled[slots]

    def _take(self, picks: indexes.Picks) -> Samples:
        slots, sizes = picks.slots, np.full(len(picks.slots), len(self))
        keys, items = self._slots.keys.take(slots), columns.rows_of(self._items, slots)
        if self.max_times_sampled:
            is_last_use = self._uses_left(slots) - columns.earlier_occurrences(slots) == 1
        np.add.at(self._slots.times_sampled, slots, 1)
        if self.max_times_sampled:
            sizes -= is_last_use.cumsum() - is_last_use
            self._draws_used += len(slots)
            self._delete(slots[is_last_use])
        return Samples(keys, items, picks.probabilities, sizes)

    def update_priorities(self, priorities: Mapping[int, float]) -> None:
        """Sets all of them, or none if one is refused. Keys that are gone are ignored."""
        self.update_many(np.fromiter(priorities, np.int64), np.fromiter(priorities.values(), float))

    def update_many(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """`update_priorities` for two columns. Where a key occurs twice, the later one holds."""
        keys, priorities = np.asarray(keys, np.int64), self._checked(priorities)
        if keys.shape != priorities.shape:
            raise ConfigError(f"Give one priority per key, not {len(priorities)} for {keys.size}.")
        if not self._slot_count:
            return
        slots = keys & _SLOT_MASK
        is_present = (self._slots.keys.take(slots, mode="clip") == keys) & (
            slots < self._slot_count
        )
        slots, priorities = slots[is_present], priorities[is_present]
        self._set_priorities(slots, priorities)
        for index in self._indexes:
            index.update(slots, priorities)

    def items_by_slot(self) -> Tree:
        """Views of the items' columns, or None. An empty slot may still show its last item."""
        return columns.rows_of(self._items, slice(self._slot_count))

    def spread(self, count: int) -> Tree:
        """About that many items, evenly spaced. This is no draw: nothing changes."""
        slots = np.arange(0, self._slot_count, max(self._slot_count // count, 1))
        return _listed(columns.rows_of(self._items, slots[self._slots.keys[slots] != NO_KEY]))

    def save(self) -> tuple[dict[str, Any], Tree]:
        """The bookkeeping as plain data, and the items by slot: a list, or views of the columns."""
        state = {
            "columns": {n: x[: self._slot_count].copy() for n, x in self._slots._asdict().items()},
            "free": np.array(self._free, np.int64),
            "counts": [self.inserts, self.samples, self._clock, self._draws_used],
            "rng": self._rng.bit_generator.state,
        }
        return state, _listed(self.items_by_slot())

    def restore(self, state: Mapping[str, Any], items: Tree) -> None:
        """Undoes `save`. Every later draw is the one that the saved table would have made."""
        self.reset()
        self._slots = _Slots(**{name: np.array(x) for name, x in state["columns"].items()})
        self._slot_count, self._free = len(self._slots.keys), state["free"].tolist()
        if self._slot_count:
            is_list = isinstance(items, list)
            self._items = _as_column(items) if is_list else trees.map_leaves(np.array, items)
        self.inserts, self.samples, self._clock, self._draws_used = state["counts"]
        self._rng.bit_generator.state = state["rng"]
        live = np.flatnonzero(self._slots.keys != NO_KEY)
        for index in self._indexes:
            times = self._slots.touched if index.reorders_on_update else self._slots.keys
            slots = live[times[live].argsort()]
            index.add(slots, self._slots.priorities[slots])


def _listed(items: Tree) -> Tree:
    """A column of objects as a list. Other columns stay as they are."""
    if items is None:
        return []
    return items.tolist() if isinstance(items, np.ndarray) and items.dtype.hasobject else items
