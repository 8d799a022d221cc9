"""Presents a cooperative, turn-based game as one environment, as `acmelite.turns` describes."""

import abc
from typing import Any

import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees, turns
from acmelite.environments import serial
from acmelite.errors import RunError


class TeamAdapter(serial.Adapter):
    """A subclass keeps `_views`, `_legal` and `_mover` up to date."""

    def __init__(
        self, players: int, features: int, actions: int, longest: int, binary: bool, cards: int = 0
    ) -> None:
        self._views = np.zeros((players, features), bool if binary else np.float32)
        self._legal, self._mover = np.zeros(actions, bool), 0
        self._moves, self._longest, self._binary = 0, longest, binary
        self._own_cards = np.zeros((players, cards), np.uint8)
        observation = trees.map_leaves(
            lambda x: dm_specs.Array(np.shape(x), np.asarray(x).dtype), self._observation()
        )
        observation[turns.MOVER] = dm_specs.DiscreteArray(players, np.int32)
        observation[turns.MOVES] = dm_specs.DiscreteArray(longest + 1, np.int32)
        self.spec = specs.EnvironmentSpec(observation, dm_specs.DiscreteArray(actions, np.int32))

    @abc.abstractmethod
    def _begin(self, seed: int | None) -> None: ...

    @abc.abstractmethod
    def _move(self, action: int) -> tuple[float, bool, bool]:
        """Returns the team's reward, whether the game has ended, and whether a limit cut it."""

    def _observation(self) -> dict[str, Any]:
        observation = {turns.LEGAL: self._legal, turns.MOVER: self._mover, turns.MOVES: self._moves}
        if self._own_cards.size:
            observation[turns.OWN_CARDS] = self._own_cards
        if self._binary:
            return observation | {turns.BITS: np.packbits(self._views, axis=1)}
        return observation | {turns.VALUES: self._views}

    def reset(self, seed: int | None) -> trees.Tree:
        self._moves = 0
        self._begin(seed)
        return self._observation()

    def step(self, action: trees.Tree) -> tuple[trees.Tree, Any, float, bool]:
        if not (0 <= action < len(self._legal) and self._legal[action]):
            raise RunError(
                f"Player {self._mover} chose action {action}, but the legal ones are "
                f"{self._legal.nonzero()[0].tolist()}. Choose by observation[{turns.LEGAL!r}]."
            )
        reward, ended, cut = self._move(int(action))
        self._moves += 1
        if ended:
            self._legal[:] = False
        is_over = ended or cut or self._moves == self._longest
        return self._observation(), reward, float(not ended), is_over
