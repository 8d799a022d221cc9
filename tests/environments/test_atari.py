import numpy as np
import pytest

import acmelite
from acmelite import environments
from acmelite.agents import impala
from acmelite.runner.actors.group import Group
from tests.commands import read_csv, read_json


def play(name, **protocol):
    environment = environments.make(name, environments.AtariProtocol(**protocol)).single()
    random, steps = np.random.default_rng(0), [environment.reset()]
    while not steps[-1].last():
        steps.append(environment.step(random.integers(environment.action_spec().num_values)))
    return steps[1:]


def test_frames_are_skipped_once_and_the_cap_bootstraps():
    steps = play("ALE/Pong-v5", max_episode_frames=400, max_noops=0)
    assert len(steps) == 100 and steps[-1].discount == 1


def test_a_lost_life_stops_the_bootstrap_only_on_request_and_never_the_game():
    plain, strict = (play("Breakout", terminal_on_life_loss=flag) for flag in (False, True))
    assert len(plain) == len(strict)
    assert [sum(step.discount == 0 for step in steps) for steps in (plain, strict)] == [1, 5]


def idle_games(factory, count):
    """For each game, the frames before its first step, and the lives lost in it."""
    group, games = Group(factory, range(1), seed=0, threads=1), []
    group.begin(0)
    while len(games) < count:
        emulator = group._environments._ale
        _, info = emulator.reset(options={"reset_mask": np.zeros(1, bool)})
        lost = 0
        while not group.last[0]:
            group.step(group.no_action)
            lost += int(group.discount[0] == 0)
        games.append((int(info["episode_frame_number"][0]), lost))
        group.step(group.no_action)
    group.close()
    return games


@pytest.mark.slow
def test_a_game_starts_after_up_to_max_noops_but_a_stored_run_keeps_its_rules():
    game = environments.make("Pong", environments.AtariProtocol(max_noops=2, max_episode_frames=4))
    assert {frames for frames, _ in idle_games(game, 40)} == {0, 1, 2}
    assert game.resuming(game.describe()).describe() == game.describe()
    stored = game.resuming({"name": "Pong"})
    assert {frames for frames, _ in idle_games(stored, 40)} == {0, 1}
    assert "rules_version" not in stored.describe()


@pytest.mark.slow
def test_sticky_actions_do_not_drop_the_fire_on_reset():
    """In Breakout, an idle player loses a life just when the ball was served."""
    protocol = environments.AtariProtocol(
        fire_on_reset=True, terminal_on_life_loss=True, max_episode_frames=200
    )
    games = idle_games(environments.make("Breakout", protocol), 30)
    assert [lost for _, lost in games] == [1] * 30


@pytest.mark.slow
def test_logged_returns_are_unclipped_and_cover_whole_games(run_dir):
    protocol = environments.AtariProtocol(terminal_on_life_loss=True)
    config = impala.IMPALAConfig(
        torso="mlp", num_groups=1, group_size=1, batch_size=1, max_abs_reward=1, learning_rate=0
    )
    game = environments.make("MsPacman", protocol)
    acmelite.run(impala.IMPALABuilder(config), game, num_steps=1000, run_dir=run_dir)
    first = read_csv(run_dir, "episodes")[0]
    assert float(first["return"]) >= 100 and float(first["return"]) % 10 == 0  # 10 per pellet.
    assert int(first["length"]) > 330  # The first of the three lives lasts about 200 steps.
    recorded = read_json(run_dir, "config")["environment"]["atari"]
    assert recorded["terminal_on_life_loss"] and recorded["sticky_actions"] == 0.25
