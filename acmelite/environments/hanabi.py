"""OpenSpiel's Hanabi, and the two-move game of Foerster et al. (2019) that it calls tiny_hanabi."""

import abc
import dataclasses
import functools
import random
import re

import numpy as np

from acmelite.environments import base, serial, teams
from acmelite.errors import ConfigError
from acmelite.hanabi_views import RANKS, Rules, full_rules, small_rules
from acmelite.system import extras

NAME = re.compile(r"(?P<game>tiny_hanabi|small_hanabi|hanabi)(?:_(?P<players>\d+))?")
NAMES = ("tiny_hanabi", "small_hanabi", "hanabi")

# The labels of a player's own cards, by whether a card's rank is below, at or above the next one
# that its colour needs.
_DISCARDABLE = 2
_PLAYABLE = 1
_OTHER = 3
_LABELS = np.array([_DISCARDABLE, _PLAYABLE, _OTHER], np.uint8)


@functools.cache
def _labels_by_kind(fireworks: bytes) -> np.ndarray:
    """A label for each kind of card, from a view's one-hot top card of each colour."""
    top_cards = np.frombuffer(fireworks, bool).reshape(-1, RANKS)
    cards_played = top_cards @ np.arange(1, RANKS + 1)
    side_of_next = np.sign(np.arange(RANKS) - cards_played[:, None])
    labels: np.ndarray = _LABELS[side_of_next.ravel() + 1]
    return labels


class _OpenSpiel(teams.TeamAdapter):
    """It deals the cards itself, from the episode's seed."""

    def __init__(self, name: str, rules: dict[str, int], max_moves: int, cards: int) -> None:
        self.environment = self
        self._game = extras.load("pyspiel", name, "hanabi").load_game(name, rules)
        observation = extras.load("open_spiel.python.observation", name, "hanabi")
        self._observer = observation.make_observation(self._game)
        self._random = random.Random()
        super().__init__(
            players=self._game.num_players(),
            features=self._game.observation_tensor_size(),
            actions=self._game.num_distinct_actions(),
            max_moves=max_moves,
            binary=True,
            cards=cards,
        )

    def close(self) -> None:
        pass

    @abc.abstractmethod
    def _label_own_cards(self) -> None: ...

    def _deal_and_look(self) -> None:
        """Deals the cards that are due, and reads what each player then sees."""
        state = self.state
        while state.is_chance_node():
            cards, chances = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(self._random.choices(cards, chances)[0])
        for player, view in enumerate(self._views):
            self._observer.set_from(state, player)
            view[:] = self._observer.tensor
        self._label_own_cards()
        self._legal[:] = False
        if not state.is_terminal():
            self._mover = state.current_player()
            self._legal[state.legal_actions()] = True

    def _begin(self, seed: int | None) -> None:
        if seed is not None:
            self._random.seed(seed)
        self.state = self._game.new_initial_state()
        self._deal_and_look()

    def _move(self, action: int) -> teams.Move:
        before = self.state.returns()[0]
        self.state.apply_action(action)
        self._deal_and_look()
        reward = self.state.returns()[0] - before
        return teams.Move(reward, terminated=self.state.is_terminal(), truncated=False)


class _TinyHanabi(_OpenSpiel):
    def __init__(self) -> None:
        super().__init__("tiny_hanabi", {}, max_moves=2, cards=1)

    def _label_own_cards(self) -> None:
        """A player sees one card, which stands for the team-mate's hand."""
        self._own_cards[:, 0] = 1 + self._views[::-1, 1]


class _Hanabi(_OpenSpiel):
    def __init__(self, rules: Rules) -> None:
        # Each draw but the last may win a hint back, and everybody moves once after the last.
        max_moves = 2 * rules.draws - 1 + rules.max_information_tokens + rules.players
        super().__init__("hanabi", rules._asdict(), max_moves, rules.hand_size)
        self._next_players_hand = slice(rules.hand_size * rules.card_kinds)
        self._fireworks = rules.sections().fireworks
        self._previous_player = np.roll(np.arange(rules.players), 1)

    def _label_own_cards(self) -> None:
        """Whether each card can be played now, has been played already, or neither."""
        label_by_kind = _labels_by_kind(self._views[0, self._fireworks].tobytes())
        # A player's own cards are read from the view of the player before, where they are one-hot.
        hands = self._views[self._previous_player, self._next_players_hand]
        self._own_cards = hands.reshape(*self._own_cards.shape, -1) @ label_by_kind


@dataclasses.dataclass
class _Factory(base.EnvironmentFactory):
    name: str
    rules: Rules | None  # tiny_hanabi has none.
    perfect_score: float
    reseed_period = 1
    follows_its_seed = True

    def adapter(self) -> _OpenSpiel:
        return _TinyHanabi() if self.rules is None else _Hanabi(self.rules)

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
        return _Factory(name, rules=None, perfect_score=10)
    rules = small_rules(players) if game == "small_hanabi" else full_rules(players)
    return _Factory(name, rules, perfect_score=rules.card_kinds)
