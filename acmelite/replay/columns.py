"""Operations on columns: arrays with one row per item, page or slot."""

import math
from collections.abc import Sequence

import numpy as np

from acmelite import trees
from acmelite.trees import Tree
from acmelite.wire import codec


def grown(column: np.ndarray, rows: int, fill: object = 0) -> np.ndarray:
    """A copy of `column` with that many rows."""
    larger = np.full((rows, *column.shape[1:]), fill, column.dtype)
    larger[: len(column)] = column
    return larger


def rows_of(columns: Tree, rows: slice | np.ndarray) -> Tree:
    if isinstance(rows, slice):
        return trees.map_leaves(lambda column: column[rows], columns)
    return trees.map_leaves(lambda column: column.take(rows, axis=0), columns)


def joined(parts: Sequence[Tree], axis: int = 0) -> Tree:
    if len(parts) == 1:
        return parts[0]
    return trees.map_leaves(lambda *columns: np.concatenate(columns, axis), *parts)


def aligned_empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """An array that XLA can use on a CPU without copying it."""
    storage = np.empty(math.prod(shape) * dtype.itemsize + codec.ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, storage, -storage.ctypes.data % codec.ALIGNMENT)


def starts_run(ordered: np.ndarray) -> np.ndarray:
    """Which values differ from the one before them."""
    differs = np.empty(len(ordered), bool)
    differs[:1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=differs[1:])
    return differs


def earlier_occurrences(values: np.ndarray) -> np.ndarray:
    """For each of these small whole numbers, how often it has occurred before."""
    places = np.arange(len(values))
    # With its place in the low bits, a value needs a plain sort, which is the fastest.
    ordered = np.sort(values << 32 | places)
    run_starts = np.maximum.accumulate(places * starts_run(ordered >> 32))
    counts = np.empty(len(values), np.int64)
    counts[ordered & 0xFFFFFFFF] = places - run_starts
    return counts
