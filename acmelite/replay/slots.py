"""Where a table keeps its items: in columns, of which each row is a slot for one item."""

from typing import NamedTuple, TypedDict

import numpy as np

from acmelite import trees
from acmelite.errors import ConfigError, RunError
from acmelite.replay import columns
from acmelite.trees import Tree

# A key is its insert's serial number above its slot, so no map from keys to slots is needed.
_SLOT_BITS = 28
_SLOT_MASK = 2**_SLOT_BITS - 1
NO_KEY = -1

_MANY_ROWS = 64  # For more, it pays to look whether a slice can stand in for their numbers.


class Bookkeeping(TypedDict):
    """What a table knows of the item in each slot. Checkpoints store these names."""

    keys: np.ndarray  # `NO_KEY` where the item has been deleted.
    priorities: np.ndarray
    times_sampled: np.ndarray
    touched: np.ndarray  # When the priority was last set. It is kept only for a heap.


class _RowType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def can_hold(self, other: "_RowType") -> bool:
        """Whether a column of this type takes rows of the other without changing a value."""
        if self.shape != other.shape or self.dtype.hasobject != other.dtype.hasobject:
            return False
        return np.can_cast(other.dtype, self.dtype)


def slots_of(keys: np.ndarray) -> np.ndarray:
    return keys & _SLOT_MASK


def _row_types_by_name(items: Tree) -> dict[str, _RowType]:
    named = trees.named_leaves(items, "items")
    return {name: _RowType(column.shape[1:], column.dtype) for name, column in named}


def _described(row_types: dict[str, _RowType]) -> str:
    return ", ".join(f"{name} of {row_type}" for name, row_type in row_types.items())


def _as_slice_if_consecutive(slots: np.ndarray) -> np.ndarray | slice:
    """A slice is written several times faster, and a first-in-first-out table mostly gives one."""
    if len(slots) <= _MANY_ROWS:
        return slots
    start = slots.item(0)
    stop = start + len(slots)
    if slots.item(-1) != stop - 1 or np.count_nonzero(slots != np.arange(start, stop)):
        return slots
    return slice(start, stop)


def _taken(items: Tree, slots: np.ndarray) -> Tree:
    """`columns.rows_of` with half as many Python calls, as every draw comes through here."""
    if isinstance(items, np.ndarray):
        return items.take(slots, axis=0)
    if isinstance(items, (list, tuple)):
        return trees.like(items, [_taken(child, slots) for child in items])
    return columns.rows_of(items, slots)


