"""A group of environments, with the counters and seeds that make its steps repeatable."""

import collections
import zlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from acmelite import seeding, specs, trees
from acmelite.environments import base, infos, true_returns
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
        """With the figures that environments reported. None means that only a life ended."""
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


def _at_tick(actions: Tree, tick: int) -> Tree:
    return trees.map_leaves(lambda leaf: leaf[:, tick].copy(), actions)


class Group:
    """In a tick, every environment takes one step, or starts an episode if it has ended one.

    The public arrays describe the latest tick, and have a row per environment. Each tick replaces
    them, so a record may keep them.
    """

    def __init__(
        self, factory: base.EnvironmentFactory, indices: range, seed: int, threads: int
    ) -> None:
        self.indices = indices
        self._seed = seed
        self._reseed_period = factory.reseed_period
        self._environments = factory.create(indices, threads)
        spec = self._environments.spec
        size = len(indices)
        self.no_action = specs.zeros(spec.action, size)
        blank = [specs.zeros(spec.observation, size)] * spec.frame_stack
        self.observations = collections.deque(blank, spec.frame_stack)
        self.tick = 0
        self._seeded_at = np.zeros(size, np.int64)  # The tick of each one's latest seeded reset.
        self.reward = np.zeros(size, np.float32)
        self.discount = np.ones(size, np.float32)
        self.episode_step = np.zeros(size, np.int32)
        self.episode_return = np.zeros(size)
        self.last = np.zeros(size, bool)
        self.endings = Endings(self.last, self.episode_return, self.episode_step)
        self._last_infos: list[infos.Info] = [
            {} for _ in indices
        ]  # Of each one's latest last step.
        self._has_normalizers = self._environments.save_normalizers() is not None

    def close(self) -> None:
        self._environments.close()

    def _take_seed(self, row: int) -> int:
        """The seed for a reset at this tick, from which a replay of the actions can start."""
        self._seeded_at[row] = self.tick
        purpose = seeding.Purpose.ENVIRONMENT
        return seeding.integer(self._seed, purpose, self.indices[row], self.tick)

    def _advance(self, actions: Tree, resets: Mapping[int, int | None]) -> None:
        interrupts.check()
        self._observe(self._environments.advance(actions, resets), resets)

    def _observe(self, step: base.VectorStep, resets: Collection[int]) -> None:
        self.observations.append(step.observation)
        self.reward = step.reward.astype(np.float32)
        self.discount = step.discount
        self.episode_step = self.episode_step + np.int32(1)
        self.episode_return = self.episode_return + step.reward
        for row in resets:
            self.episode_step[row] = 0
            self.episode_return[row] = 0
        self.last = step.last
        self.endings = Endings(self.last, self.episode_return, self.episode_step)
        if step.outcomes:
            self.endings = self.endings.corrected(step.outcomes)
        for row in step.last.nonzero()[0].tolist():
            self._last_infos[row] = step.infos.get(row, {}) if step.infos else {}
        self.tick += 1

    def ended_infos(self) -> infos.Infos:
        """The last info of each episode in `endings`, which may have come a tick earlier."""
        return {row: self._last_infos[row] for row in self.endings.ended.nonzero()[0].tolist()}

    def begin(self, tick: int) -> None:
        """Starts a new episode in every environment."""
        self.tick = tick
        seeds = {row: self._take_seed(row) for row in range(len(self.indices))}
        self._advance(self.no_action, seeds)

    def begin_anew(self, bookmark: Bookmark) -> None:
        """Starts new episodes at the bookmark's tick. Normalisers keep what they have seen."""
        if bookmark.cursor and bookmark.cursor.normalizers:
            self._environments.restore_normalizers(bookmark.cursor.normalizers.now)
        elif bookmark.statistics:
            self._environments.adopt_statistics(bookmark.statistics)
        self.begin(bookmark.tick)

    def _is_due_for_seed(self, row: int) -> bool:
        period = self._reseed_period
        if not period:
            return False
        return self.tick // period > self._seeded_at[row] // period

    def step(self, actions: Tree) -> None:
        """Takes one tick. Environments whose episode has ended are reset instead of stepped."""
        resets: dict[int, int | None] = {}
        for row in self.last.nonzero()[0].tolist():
            resets[row] = self._take_seed(row) if self._is_due_for_seed(row) else None
        self._advance(actions, resets)

    def _fingerprints(self) -> np.ndarray:
        """A checksum of each environment's observation."""
        checksums = [0] * len(self.indices)
        for leaf in trees.leaves(self.observations[-1]):
            for row, array in enumerate(leaf):
                checksums[row] = zlib.crc32(codec.raw_bytes(array), checksums[row])
        return np.array(checksums, np.uint32)

    def cursor(self, carry: Tree) -> Cursor:
        return Cursor(
            tick=self.tick,
            anchors=self._seeded_at.copy(),
            carry=carry,
            reward=self.reward,
            episode_step=self.episode_step,
            episode_return=self.episode_return,
            last=self.last,
            fingerprints=self._fingerprints(),
            states=self._environments.save_states(),
            normalizers=self._environments.save_normalizers() if self._has_normalizers else None,
        )

    def _replay(self, cursor: Cursor, actions: Tree) -> str | None:
        """Plays each environment again from its latest seeded reset, with the same actions.

        Returns the error of an environment that rejects an action.
        """
        if cursor.normalizers:
            self._environments.restore_normalizers(cursor.normalizers.before_seeded_reset)
        seeded_at = cursor.anchors.tolist()
        self.tick = min(seeded_at)
        while self.tick < cursor.tick:
            idle = []
            resets: dict[int, int | None] = {}
            for row, seed_tick in enumerate(seeded_at):
                if self.tick < seed_tick:
                    idle.append(row)
                elif self.tick == seed_tick:
                    resets[row] = self._take_seed(row)
                elif self.last[row]:
                    resets[row] = None
            action = _at_tick(actions, self.tick - cursor.tick)  # The actions end at the cursor.
            interrupts.check()
            step = self._environments.try_advance(action, resets, idle)
            if isinstance(step, str):
                return step
            self._observe(step, resets)
        return None

    def _load(self, cursor: Cursor, states: list[Tree]) -> str | None:
        """Returns why the environments refuse their states, if they do."""
        restored = self._environments.restore_states(states)
        if isinstance(restored, str):
            return restored
        is_stacked = self._environments.spec.frame_stack > 1
        self.observations.extend(restored if is_stacked else [restored])
        if cursor.normalizers:
            self._environments.restore_normalizers(cursor.normalizers.now)
        self.tick = cursor.tick
        self._seeded_at = cursor.anchors.copy()
        self.reward = cursor.reward
        self.last = cursor.last
        self.episode_step = cursor.episode_step
        self.episode_return = cursor.episode_return
        return None

    def restore(self, bookmark: Bookmark) -> str | None:
        """Goes to the bookmark's cursor. Returns why it could not, or None if it is there.

        After a failure the environments may be in any state, so build the group again.
        """
        cursor = bookmark.cursor
        assert cursor is not None
        if cursor.states is not None:
            if refusal := self._load(cursor, cursor.states):
                return refusal
        elif bookmark.actions is None:
            return f"their last seeded reset is over {LONGEST_REPLAY_TICKS:,} steps back"
        elif error := self._replay(cursor, bookmark.actions):
            return f"an environment raised {error} while its actions were replayed"
        wrong = self._fingerprints() != cursor.fingerprints
        wrong |= self.episode_step != cursor.episode_step
        wrong |= self.episode_return != cursor.episode_return
        wrong |= self.last != cursor.last
        if not wrong.any():
            return None
        means = "seed and actions" if cursor.states is None else "saved state"
        return f"environment {self.indices[wrong.argmax()]} came out differently from its {means}"
