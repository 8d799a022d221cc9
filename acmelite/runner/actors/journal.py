"""What it takes to bring a group of environments back, in a new process, to where it stood.

Most environments cannot save their state. They are reset with their latest seed, and then given
the same actions again. The learner node keeps those actions in a journal for each group.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from acmelite import trees
from acmelite.environments import normalizers
from acmelite.environments.base import NormalizerStates
from acmelite.trees import Tree

# Bounds both the memory of a journal and the time that replaying it takes.
LONGEST_REPLAY_TICKS = 200_000


class Cursor(NamedTuple):
    """A group after `tick` records per environment. The arrays have a row per environment."""

    tick: int
    anchors: np.ndarray  # The tick of the latest seeded reset.
    carry: Tree
    reward: np.ndarray
    episode_step: np.ndarray
    episode_return: np.ndarray
    last: np.ndarray
    fingerprints: np.ndarray  # Checksums of the observation.
    states: list[Tree] | None  # From environments that can save their own.
    normalizers: NormalizerStates | None = None


class Bookmark(NamedTuple):
    """All that an actor needs to open a group. Without a cursor, new episodes start at `tick`."""

    tick: int = 0
    cursor: Cursor | None = None
    actions: Tree = None  # [environments, ticks up to `tick`], or None if they were not kept.
    statistics: normalizers.Statistics | None = None  # For the normalisers, without a cursor.


class Journal:
    """Keeps a group's actions since the earliest of its environments' seeded resets."""

    def __init__(self, bookmark: Bookmark) -> None:
        self._tick = bookmark.tick
        # A cursor from an older checkpoint may lack the last fields, which then get their defaults.
        self._cursor = None if bookmark.cursor is None else Cursor(*bookmark.cursor)
        self._statistics = bookmark.statistics
        self._actions_by_unroll = [] if bookmark.actions is None else [bookmark.actions]
        self._first_tick = self._tick - sum(map(_ticks, self._actions_by_unroll))

    def extend(self, actions: Tree, cursor: Cursor) -> None:
        """Adds an unroll's actions, and forgets those that a replay no longer needs."""
        # Both are copied, so that the journal does not keep the unroll's shared memory mapped.
        self._actions_by_unroll.append(trees.map_leaves(np.array, actions))
        self._tick = cursor.tick
        self._cursor = trees.map_leaves(lambda x: x.copy() if hasattr(x, "copy") else x, cursor)
        if cursor.states is None:
            first_needed = max(int(cursor.anchors.min()), cursor.tick - LONGEST_REPLAY_TICKS)
        else:
            first_needed = cursor.tick
        kept = self._actions_by_unroll
        while kept and self._first_tick + _ticks(kept[0]) <= first_needed:
            self._first_tick += _ticks(kept.pop(0))

    def steps_to_replay(self) -> int:
        if not self._cursor or self._cursor.states is not None:
            return 0
        return int((self._tick - self._cursor.anchors).sum())

    def bookmark(self) -> Bookmark:
        if not self._cursor:
            return Bookmark(self._tick, statistics=self._statistics)
        kept = self._actions_by_unroll
        if not kept or self._first_tick > self._cursor.anchors.min():
            return Bookmark(self._tick, self._cursor)
        actions = trees.map_leaves(lambda *leaves: np.concatenate(leaves, axis=1), *kept)
        return Bookmark(self._tick, self._cursor, actions)

    def normalizer_states(self) -> list[normalizers.State]:
        if self._cursor:
            return self._cursor.normalizers.now if self._cursor.normalizers else []
        if self._statistics is None:
            return []
        return [
            normalizers.State(name, moments, None) for name, moments in self._statistics.items()
        ]


def pooled_statistics(journals: Iterable[Journal]) -> normalizers.Statistics:
    """What the normalisers of all the groups have seen."""
    return normalizers.pooled(state for each in journals for state in each.normalizer_states())


def _ticks(actions: Tree) -> int:
    return int(trees.leaves(actions)[0].shape[1])
