"""Means with intervals, and the aggregates of Agarwal et al. (2021) over games and seeds."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
RESAMPLES = 5000

Scores = Sequence[np.ndarray]
"""For each game, the score of each seed along the last axis."""


class Estimate(NamedTuple):
    """The interval is None where nothing shows the spread."""

    value: float
    interval: tuple[float, float] | None


def standard_error(values: Sequence[float]) -> float | None:
    return float(np.std(values, ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else None


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """By Student's t."""
    from scipy import special

    error = standard_error(values)
    if error is None:
        return None
    mean = float(np.mean(values))
    half_width = error * float(special.stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2))
    return mean - half_width, mean + half_width


def median(scores: Scores) -> np.ndarray:
    """Over games, of the mean over seeds."""
    return np.median([seeds.mean(axis=-1) for seeds in scores], axis=0)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """Of all runs, without the lowest and the highest quarter, rounded down."""
    runs = np.sort(np.concatenate(scores, axis=-1), axis=-1)
    cut = runs.shape[-1] // 4
    return runs[..., cut : runs.shape[-1] - cut].mean(axis=-1)


def bootstrap(statistic: Callable[[Scores], np.ndarray], scores: Scores) -> Estimate:
    """With a percentile interval, from drawing each game's seeds again with replacement."""
    value = float(statistic(scores))
    if all(len(seeds) < 2 for seeds in scores):
        return Estimate(value, None)
    random = np.random.default_rng(0)
    drawn = statistic([random.choice(seeds, (RESAMPLES, len(seeds))) for seeds in scores])
    low, high = np.quantile(drawn, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(value, (float(low), float(high)))
