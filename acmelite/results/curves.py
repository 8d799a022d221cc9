"""Puts the logs of several seeds on one grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acmelite.results.tables import Columns

POINTS = 100

# Seeds of equal length still begin and end a little apart. This share of the axis is overlooked.
_SLACK = 0.02


class Band(NamedTuple):
    """At each x, over the seeds whose logs span it."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: np.ndarray

    def points(self) -> list[tuple[float, ...]]:
        """A row for each x, in the order of the fields."""
        return list(zip(*(column.tolist() for column in self), strict=True))


def line(x: np.ndarray, y: np.ndarray) -> Band:
    """A curve with no seeds of its own, and so no band."""
    return Band(x, y, low=y, high=y, seeds=np.zeros(len(x), int))


def latest(log: Columns, clock: str, column: str, grid: np.ndarray) -> np.ndarray:
    """The value last logged by each point of the grid, or NaN before the first."""
    return np.concatenate([[np.nan], log[column]])[np.searchsorted(log[clock], grid, "right")]


def band(logs: Sequence[Columns], ends: Sequence[float], clock: str, column: str) -> Band | None:
    """`ends` say how far each run has come. None if there is nothing to draw."""
    live = [(log, end) for log, end in zip(logs, ends, strict=True) if len(log[clock])]
    if not live:
        return None
    start = min(log[clock][0] for log, _ in live)
    stop = max(end for _, end in live)
    grid = np.unique(np.concatenate([log[clock] for log, _ in live]))
    if len(grid) > POINTS:
        grid = np.linspace(start, stop, POINTS)
    rows = np.array([np.interp(grid, log[clock], log[column]) for log, _ in live])
    for row, (log, end) in zip(rows, live, strict=True):
        if log[clock][0] > start + _SLACK * stop:
            row[grid < log[clock][0]] = np.nan
        if end < stop - _SLACK * stop:
            row[grid > end] = np.nan
    seeds = np.isfinite(rows).sum(axis=0)
    if not seeds.any():
        return None
    is_spanned = seeds > 0
    rows = rows[:, is_spanned]
    return Band(
        x=grid[is_spanned],
        mean=np.nanmean(rows, axis=0),
        low=np.nanmin(rows, axis=0),
        high=np.nanmax(rows, axis=0),
        seeds=seeds[is_spanned],
    )
