"""Boils a run's logs down to what a report draws: returns, values of `info` and metrics."""

import collections
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acmelite.results import tables
from acmelite.results.tables import Columns
from acmelite.runner.monitoring import csv_logs, info_columns
from acmelite.runner.monitoring.meters import RECENT_EPISODES

CLOCKS = ("actor_steps", "seconds")
RATES = ("steps_per_second", "samples_per_insert", "policy_lag")

_MOST_POINTS = 2000  # Of a run's curve that are kept in memory.
_MOST_METRIC_LINES = 1000
_METRIC_POINTS = 100


class Info(NamedTuple):
    """What the episodes of one log said under one of `--info_keys`."""

    curve: Columns | None  # With the column `value`. None if any value is text.
    latest: collections.Counter[str]  # The values of the episodes that the final score is of.


class Episodes(NamedTuple):
    total: int
    curve: Columns  # With the column `return`.
    info: dict[str, Info]


class Progress(NamedTuple):
    columns: Columns  # The rates and the shares of time.
    metrics: dict[str, Columns]  # The learner's, each with the column `value`.


class _Windows(NamedTuple):
    """Ranges of a log's rows, each of which becomes one point of a curve."""

    starts: np.ndarray
    stops: np.ndarray

    def _sums(self, values: np.ndarray) -> np.ndarray:
        # Not by differences of a running sum, in which one huge value would drown all later ones.
        edges = np.column_stack([self.starts, self.stops]).ravel()
        return np.add.reduceat(np.append(values, 0.0), edges)[::2]

    def curve(self, log: Columns, name: str, values: np.ndarray) -> Columns:
        """The mean of each window's finite values. A window without any gives no point."""
        is_finite = np.isfinite(values)
        counts = self._sums(is_finite)
        sums = self._sums(np.where(is_finite, values, 0))
        kept = counts > 0
        clocks = {clock: log[clock][self.stops[kept] - 1] for clock in CLOCKS}
        return clocks | {name: sums[kept] / counts[kept]}


def _spread(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _stops(steps: np.ndarray) -> np.ndarray:
    """The index after the last row of each count of steps."""
    return np.flatnonzero(np.diff(steps, append=np.inf)) + 1


def _adjoining(stops: np.ndarray) -> _Windows:
    return _Windows(np.concatenate([[0], stops])[:-1], stops)


def _episodes(table: tables.Table, fixed_columns: Sequence[str], windows: _Windows) -> Episodes:
    log = table.numbers
    info = {}
    for title, cells in table.further_columns(fixed_columns).items():
        values = table.as_numbers(cells)
        latest = cells[windows.starts[-1] :] if cells else []
        curve = None if values is None else windows.curve(log, "value", values)
        counts = collections.Counter(info_columns.as_given(cell) for cell in latest if cell)
        info[info_columns.as_given(title)] = Info(curve, counts)
    return Episodes(len(log["return"]), windows.curve(log, "return", log["return"]), info)


def training(folder: Path) -> Episodes:
    """A point is the mean of the latest episodes."""
    table = tables.Table(folder / csv_logs.EPISODES, (*CLOCKS, "return"))
    stops = _stops(table.numbers["actor_steps"])
    stops = stops[_spread(len(stops), _MOST_POINTS)]
    windows = _Windows(np.maximum(stops - RECENT_EPISODES, 0), stops)
    return _episodes(table, csv_logs.EPISODE_COLUMNS, windows)


def evaluation(folder: Path) -> Episodes:
    """A point is the mean of one evaluation, whose episodes share a count of steps."""
    table = tables.Table(folder / csv_logs.EVALUATIONS, (*CLOCKS, "return"))
    windows = _adjoining(_stops(table.numbers["actor_steps"]))
    return _episodes(table, csv_logs.EVALUATION_COLUMNS, windows)


def _metrics(log: Columns, cells: Sequence[str]) -> dict[str, Columns]:
    """A cell reads `loss=0.5 entropy=0.69`. It is of one batch, so neighbours are averaged."""
    rows = _spread(len(cells), _MOST_METRIC_LINES)
    by_name: dict[str, np.ndarray] = collections.defaultdict(lambda: np.full(len(rows), np.nan))
    for index, row in enumerate(rows):
        for pair in cells[row].split():
            with contextlib.suppress(ValueError):  # The last line of a live run may be torn.
                name, number = pair.rsplit("=", 1)
                by_name[name][index] = float(number)
    clocks = {clock: log[clock][rows] for clock in CLOCKS}
    windows = _adjoining(_spread(len(rows), _METRIC_POINTS) + 1)
    return {name: windows.curve(clocks, "value", values) for name, values in by_name.items()}


def progress(folder: Path) -> Progress:
    shares = (f"{kind}_share" for kind in csv_logs.SHARES)
    table = tables.Table(folder / csv_logs.PROGRESS, (*CLOCKS, *RATES, *shares), gaps=True)
    return Progress(table.numbers, _metrics(table.numbers, table.texts("metrics")))
