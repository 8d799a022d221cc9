"""Human-normalised scores over the 57 usual Atari games.

The random and human scores are those tabulated in DeepMind's DQN Zoo: 30 no-op starts, a cap of
108,000 frames, and no sticky actions.
"""

import csv
import functools
import importlib.resources
from typing import NamedTuple

import numpy as np

from acmelite.results import curves, statistics
from acmelite.results.arms import Arm
from acmelite.results.tables import Columns

# Espeholt et al. (2018), after 200 million frames: the shallow network, and the deep one.
PUBLISHED_MEDIANS = 93.2, 191.8
PUBLISHED_SCORES = {
    "Asterix": (29_692, 300_732),
    "Breakout": (640, 787),
    "MsPacman": (6_502, 7_342),
    "SpaceInvaders": (1_726, 43_596),
}
_GRID_POINTS = 1000


@functools.cache
def references() -> dict[str, tuple[float, float]]:
    """The random and the human score, by the name that a run records."""
    file = importlib.resources.files(__package__) / "atari57_reference_scores.csv"
    rows = csv.DictReader(file.read_text().splitlines())
    return {
        r["game"].title().replace("_", ""): (float(r["random"]), float(r["human"])) for r in rows
    }


def normalised(game: str, score: np.ndarray) -> np.ndarray:
    """In per cent."""
    random, human = references()[game]
    return 100 * (score - random) / (human - random)


class Standing(NamedTuple):
    """One arm's results. A run's score is the last point of its curve."""

    arm: Arm
    logs: dict[str, list[Columns]]  # Of the games that have a score.

    @classmethod
    def of(cls, arm: Arm, source: str) -> "Standing":
        logs = {
            game: [getattr(run, source) for run in arm.runs.get(game, ())] for game in references()
        }
        scored = {game: [log for log in logs[game] if len(log["return"])] for game in logs}
        return cls(arm, {game: seeds for game, seeds in scored.items() if seeds})

    def scores(self, game: str) -> np.ndarray:
        return np.array([log["return"][-1] for log in self.logs.get(game, ())])

    def lacking(self) -> list[str]:
        return [game for game in references() if game not in self.logs]

    def aggregates(self) -> tuple[statistics.Estimate, statistics.Estimate]:
        """The median and the interquartile mean."""
        scores = [normalised(game, self.scores(game)) for game in self.logs]
        return statistics.bootstrap(statistics.median, scores), statistics.bootstrap(
            statistics.interquartile_mean, scores
        )

    def medians(self, clock: str) -> tuple[np.ndarray, np.ndarray]:
        """A grid from where every run has a score, and the median on it. An ended run keeps its."""
        logs = [log for seeds in self.logs.values() for log in seeds]
        start, stop = (max(log[clock][end] for log in logs) for end in (0, -1))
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
