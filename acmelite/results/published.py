"""Scores that others have published, to stand beside a run's own.

published.json holds them, each with its protocol and its credit. A curve keeps about 20 of its
source's points, which are neither smoothed nor interpolated.
"""

import dataclasses
import functools
import importlib.resources
import json
import re
from typing import NamedTuple

import numpy as np

from acmelite.results.runs import Run

_GYMNASIUM_ID = re.compile(r"(?:envpool:|gymnax:)?(?P<task>.*?)(?:-(?P<version>v\d+))?", re.DOTALL)
_ATARI_RULES = {
    "sticky_actions": "sticky actions",
    "full_action_space": "the set of actions",
    "terminal_on_life_loss": "lost lives",
}


class Points(NamedTuple):
    steps: np.ndarray
    scores: np.ndarray


def _task_and_version(run: Run) -> tuple[str, str | None]:
    match = _GYMNASIUM_ID.fullmatch(run.environment)
    assert match
    return match["task"], match["version"]


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """One agent of one source."""

    name: str
    protocol: str
    credit: str
    atari: dict[str, bool] | None  # Those of `_ATARI_RULES` that are known of it.
    version: str | None  # Of Gymnasium's tasks.
    steps: list[int]  # Agent steps. There is one count if only the final score was published.
    scores: dict[str, list[float | None]]  # By game or task, at each of `steps`.

    @property
    def is_curve(self) -> bool:
        return len(self.steps) > 1

    def points(self, run: Run) -> Points | None:
        """In the run's environment. A task with arguments of the user's own has none."""
        task, _ = _task_and_version(run)
        is_same_kind = (self.atari is None) == (run.protocol is None)
        if task not in self.scores or not is_same_kind or run.env_kwargs:
            return None
        scores = np.array(self.scores[task], float)
        is_known = np.isfinite(scores)
        return Points(np.array(self.steps, float)[is_known], scores[is_known])

    def differences(self, run: Run) -> list[str]:
        """In what its protocol is known to differ from the run's."""
        found = []
        if self.atari and run.protocol:
            for rule, was_on in self.atari.items():
                if was_on != bool(run.protocol.get(rule)):
                    found.append(_ATARI_RULES[rule])
        _, version = _task_and_version(run)
        if self.version not in (None, version):
            found.append("the task's version")
        return found


@functools.cache
def results() -> list[Result]:
    file = importlib.resources.files(__package__) / "published.json"
    return [Result(**entry) for entry in json.loads(file.read_bytes())]
