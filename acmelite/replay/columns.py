"""Operations on columns: arrays with one row per item, page or slot.

At the size of a batch, most of NumPy's time is the fixed cost of a call. Several functions here
are therefore cheaper spellings of a usual one.
"""

import ctypes
import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from acmelite import trees
from acmelite.trees import Tree
from acmelite.wire import codec

_HALF_BITS = 32


def grown(column: np.ndarray, rows: int, fill: complex | None = 0) -> np.ndarray:
    """A copy of `column` with that many rows."""
    larger = np.full((rows, *column.shape[1:]), fill, column.dtype)
    larger[: len(column)] = column
    return larger


def constant(rows: int, value: float, dtype: DTypeLike) -> np.ndarray:
    """Like `np.full`, with less overhead."""
    column = np.empty(rows, dtype)
    column.fill(value)
    return column


@functools.lru_cache(maxsize=64)
def counting(shape: tuple[int, ...], step: int = 1) -> np.ndarray:
    """0, `step`, 2 * `step` and so on, in that shape. Callers share it, so it is read-only."""
    numbers = np.arange(0, math.prod(shape) * step, step).reshape(shape)
    numbers.flags.writeable = False
    return numbers


def largest(values: np.ndarray) -> float:
    """Like `values.max()`, with less overhead. It is NaN if any value is."""
    return values.item(values.argmax())


def smallest(values: np.ndarray) -> float:
    """Like `values.min()`, with less overhead. It is NaN if any value is."""
    return values.item(values.argmin())


def rows_of(columns: Tree, rows: slice | np.ndarray) -> Tree:
    """Views of a slice of each column, or copies of the rows with those numbers."""
    if isinstance(rows, slice):
        return trees.map_leaves(lambda column: column[rows], columns)
    return trees.map_leaves(lambda column: column.take(rows, axis=0), columns)


def joined(parts: Sequence[Tree], axis: int = 0) -> Tree:
    """Concatenates the matching columns of several trees."""
    if len(parts) == 1:
        return parts[0]
    return trees.map_leaves(lambda *columns: np.concatenate(columns, axis), *parts)


def aligned_empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """An array that XLA can use on a CPU without copying it."""
    storage = np.empty(math.prod(shape) * dtype.itemsize + codec.ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(storage.data))
    return np.ndarray(shape, dtype, storage, -address % codec.ALIGNMENT)


def starts_run(ordered: np.ndarray) -> np.ndarray:
    """Which values differ from the one before them."""
    differs = np.empty(len(ordered), bool)
    differs[:1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=differs[1:])
    return differs


def earlier_occurrences(values: np.ndarray) -> np.ndarray:
    """For each of these small whole numbers, how often it has occurred before."""
    places = np.arange(len(values))
    # With its place in the low bits, a value needs a plain sort, which is faster than `argsort`.
    ordered = np.sort(values << _HALF_BITS | places)
    ordered_values = ordered >> _HALF_BITS
    ordered_places = ordered & (2**_HALF_BITS - 1)
    run_starts = np.maximum.accumulate(np.where(starts_run(ordered_values), places, 0))
    counts = np.empty(len(values), np.int64)
    counts[ordered_places] = places - run_starts
    return counts
