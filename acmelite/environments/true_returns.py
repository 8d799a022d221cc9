"""What an episode really earned, where wrappers scale its rewards or end it at each lost life.

By convention, a wrapper inside those reports the true figures in `info["episode"]`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv


class Outcome(NamedTuple):
    score: float
    length: int


Outcomes = dict[int, Outcome | None]
"""By the environment's row in its vector. None means that a last step has ended only a life."""


def _outcome(report: object, row: int) -> Outcome | None:
    """An environment may use the key for something else, such as a count of episodes."""
    if not (isinstance(report, Mapping) and "r" in report and "l" in report):
        return None
    return Outcome(float(np.ravel(report["r"])[row]), int(np.ravel(report["l"])[row]))


def reported(info: object) -> Outcome | None:
    """From one environment's `info`."""
    return _outcome(info.get("episode"), row=0) if isinstance(info, Mapping) else None


def reported_in_row(info: object, row: int) -> Outcome | None:
    """From a vector environment's `info`."""
    if not isinstance(info, Mapping):
        return None
    if "_episode" in info and info["_episode"][row]:
        return _outcome(info["episode"], row)
    return reported_in_row(info.get("final_info"), row)


class Recorder:
    """Watches the wrapper that makes the reports, for the ends of episodes that have none.

    Such an end came from a wrapper further out. The reset that follows tells what it was: after a
    lost life the recorder counts on, and after a time limit it starts again.
    """

    def __init__(self, read_totals: Callable[[], Outcome]) -> None:
        self._read_totals = read_totals
        self._unreported: Outcome | None = None

    def postpones_end(self) -> bool:
        """Follows an end without a report. False if the recorder has already started again."""
        totals = self._read_totals()
        self._unreported = totals if totals.length else None
        return self._unreported is not None

    def ended_by_reset(self) -> Outcome | None:
        """Follows a reset. Returns the postponed episode, unless it goes on."""
        unreported = self._unreported
        self._unreported = None
        if unreported and self._read_totals().length < unreported.length:
            return unreported
        return None


def note_end(
    outcomes: Outcomes, row: int, report: Outcome | None, recorder: Recorder | None
) -> None:
    """Adds a last step to a `VectorStep`'s outcomes, unless the sum of its rewards will do."""
    if report or (recorder and recorder.postpones_end()):
        outcomes[row] = report


def _recorder(has: Callable[[str], bool], read: Callable[[str], Any]) -> Recorder | None:
    """Knows a recording wrapper by its attributes, which `has` and `read` reach by name."""
    if has("return_queue"):  # Gymnasium's RecordEpisodeStatistics.
        return Recorder(
            lambda: Outcome(float(read("episode_returns")), int(read("episode_lengths")))
        )
    if has("episode_times") and has("rewards"):  # Stable-Baselines3's Monitor.
        return Recorder(lambda: Outcome(float(sum(read("rewards"))), len(read("rewards"))))
    return None


def recorder_of(environment: object) -> Recorder | None:
    if not isinstance(environment, gymnasium.Env):
        return None
    return _recorder(environment.has_wrapper_attr, environment.get_wrapper_attr)


def recorders_in(vector: VectorEnv) -> dict[int, Recorder]:
    """Those inside the members of a vector environment, by row."""
    inner = getattr(vector, "unwrapped", vector)
    if isinstance(inner, SyncVectorEnv):
        found = [recorder_of(member) for member in inner.envs]
    elif isinstance(inner, AsyncVectorEnv):
        found = [_recorder_in_process(inner, row) for row in range(inner.num_envs)]
    else:
        found = []
    return {row: recorder for row, recorder in enumerate(found) if recorder}


def _recorder_in_process(vector: AsyncVectorEnv, row: int) -> Recorder | None:
    return _recorder(
        lambda name: all(vector.call("has_wrapper_attr", name)),
        lambda name: vector.get_attr(name)[row],
    )
