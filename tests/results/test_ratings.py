import json
import math

import numpy as np
import pytest

import acmelite
from acmelite.agents import ppo
from acmelite.cli import evaluate
from acmelite.errors import ConfigError
from acmelite.results import ratings
from acmelite.results.matches import Tally


def test_two_players_are_as_far_apart_as_their_odds():
    # With the one added draw, the first has 90 points of 99.
    fitted, errors = ratings.fit({(1, 0): Tally(wins=85, draws=9, losses=4)}, players=2)
    assert fitted == pytest.approx([0, 400])
    assert errors == pytest.approx([0, 400 / math.log(10) / math.sqrt(90 * 9 / 99)])


def test_ratings_are_found_again_from_games_that_follow_them():
    true = np.array([0, 300, -150, 900, 1400])
    draws = np.random.default_rng(0)
    results = {}
    for first in range(5):
        for second in range(first):
            wins = draws.binomial(2000, 1 / (1 + 10 ** ((true[second] - true[first]) / 400)))
            results[first, second] = Tally(wins, 0, 2000 - wins)
    fitted, errors = ratings.fit(results, players=5)
    assert np.all(np.abs(fitted - true) <= 3 * errors) and errors[:4].max() < 40


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("games")
    for name, game in (("a", "Nim"), ("b", "Nim"), ("duel", "Duel")):
        acmelite.run(
            ppo.PPOBuilder(ppo.PPOConfig(hidden_size=4)),
            f"pettingzoo:tests.rivals:{game}",
            num_steps=200,
            seed=ord(name[0]),
            run_dir=folder / name,
        )
    return folder


@pytest.mark.slow
def test_the_command_counts_outcomes_from_each_seat(runs, capsys):
    evaluate.main([str(runs / "a"), f"--opponent={runs / 'b'}", "--episodes=41", "--json"])
    printed = json.loads(capsys.readouterr().out)
    for seat, returns in (("first", printed["returns"][::2]), ("second", printed["returns"][1::2])):
        counts = {"wins": returns.count(1), "draws": 0, "losses": returns.count(-1)}
        assert printed["seats"][seat] == counts and min(counts["wins"], counts["losses"]) > 0
    evaluate.main([str(runs / "a"), f"--opponent={runs / 'b'}", "--greedy"])
    assert "Only 2 of 30 games differ" in capsys.readouterr().out


@pytest.mark.slow
def test_the_command_rates_several_runs(runs, capsys):
    evaluate.main([str(runs / "a"), str(runs / "b"), "--json"])
    random, a, b = json.loads(capsys.readouterr().out)
    assert (random["name"], random["rating"], b["name"]) == ("random", 0, str(runs / "b"))
    assert a["against"][2]["wins"] == b["against"][1]["losses"] == 30 - a["against"][2]["losses"]
    evaluate.main([str(runs / "a"), str(runs / "b")])
    assert f"{a['rating']:.0f}" in capsys.readouterr().out.splitlines()[3].split()


@pytest.mark.slow
def test_varied_games_against_random_play_do_not_hide_a_pairs_repeats(runs, capsys):
    evaluate.main([str(runs / "a"), str(runs / "b"), "--greedy"])
    assert "Only 2 of 30 games of one pair differ" in capsys.readouterr().out


@pytest.mark.slow
def test_a_run_that_is_named_twice_is_rated_once(runs):
    assert len(acmelite.rate([runs / "a", f"{runs}/b/../a/"], episodes=2)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--opponent=randon"], "There is no opponent 'randon'"),
        (["--opponent=duel"], "duel cannot play this game"),
        (["b", "--opponent=random"], "--opponent is for one policy"),
        (["--opponent_checkpoint=best"], "needs a run"),
        (["--opponent=random", "--env_name=CartPole-v1"], "has no opponents"),
        (["duel"], "duel cannot play this game"),
    ],
)
def test_a_match_that_cannot_be_played_says_why(flags, message, runs, monkeypatch):
    monkeypatch.chdir(runs)
    with pytest.raises(ConfigError, match=message):
        evaluate.main(["a", *flags])
