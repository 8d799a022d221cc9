"""What it takes to bring a group of environments back, in a new process, to where it stood."""

from collections.abc import Iterable
from typing import Any, NamedTuple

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
    states: list[Any] | None  # From environments that can save their own.
    normalizers: NormalizerStates | None = None


class Bookmark(NamedTuple):
    """Without a cursor, the group starts new episodes at `tick`."""

    tick: int = 0
    cursor: Cursor | None = None
    actions: Tree = None  # [environments, ticks up to `tick`], or None if they were not kept.
    statistics: normalizers.Statistics | None = None  # For the normalisers, without a cursor.


class Journal:
    """Keeps a group's actions since the earliest of its environments' seeded resets."""

    def __init__(self, bookmark: Bookmark) -> None:
        self._tick, self._cursor = bookmark.tick, bookmark.cursor and Cursor(*bookmark.cursor)
        self._statistics = bookmark.statistics
        self._blocks = [] if bookmark.actions is None else [bookmark.actions]
        self._start = self._tick - sum(map(_ticks, self._blocks))

    def extend(self, actions: Tree, cursor: Cursor) -> None:
        self._blocks.append(trees.map_leaves(np.array, actions))
        self._tick = cursor.tick
        # A copy, so that the journal does not keep the whole unroll's shared memory mapped.
        self._cursor = trees.map_leaves(lambda x: x.copy() if hasattr(x, "copy") else x, cursor)
        needed = max(int(cursor.anchors.min()), cursor.tick - LONGEST_REPLAY_TICKS)
        if cursor.states is not None:
            needed = cursor.tick
        while self._blocks and self._start + _ticks(self._blocks[0]) <= needed:
            self._start += _ticks(self._blocks.pop(0))

    def steps_to_replay(self) -> int:
        if not self._cursor or self._cursor.states is not None:
            return 0
        return int((self._tick - self._cursor.anchors).sum())

    def bookmark(self) -> Bookmark:
        if not self._cursor:
            return Bookmark(self._tick, statistics=self._statistics)
        if not self._blocks or self._start > self._cursor.anchors.min():
            return Bookmark(self._tick, self._cursor)
        actions = trees.map_leaves(lambda *x: np.concatenate(x, axis=1), *self._blocks)
        return Bookmark(self._tick, self._cursor, actions)

    def normalizer_states(self) -> list[normalizers.State]:
        if self._cursor:
            return self._cursor.normalizers.now if self._cursor.normalizers else []
        return [normalizers.State(*each, None) for each in (self._statistics or {}).items()]


def pooled_statistics(journals: Iterable[Journal]) -> normalizers.Statistics:
    """What the normalisers of all the groups have seen."""
    return normalizers.pooled(state for each in journals for state in each.normalizer_states())


def _ticks(actions: Tree) -> int:
    return int(trees.leaves(actions)[0].shape[1])
