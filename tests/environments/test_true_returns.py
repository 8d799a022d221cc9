import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import acmelite
from acmelite import environments
from acmelite.runner.actors.group import Group
from acmelite.runner.evaluation import evaluator
from tests import toys
from tests.commands import read_csv
from tests.probes import Probe


class Lives(gymnasium.Wrapper):
    """Ends an episode at every second step, but resets the game only once that is over."""

    is_game_over = True

    def reset(self, **options):
        if self.is_game_over:
            self.seen, _ = self.env.reset(**options)
        return self.seen, {}

    def step(self, action):
        self.seen, reward, self.is_game_over, truncated, info = self.env.step(action)
        return self.seen, reward, self.is_game_over or self.seen[1] % 2 == 0, truncated, info


class OwnReport(gymnasium.Wrapper):
    def __init__(self, environment, report):
        super().__init__(environment)
        self._report = report

    def step(self, action):
        *result, info = self.env.step(action)
        return *result, info | {"episode": self._report}


def tenth(environment):
    return wrappers.TransformReward(environment, lambda reward: reward / 10)


def scaled():
    """A game of 6 steps, which is worth 6."""
    return tenth(wrappers.RecordEpisodeStatistics(toys.Counting(6)))


def with_lives():
    return Lives(scaled())


def cut_from_outside():
    return wrappers.TimeLimit(scaled(), 4)


def logged(factory, ticks=18):
    group, episodes = Group(factory, range(2), seed=0, threads=1), []
    group.begin(0)
    for _ in range(ticks):
        group.step(group.no_action)
        ended, scores, lengths = group.endings
        episodes += zip(scores[ended].tolist(), lengths[ended].tolist(), strict=True)
    group.close()
    return episodes


def in_vector(kind, **options):
    return lambda make: environments.from_gymnasium_vector(
        lambda size: kind([make] * size, **options)
    )


@pytest.mark.parametrize(
    ("make", "expected"),
    [(scaled, [(6, 6)] * 4), (with_lives, [(6, 6)] * 4), (cut_from_outside, [(4, 4)] * 6)],
)
@pytest.mark.parametrize(
    "adapt",
    [
        environments.from_gymnasium,
        in_vector(SyncVectorEnv),
        in_vector(SyncVectorEnv, autoreset_mode=AutoresetMode.DISABLED),
    ],
    ids=["single", "next step", "no autoreset"],
)
def test_whole_games_are_logged_with_the_recorded_return(adapt, make, expected):
    assert logged(adapt(make)) == expected


@pytest.mark.parametrize("make", [scaled, with_lives])
def test_a_vector_that_resets_on_the_same_step_reports_too(make):
    factory = in_vector(SyncVectorEnv, autoreset_mode=AutoresetMode.SAME_STEP)(make)
    assert logged(factory) == [(6, 6)] * 4


@pytest.mark.slow
def test_a_recorder_in_another_process_is_heeded():
    assert logged(in_vector(AsyncVectorEnv, context="spawn")(with_lives)) == [(6, 6)] * 4


def test_a_recorder_around_a_whole_vector_is_heeded():
    def make(size):
        vector = SyncVectorEnv([functools.partial(toys.Counting, 6)] * size)
        recorded = wrappers.vector.RecordEpisodeStatistics(vector)
        return wrappers.vector.TransformReward(recorded, lambda reward: reward / 10)

    assert logged(environments.from_gymnasium_vector(make)) == [(6, 6)] * 4


@pytest.mark.parametrize(
    ("report", "expected"), [({"r": np.array([60.0]), "l": 24}, (60, 24)), (3, (6, 6))]
)
def test_any_wrapper_may_report_but_other_uses_of_the_key_are_ignored(report, expected):
    factory = environments.from_gymnasium(lambda: OwnReport(toys.Counting(6), report))
    assert logged(factory) == [expected] * 4


def test_evaluation_plays_whole_games():
    class Idle:
        def start(self):
            pass

        def act(self, group, seed):
            return group.no_action

    recording = evaluator.Recording()
    played = evaluator.play(Idle(), environments.from_gymnasium(with_lives), 2, 0, recording)
    assert [(each.score, each.length, each.cut) for each in played] == [(6, 6, False)] * 2
    assert len(recording.actions) == 2 and recording.reward == pytest.approx(0.2)


@pytest.mark.slow
def test_a_run_logs_the_true_returns(run_dir):
    factory = environments.from_gymnasium(with_lives)
    assert acmelite.run(Probe(), factory, num_steps=60, run_dir=run_dir).mean_return == 6
    assert {(row["return"], row["length"]) for row in read_csv(run_dir, "episodes")} == {
        ("6.0", "6")
    }
