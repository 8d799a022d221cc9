"""What the seeds of an arm came to on one task."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acmelite.results.arms import Arm
from acmelite.results.runs import Run
from acmelite.runner.monitoring.meters import RECENT_EPISODES

SOURCES = {
    "training": f"mean return of the last {RECENT_EPISODES} training episodes",
    "evaluation": "mean return of the latest evaluation",
}


def mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


class Outcome(NamedTuple):
    arm: Arm
    runs: list[Run]

    def scores(self, source: str) -> list[float]:
        """One for each seed that has any."""
        return [score for run in self.runs if (score := run.score(source)) is not None]

    def steps(self) -> int:
        """The mean over the seeds."""
        return round(np.mean([run.reached("actor_steps") for run in self.runs]))

    def mean_along_the_way(self, source: str) -> float | None:
        """The mean height of the learning curve, which is greater for a faster learner."""
        heights = []
        for run in self.runs:
            curve = run.episodes[source].curve
            periods = np.diff(curve["actor_steps"], prepend=0)
            if periods.any():
                heights.append(float(np.average(curve["return"], weights=periods)))
        return mean(heights)

    def info_mean(self, source: str, key: str) -> float | None:
        """Over the episodes of the final score. None for text."""
        finals = []
        for run in self.runs:
            info = run.episodes[source].info.get(key)
            if info and info.latest and info.curve and len(info.curve["value"]):
                finals.append(float(info.curve["value"][-1]))
        return mean(finals)


def ranked(arms: Sequence[Arm], task: str, source: str) -> list[Outcome]:
    """The best first, and those without a score last."""

    def badness(outcome: Outcome) -> float:
        score = mean(outcome.scores(source))
        return np.inf if score is None else -score

    return sorted((Outcome(arm, arm.runs[task]) for arm in arms), key=badness)


def info_keys(runs: Sequence[Run], source: str) -> dict[str, bool]:
    """Each key that the runs logged, and whether all its values are numbers."""
    keys: dict[str, bool] = {}
    for run in runs:
        for key, info in run.episodes[source].info.items():
            keys[key] = keys.get(key, True) and info.curve is not None
    return keys
