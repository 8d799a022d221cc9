import itertools

import numpy as np
import pytest
from scipy import stats

from acmelite.results import atari57, statistics

SCORES = [
    np.array(seeds, float) for seeds in ([0, 10, 50], [20, 30, 40], [100, 400, 70], [5, 5, 8])
]


def test_the_aggregates_by_hand():
    # The games' means are 20, 30, 190 and 6. The middle six runs are 8, 10, 20, 30, 40 and 50.
    assert statistics.median(SCORES) == 25
    assert statistics.interquartile_mean(SCORES) == pytest.approx(158 / 6)


@pytest.mark.parametrize("games", [1, 2, 5, 57])
def test_the_interquartile_mean_is_scipys_trimmed_mean(games):
    scores = np.random.default_rng(games).lognormal(size=(games, 3))
    expected = stats.trim_mean(scores, 0.25, axis=None)
    assert statistics.interquartile_mean(list(scores)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (statistics.median, lambda table: np.median(table.mean(axis=2), axis=1)),
        (
            statistics.interquartile_mean,
            lambda t: stats.trim_mean(t.reshape(len(t), -1), 0.25, axis=1),
        ),
    ],
)
def test_the_interval_is_that_of_every_possible_resample(ours, plain):
    scores = np.random.default_rng(0).normal(size=(3, 3)) + np.arange(3)[:, None] / 2
    per_game = [list(itertools.product(seeds, repeat=3)) for seeds in scores]
    values = plain(np.array(list(itertools.product(*per_game))))
    low, high = statistics.bootstrap(ours, list(scores)).interval
    assert np.quantile(values, 0.017) - 1e-9 <= low <= np.quantile(values, 0.033) + 1e-9
    assert np.quantile(values, 0.967) - 1e-9 <= high <= np.quantile(values, 0.983) + 1e-9


def test_seeds_are_drawn_within_their_game_and_one_seed_gives_no_interval():
    steady = [np.full(3, score) for score in (0.0, 10.0, 500.0)]
    assert statistics.bootstrap(statistics.median, steady) == (10, (10, 10))
    assert statistics.bootstrap(statistics.median, [x[:1] for x in steady]) == (10, None)


def test_the_interval_of_a_mean_is_students():
    # The standard error is 0.7071, and t with 4 degrees of freedom is 2.776.
    assert statistics.mean_interval([1, 2, 3, 4, 5]) == pytest.approx((1.0368, 4.9632), abs=1e-4)
    assert statistics.mean_interval([1]) is None


def test_the_references_are_57_games_that_the_emulator_has():
    from acmelite.environments import atari

    names = {atari.Atari(game).name for game in atari.games()}
    assert len(atari57.references()) == 57
    assert {"Defender", "Surround"} <= set(atari57.references()) <= names
    assert atari57.normalised("Pong", np.array([-20.7, 14.6])).tolist() == [0, 100]
