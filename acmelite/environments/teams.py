"""Presents a cooperative, turn-based game as one environment, as `acmelite.turns` describes."""

import abc
from typing import NamedTuple

import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees, turns
from acmelite.environments import serial
from acmelite.errors import RunError
from acmelite.trees import Tree


class Move(NamedTuple):
    """What came of one player's action."""

    reward: float  # The team's.
    terminated: bool
    truncated: bool


class TeamAdapter(serial.Adapter):
    """A subclass keeps `_views`, `_legal` and `_mover` up to date.

    Args:
      players: how many there are.
      features: the size of one player's view.
      actions: how many the mover chooses from, legal or not.
      max_moves: a game is cut after this many.
      binary: whether every feature is 0 or 1, so that eight fit in a byte.
      cards: the size of a hand, if the subclass also keeps `_own_cards` up to date.
    """

    def __init__(
        self,
        players: int,
        features: int,
        actions: int,
        max_moves: int,
        binary: bool,
        cards: int = 0,
    ) -> None:
        self._views = np.zeros((players, features), bool if binary else np.float32)
        self._legal = np.zeros(actions, bool)
        self._mover = 0
        self._own_cards = np.zeros((players, cards), np.uint8)
        self._moves = 0
        self._max_moves = max_moves
        self._binary = binary
        observation = trees.map_leaves(
            lambda x: dm_specs.Array(np.shape(x), np.asarray(x).dtype), self._observation()
        )
        observation[turns.MOVER] = dm_specs.DiscreteArray(players, np.int32)
        observation[turns.MOVES] = dm_specs.DiscreteArray(max_moves + 1, np.int32)
        self.spec = specs.EnvironmentSpec(observation, dm_specs.DiscreteArray(actions, np.int32))

    @abc.abstractmethod
    def _begin(self, seed: int | None) -> None: ...

    @abc.abstractmethod
    def _move(self, action: int) -> Move: ...

    def _observation(self) -> dict[str, Tree]:
        observation = {turns.LEGAL: self._legal, turns.MOVER: self._mover, turns.MOVES: self._moves}
        if self._own_cards.size:
            observation[turns.OWN_CARDS] = self._own_cards
        if self._binary:
            return observation | {turns.BITS: np.packbits(self._views, axis=1)}
        return observation | {turns.VALUES: self._views}

    def reset(self, seed: int | None) -> Tree:
        self._moves = 0
        self._begin(seed)
        return self._observation()

    def step(self, action: Tree) -> serial.Step:
        if not (0 <= action < len(self._legal) and self._legal[action]):
            raise RunError(
                f"Player {self._mover} chose action {action}, but the legal ones are "
                f"{self._legal.nonzero()[0].tolist()}. Choose by observation[{turns.LEGAL!r}]."
            )
        move = self._move(int(action))
        self._moves += 1
        if move.terminated:
            self._legal[:] = False
        discount = 0.0 if move.terminated else 1.0
        last = move.terminated or move.truncated or self._moves == self._max_moves
        return serial.Step(self._observation(), move.reward, discount, last)