class Slots:
    """The columns of the items and of their bookkeeping. They grow as they are filled.

    The columns always end with a row that is not in use, whose key is 0. That key belongs to the
    first slot, so a key that points past the end and is looked up in the last row matches nothing.
    """

    def __init__(self, table_name: str, max_size: int) -> None:
        self._table_name = table_name
        self._max_size = max_size
        self.keys = np.zeros(1, np.int64)
        self.priorities = np.zeros(1)
        self.times_sampled = np.zeros(1, np.int64)
        self.touched = np.zeros(1, np.int64)
        self.items: Tree = None  # The first insert decides their columns.
        self._item_columns: list[np.ndarray] = []  # The leaves of `items`.
        self._accepted_types: Tree = None  # Of the latest columns that passed `check_fit`.
        self.count = 0  # Of the slots that have ever been used.
        self.free: list[int] = []  # The slots whose items were deleted, in that order.

    def _set_items(self, items: Tree) -> None:
        self.items = items
        self._item_columns = trees.leaves(items)

    def _grow(self, rows: int) -> None:
        self.keys = columns.grown(self.keys, rows)
        self.priorities = columns.grown(self.priorities, rows)
        self.times_sampled = columns.grown(self.times_sampled, rows)
        self.touched = columns.grown(self.touched, rows)
        self._set_items(trees.map_leaves(lambda column: columns.grown(column, rows), self.items))

    def check_fit(self, items: Tree, count: int) -> None:
        """Refuses anything but columns of `count` rows that fit those of the first insert."""

        def row_type(column: np.ndarray) -> tuple[tuple[int, ...], np.dtype] | None:
            if isinstance(column, np.ndarray) and column.shape[:1] == (count,):
                return column.shape[1:], column.dtype
            return None

        # Nearly every insert has the types of the one before it, which is quick to see.
        types = trees.map_leaves(row_type, items)
        if self._accepted_types is not None and types == self._accepted_types:
            return
        for name, column in trees.named_leaves(items, "items"):
            if row_type(column) is None:
                raise ConfigError(
                    f"{name} must be a NumPy array with a row for each of the {count} priorities."
                )
        if self.items is None:
            return
        held = _row_types_by_name(self.items)
        given = _row_types_by_name(items)
        if held.keys() != given.keys() or not all(held[n].can_hold(given[n]) for n in held):
            raise ConfigError(
                f"Table {self._table_name!r} holds {_described(held)}, and cannot take "
                f"{_described(given)}. Its first insert fixed its columns, so use another table "
                "for these."
            )
        self._accepted_types = types

    def claim(self, count: int) -> np.ndarray:
        """The slots that were freed last, and then new ones."""
        reused_count = min(count, len(self.free))
        if not reused_count:
            return self._claim_new(count)
        reused = np.array(self.free[: -reused_count - 1 : -1], np.int64)
        del self.free[-reused_count:]
        if reused_count == count:
            return reused
        return np.concatenate([reused, self._claim_new(count - reused_count)])

    def _claim_new(self, count: int) -> np.ndarray:
        if self.count + count > _SLOT_MASK:
            raise RunError(
                f"Table {self._table_name!r} cannot hold over {_SLOT_MASK:,} items. Lower its size."
            )
        self.count += count
        if self.count >= len(self.keys):
            room = 2 * self.count
            # A full table has one spare slot, and needs more only while a large insert overflows.
            if self.count <= self._max_size + 1:
                room = min(room, self._max_size + 1)
            self._grow(room + 1)
        return np.arange(self.count - count, self.count)

    def fill(
        self, slots: np.ndarray, items: Tree, priorities: np.ndarray, first_serial: int
    ) -> np.ndarray:
        """Writes new items into slots that were claimed, and returns their keys."""
        if self.items is None:
            size = len(self.keys)
            self._set_items(trees.map_leaves(lambda column: columns.grown(column[:0], size), items))
        serials = np.arange(first_serial, first_serial + len(slots))
        keys = serials << _SLOT_BITS | slots
        rows = _as_slice_if_consecutive(slots)
        for column, values in zip(self._item_columns, trees.leaves(items), strict=True):
            column[rows] = values
        self.keys[rows] = keys
        self.priorities[rows] = priorities
        self.times_sampled[rows] = 0
        return keys

    def read(self, slots: np.ndarray) -> Tree:
        """Copies of the items in these slots."""
        return _taken(self.items, slots)

    def release(self, slots: np.ndarray) -> None:
        """Deletes the items. Their bookkeeping stays readable until the slots are filled again."""
        self.keys[slots] = NO_KEY
        for column in self._item_columns:
            if column.dtype.hasobject:
                column[slots] = None
        self.free += slots.tolist()

    def holds(self, keys: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Whether the item of each key is still in its slot."""
        if not self.count:
            return np.zeros(len(keys), bool)
        return self.keys.take(slots, mode="clip") == keys

    def in_use(self) -> np.ndarray:
        return np.flatnonzero(self.keys[: self.count] != NO_KEY)

    def save(self) -> Bookkeeping:
        return Bookkeeping(
            keys=self.keys[: self.count].copy(),
            priorities=self.priorities[: self.count].copy(),
            times_sampled=self.times_sampled[: self.count].copy(),
            touched=self.touched[: self.count].copy(),
        )

    def restore(self, saved: Bookkeeping, free: np.ndarray, items: Tree) -> None:
        """Copies what was saved into slots that have not been used."""
        self.keys = np.asarray(saved["keys"])
        self.priorities = np.asarray(saved["priorities"])
        self.times_sampled = np.asarray(saved["times_sampled"])
        self.touched = np.asarray(saved["touched"])
        self.count = len(self.keys)
        self.free = free.tolist()
        if self.count:
            self.items = items
        self._grow(self.count + 1)
