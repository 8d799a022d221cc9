"""A group of environments, with the counters and seeds that make its steps repeatable."""

import collections
import zlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from acmelite import seeding, specs, trees
from acmelite.environments import base, true_returns
from acmelite.runner.actors.journal import LONGEST_REPLAY_TICKS, Bookmark, Cursor
from acmelite.system import interrupts
from acmelite.trees import Tree
from acmelite.wire import codec


class Endings(NamedTuple):
    """The episodes to log after one tick. The arrays have a row per environment."""

    ended: np.ndarray
    score: np.ndarray
    length: np.ndarray

    def corrected(self, outcomes: Mapping[int, true_returns.Outcome | None]) -> "Endings":
        endings = Endings(self.ended.copy(), self.score.copy(), self.length.copy())
        for row, outcome in outcomes.items():
            endings.ended[row] = outcome is not None
            if outcome is not None:
                endings.score[row], endings.length[row] = outcome
        return endings


def restarted(initial_carry: Tree, carry: Tree, first: np.ndarray) -> Tree:
    """A policy's carry, with the initial one in the rows where an episode starts."""

    def choose(initial: np.ndarray, leaf: np.ndarray) -> np.ndarray:
        return np.where(first.reshape(-1, *[1] * (leaf.ndim - 1)), initial, leaf)

    return trees.map_leaves(choose, initial_carry, carry)


class Group:
    """Every environment takes one step, or starts an episode, per tick."""

    def __init__(
        self, factory: base.EnvironmentFactory, indices: range, seed: int, threads: int
    ) -> None:
        self.indices, self._seed, self._period = indices, seed, factory.reseed_period
        self._environments = factory.create(indices, threads)
        spec, size = self._environments.spec, len(indices)
        self.no_action = specs.zeros(spec.action, size)
        blank = [specs.zeros(spec.observation, size)] * spec.frame_stack
        self.observations = collections.deque(blank, spec.frame_stack)
        self.tick, self._anchors = 0, np.zeros(size, np.int64)
        self.reward, self.discount = np.zeros(size, np.float32), np.ones(size, np.float32)
        self.episode_step, self.episode_return = np.zeros(size, np.int32), np.zeros(size)
        self.last = np.zeros(size, bool)
        self.endings = Endings(self.last, self.episode_return, self.episode_step)
        self._has_normalizers = self._environments.save_normalizers() is not None

    def close(self) -> None:
        self._environments.close()

    def _seeded(self, row: int) -> int:
        self._anchors[row] = self.tick
        purpose = seeding.Purpose.ENVIRONMENT
        return seeding.integer(self._seed, purpose, self.indices[row], self.tick)

    def _advance(self, actions: Tree, resets: Mapping[int, int | None]) -> None:
        interrupts.check()
        self._observe(self._environments.advance(actions, resets), resets)

    def _observe(self, step: base.VectorStep, resets: Collection[int]) -> None:
        self.observations.append(step.observation)
        self.reward, self.discount = step.reward.astype(np.float32), step.discount
        self.episode_step = self.episode_step + np.int32(1)
        self.episode_return = self.episode_return + step.reward
        for row in resets:
            self.episode_step[row] = self.episode_return[row] = 0
        self.last = step.last
        self.endings = Endings(self.last, self.episode_return, self.episode_step)
        if step.outcomes:
            self.endings = self.endings.corrected(step.outcomes)
        self.tick += 1

    def begin(self, tick: int) -> None:
        """Starts a new episode in every environment."""
        self.tick = tick
        self._advance(self.no_action, {row: self._seeded(row) for row in range(len(self.indices))})

    def begin_anew(self, bookmark: Bookmark) -> None:
        """Starts new episodes at the bookmark's tick. Normalisers keep what they have seen."""
        if bookmark.cursor and bookmark.cursor.normalizers:
            self._environments.restore_normalizers(bookmark.cursor.normalizers.now)
        elif bookmark.statistics:
            self._environments.adopt_statistics(bookmark.statistics)
        self.begin(bookmark.tick)

    def step(self, actions: Tree) -> None:
        resets: dict[int, int | None] = {}
        for row in self.last.nonzero()[0].tolist():
            due = self._period and self.tick // self._period > self._anchors[row] // self._period
            resets[row] = self._seeded(row) if due else None
        self._advance(actions, resets)

    def _fingerprints(self) -> np.ndarray:
        sums = [0] * len(self.indices)
        for leaf in trees.leaves(self.observations[-1]):
            sums = [zlib.crc32(codec.raw_bytes(x), s) for x, s in zip(leaf, sums, strict=True)]
        return np.array(sums, np.uint32)

    def cursor(self, carry: Tree) -> Cursor:
        counters = self.reward, self.episode_step, self.episode_return, self.last
        states = self._environments.save_states()
        normalizers = self._environments.save_normalizers() if self._has_normalizers else None
        anchors, fingerprints = self._anchors.copy(), self._fingerprints()
        return Cursor(self.tick, anchors, carry, *counters, fingerprints, states, normalizers)

    def _replay(self, cursor: Cursor, actions: Tree) -> str | None:
        """Returns the error of an environment that rejects an action."""
        if cursor.normalizers:
            self._environments.restore_normalizers(cursor.normalizers.before_seeded_reset)
        self.tick, anchors = int(cursor.anchors.min()), cursor.anchors.tolist()
        while self.tick < cursor.tick:
            idle = [row for row, anchor in enumerate(anchors) if anchor > self.tick]
            resets: dict[int, int | None] = {}
            for row, anchor in enumerate(anchors):
                if anchor == self.tick:
                    resets[row] = self._seeded(row)
                elif anchor < self.tick and self.last[row]:
                    resets[row] = None
            back = self.tick - cursor.tick
            action = trees.map_leaves(lambda x, t=back: x[:, t].copy(), actions)
            interrupts.check()
            step = self._environments.try_advance(action, resets, idle)
            if isinstance(step, str):
                return step
            self._observe(step, resets)
        return None

    def _load(self, cursor: Cursor, states: list[Any]) -> None:
        self.observations.append(self._environments.restore_states(states))
        if cursor.normalizers:
            self._environments.restore_normalizers(cursor.normalizers.now)
        self.tick, self._anchors = cursor.tick, cursor.anchors.copy()
        self.reward, self.last = cursor.reward, cursor.last
        self.episode_step, self.episode_return = cursor.episode_step, cursor.episode_return

    def restore(self, bookmark: Bookmark) -> str | None:
        """Goes to the bookmark's cursor. Returns why it could not, or None if it is there.

        After a failure the environments may be in any state, so build the group again.
        """
        cursor = bookmark.cursor
        assert cursor is not None
        if cursor.states is not None:
            self._load(cursor, cursor.states)
        elif bookmark.actions is None:
            return f"their last seeded reset is over {LONGEST_REPLAY_TICKS:,} steps back"
        elif error := self._replay(cursor, bookmark.actions):
            return f"an environment raised {error} while its actions were replayed"
        wrong = self._fingerprints() != cursor.fingerprints
        for name in ("episode_step", "episode_return", "last"):
            wrong |= getattr(self, name) != getattr(cursor, name)
        if not wrong.any():
            return None
        means = "seed and actions" if cursor.states is None else "saved state"
        return f"environment {self.indices[wrong.argmax()]} came out differently from its {means}"
