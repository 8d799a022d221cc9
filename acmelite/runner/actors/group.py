"""A group of environments, with the counters and seeds that make its steps repeatable."""

import collections
import zlib
from collections.abc import Collection, Mapping

import numpy as np

from acmelite import seeding, specs, trees
from acmelite.environments import base
from acmelite.runner.actors.journal import LONGEST_REPLAY_TICKS, Bookmark, Cursor
from acmelite.system import interrupts
from acmelite.trees import Tree
from acmelite.wire import codec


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

    def close(self) -> None:
        self._environments.close()

    def _seeded(self, row: int) -> int:
        self._anchors[row] = self.tick
        purpose = seeding.Purpose.ENVIRONMENT
        return seeding.integer(self._seed, purpose, self.indices[row], self.tick)

    def _advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> None:
        interrupts.check()
        step = self._environments.advance(actions, resets, idle)
        self.observations.append(step.observation)
        self.reward, self.discount = step.reward.astype(np.float32), step.discount
        self.episode_step = self.episode_step + np.int32(1)
        self.episode_return = self.episode_return + step.reward
        for row in resets:
            self.episode_step[row] = self.episode_return[row] = 0
        self.last = step.last
        self.tick += 1

    def begin(self, tick: int) -> None:
        """Starts a new episode in every environment."""
        self.tick = tick
        self._advance(self.no_action, {row: self._seeded(row) for row in range(len(self.indices))})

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
        return Cursor(
            self.tick, self._anchors.copy(), carry, *counters, self._fingerprints(), states
        )

    def _replay(self, cursor: Cursor, actions: Tree) -> None:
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
            self._advance(trees.map_leaves(lambda x, t=back: x[:, t].copy(), actions), resets, idle)

    def restore(self, bookmark: Bookmark) -> str | None:
        """Goes to the bookmark's cursor. Returns why it could not, or None if it is there."""
        cursor = bookmark.cursor
        assert cursor is not None
        if cursor.states is not None:
            self.observations.append(self._environments.restore_states(cursor.states))
            self.tick, self._anchors = cursor.tick, cursor.anchors.copy()
            self.reward, self.last = cursor.reward, cursor.last
            self.episode_step, self.episode_return = cursor.episode_step, cursor.episode_return
        elif bookmark.actions is None:
            return f"their last seeded reset is over {LONGEST_REPLAY_TICKS:,} steps back"
        else:
            self._replay(cursor, bookmark.actions)
        wrong = self._fingerprints() != cursor.fingerprints
        for name in ("episode_step", "episode_return", "last"):
            wrong |= getattr(self, name) != getattr(cursor, name)
        if not wrong.any():
            return None
        means = "seed and actions" if cursor.states is None else "saved state"
        return f"environment {self.indices[wrong.argmax()]} came out differently from its {means}"
