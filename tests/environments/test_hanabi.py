import random
import re

import numpy as np
import pytest

from acmelite import environments, turns
from acmelite.errors import ConfigError, RunError

GAMES = "small_hanabi", "hanabi", "hanabi_3", "hanabi_4", "hanabi_5"


def moves(name, seed):
    """The adapter, the observation and the reward at each point of one game."""
    game, source = environments.make(name).adapter(), random.Random(seed)
    observation, reward, is_over = game.reset(seed), 0, False
    while not is_over:
        yield game, observation, reward
        legal = observation[turns.LEGAL].nonzero()[0].tolist()
        observation, reward, _, is_over = game.step(source.choice(legal))
    yield game, observation, reward


@pytest.mark.parametrize(
    ("name", "players", "features", "actions", "perfect"),
    [
        ("tiny_hanabi", 2, 8, 3, 10),
        ("small_hanabi", 2, 171, 11, 10),
        ("hanabi", 2, 658, 20, 25),
        ("hanabi_5", 5, 1280, 48, 25),
    ],
)
def test_its_features_are_openspiels_packed_and_its_rewards_make_the_score(
    name, players, features, actions, perfect
):
    for seed in range(10):
        total = 0
        for game, observation, reward in moves(name, seed):
            views = [game.state.observation_tensor(player) for player in range(players)]
            assert observation[turns.BITS].shape == (players, -(-features // 8))
            assert np.unpackbits(observation[turns.BITS], axis=1, count=features).tolist() == views
            assert observation[turns.LEGAL].nonzero()[0].tolist() == game.state.legal_actions()
            total += reward
        assert total == game.state.returns()[0] and game.state.is_terminal()
    assert game.spec.action.num_values == actions
    assert environments.make(name).perfect_score == perfect


@pytest.mark.parametrize("name", GAMES)
def test_the_longest_game_is_as_long_as_the_spec_says(name):
    """Hints while there are any, and else a discard."""
    game = environments.make(name).adapter()
    observation, is_over = game.reset(0), False
    while not is_over:
        legal = game.state.legal_actions()
        hints = [action for action in legal if "Reveal" in game.state.action_to_string(action)]
        observation, _, _, is_over = game.step((hints or legal)[0])
    assert game.state.is_terminal() and observation[turns.MOVES] == turns.longest_game(game.spec)


def dealt(game, cards):
    state = game._game.new_initial_state()
    for card in cards:
        state.apply_action(card)
    game.state = state
    game._deal_and_look()
    return game._observation()


@pytest.mark.parametrize("name", GAMES)
def test_a_players_view_is_the_same_whatever_their_own_cards(name):
    game = environments.make(name).adapter()
    players, hand = game.spec.observation[turns.OWN_CARDS].shape
    for player in range(players):
        cards = list(range(players * hand))
        before = dealt(game, cards)[turns.BITS]
        own = slice(player * hand, (player + 1) * hand)
        cards[own] = cards[own][::-1]
        changed = (dealt(game, cards)[turns.BITS] != before).any(axis=1)
        assert changed.tolist() == [other != player for other in range(players)]


@pytest.mark.parametrize("name", GAMES)
def test_the_labels_say_what_each_of_ones_own_cards_is_good_for(name):
    seen = set()
    for seed in range(30):
        for game, observation, _ in moves(name, seed):
            text = str(game.state)
            tops = dict(re.findall(r"(\w)(\d)", re.search("Fireworks: (.*)", text)[1]))
            hands = text.split("Hands:")[1].split("Deck size")[0].split("-----")
            for hand, labels in zip(hands, observation[turns.OWN_CARDS].tolist(), strict=True):
                gaps = [int(rank) - int(tops[c]) for c, rank in re.findall(r"(\w)(\d) \|\|", hand)]
                expected = [1 if gap == 1 else 2 if gap < 1 else 3 for gap in gaps]
                assert labels == expected + [0] * (len(labels) - len(gaps))
                seen |= set(labels)
    assert seen >= {1, 2, 3}


def test_an_illegal_action_is_an_error():
    game = environments.make("hanabi").adapter()
    assert not game.reset(0)[turns.LEGAL][0]  # Nobody may discard while every hint is left.
    with pytest.raises(RunError, match="Player 0 chose action 0, but the legal ones are"):
        game.step(0)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hanabi_6", "2 to 5 players, not 6"),
        ("tiny_hanabi_3", "2 players, not 3"),
        ("hanbi", "Did you mean hanabi"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(ConfigError, match=message):
        environments.make(name)
