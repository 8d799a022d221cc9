"""Human-normalised scores over the 57 usual Atari games.

The random and human scores are those tabulated in DeepMind's DQN Zoo: 30 no-op starts, a cap of
108,000 frames, and no sticky actions.
"""

import csv
import functools
import importlib.resources
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acmelite.results import curves, published, statistics
from acmelite.results.arms import Arm
from acmelite.results.tables import Columns

_GRID_POINTS = 1000


class Reference(NamedTuple):
    random: float
    human: float


class Aggregates(NamedTuple):
    median: statistics.Estimate
    interquartile_mean: statistics.Estimate


@functools.cache
def references() -> dict[str, Reference]:
    """By the name of the game as a run records it."""
    file = importlib.resources.files(__package__) / "atari57_reference_scores.csv"
    found = {}
    for row in csv.DictReader(file.read_text().splitlines()):
        game = row["game"].title().replace("_", "")
        found[game] = Reference(float(row["random"]), float(row["human"]))
    return found


def normalised(game: str, score: np.ndarray) -> np.ndarray:
    """In per cent."""
    random, human = references()[game]
    return 100 * (score - random) / (human - random)


def published_medians(result: published.Result, games: Sequence[str]) -> published.Points:
    """At the steps where each of the games has a score."""
    scores = np.array([normalised(game, np.array(result.scores[game], float)) for game in games])
    is_complete = np.isfinite(scores).all(axis=0)
    steps = np.array(result.steps, float)
    return published.Points(steps[is_complete], np.median(scores[:, is_complete], axis=0))


class Standing(NamedTuple):
    """One arm's results. A run's score is the last point of its curve."""

    arm: Arm
    logs: dict[str, list[Columns]]  # Of the games that have a score.

    @classmethod
    def of(cls, arm: Arm, source: str) -> "Standing":
        logs = {}
        for game in references():
            seeds = [run.episodes[source].curve for run in arm.runs.get(game, ())]
            if scored := [log for log in seeds if len(log["return"])]:
                logs[game] = scored
        return cls(arm, logs)

    def scores(self, game: str) -> np.ndarray:
        return np.array([log["return"][-1] for log in self.logs.get(game, ())])

    def lacking(self) -> list[str]:
        return [game for game in references() if game not in self.logs]

    def aggregates(self) -> Aggregates:
        scores = [normalised(game, self.scores(game)) for game in self.logs]
        return Aggregates(
            statistics.bootstrap(statistics.median, scores),
            statistics.bootstrap(statistics.interquartile_mean, scores),
        )

    def medians(self, clock: str) -> tuple[np.ndarray, np.ndarray]:
        """A grid from where every run has a score, and the median on it.

        A run that has ended keeps its last score.
        """
        logs = [log for seeds in self.logs.values() for log in seeds]
        start = max(log[clock][0] for log in logs)
        stop = max(log[clock][-1] for log in logs)
        grid = np.unique(np.concatenate([log[clock] for log in logs]))
        grid = grid[grid >= start]
        if len(grid) > _GRID_POINTS:
            grid = np.linspace(start, stop, _GRID_POINTS)
        scores = [
            normalised(game, np.array([curves.latest(x, clock, "return", grid) for x in seeds]).T)
            for game, seeds in self.logs.items()
        ]
        return grid, statistics.median(scores)

    def time_to(self, median: float, clock: str) -> float | None:
        grid, medians = self.medians(clock)
        return float(grid[np.argmax(medians >= median)]) if (medians >= median).any() else None
