"""OpenSpiel's Hanabi, and the two-move game of Foerster et al. (2019) that it calls tiny_hanabi."""

import dataclasses
import random
import re
from typing import Any

import numpy as np

from acmelite.environments import base, serial, teams
from acmelite.errors import ConfigError
from acmelite.system import extras

NAME = re.compile(r"(tiny_hanabi|small_hanabi|hanabi)(?:_(\d+))?")
NAMES = ("tiny_hanabi", "small_hanabi", "hanabi")

_RANKS, _CARDS_PER_COLOUR = 5, 10
_PLAYABLE, _DISCARDABLE, _OTHER = 1, 2, 3


class _OpenSpiel(teams.TeamAdapter):
    """It deals the cards itself, from the episode's seed."""

    def __init__(self, name: str, rules: dict[str, int], longest: int, cards: int) -> None:
        self._game = game = extras.load("pyspiel", name, "hanabi").load_game(name, rules)
        self._observer = extras.load(
            "open_spiel.python.observation", name, "hanabi"
        ).make_observation(game)
        self._random, self.environment = random.Random(), self
        sizes = game.num_players(), game.observation_tensor_size(), game.num_distinct_actions()
        super().__init__(*sizes, longest, binary=True, cards=cards)

    def close(self) -> None:
        pass

    def _label(self) -> None:
        """In tiny_hanabi a player sees one card, which stands for the team-mate's hand."""
        self._own_cards[:, 0] = 1 + self._views[::-1, 1]

    def _settle(self) -> None:
        state = self.state
        while state.is_chance_node():
            cards, chances = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(self._random.choices(cards, chances)[0])
        for player, view in enumerate(self._views):
            self._observer.set_from(state, player)
            view[:] = self._observer.tensor
        self._label()
        self._legal[:] = False
        if not state.is_terminal():
            self._mover = state.current_player()
            self._legal[state.legal_actions()] = True

    def _begin(self, seed: int | None) -> None:
        if seed is not None:
            self._random.seed(seed)
        self.state: Any = self._game.new_initial_state()
        self._settle()

    def _move(self, action: int) -> tuple[float, bool, bool]:
        before = self.state.returns()[0]
        self.state.apply_action(action)
        self._settle()
        return self.state.returns()[0] - before, self.state.is_terminal(), False


class _Hanabi(_OpenSpiel):
    def __init__(self, rules: dict[str, int]) -> None:
        players, self._colours, hand = rules["players"], rules["colors"], rules["hand_size"]
        draws, kinds = self._colours * _CARDS_PER_COLOUR - players * hand, self._colours * _RANKS
        # Each draw but the last may win a hint back, and everybody moves once after the last.
        longest = 2 * draws - 1 + rules["max_information_tokens"] + players
        super().__init__("hanabi", rules, longest, hand)
        # A view starts with the others' hands, who lacks a card, the deck, and the fireworks.
        start = (players - 1) * hand * kinds + players + draws
        self._hand, self._fireworks = slice(hand * kinds), slice(start, start + kinds)
        self._before = np.roll(np.arange(players), 1)

    def _label(self) -> None:
        """Whether each card can be played now, has been played already, or neither."""
        tops = self._views[0, self._fireworks].reshape(self._colours, _RANKS) @ np.arange(
            1, _RANKS + 1
        )
        classes = np.array([_DISCARDABLE, _PLAYABLE, _OTHER], np.uint8)
        by_kind = classes[np.sign(np.arange(_RANKS) - tops[:, None]).ravel() + 1]
        hands = self._views[self._before, self._hand].reshape(*self._own_cards.shape, -1)
        self._own_cards = hands @ by_kind


@dataclasses.dataclass
class _Factory(base.EnvironmentFactory):
    name: str
    rules: dict[str, int] | None
    perfect_score: float
    reseed_period = 1
    follows_its_seed = True

    def adapter(self) -> _OpenSpiel:
        return _Hanabi(self.rules) if self.rules else _OpenSpiel("tiny_hanabi", {}, 2, cards=1)

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        return serial.SerialEnvironments(self.adapter, indices)


def make(game: str, players: int) -> base.EnvironmentFactory:
    most = 2 if game == "tiny_hanabi" else 5
    if not 2 <= players <= most:
        counts = "2 players" if most == 2 else f"2 to {most} players"
        raise ConfigError(f"{game} is for {counts}, not {players}. Leave the number out for 2.")
    extras.load("pyspiel", game, "hanabi")
    name = game if players == 2 else f"{game}_{players}"
    if game == "tiny_hanabi":
        return _Factory(name, None, 10)
    sizes = (2, 2, 3, 1) if game == "small_hanabi" else (5, 5 if players < 4 else 4, 8, 3)
    keys = "colors", "hand_size", "max_information_tokens", "max_life_tokens"
    rules = dict(zip(keys, sizes, strict=True), players=players)
    return _Factory(name, rules, rules["colors"] * _RANKS)
