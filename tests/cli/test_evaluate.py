"""`acmelite evaluate` takes greedy or sampled actions, and another environment that fits."""

import json

import gymnasium
import pytest

import acmelite
from acmelite.cli import evaluate
from acmelite.errors import ConfigError
from tests.releases.test_stored_runs import STORED

RUN = STORED / "format-1" / "ppo"

gymnasium.register(
    "BriefCartPole-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=3
)


@pytest.fixture
def played(capsys):
    def result(*flags):
        evaluate.main([str(RUN), "--episodes=4", "--json", *flags])
        return json.loads(capsys.readouterr().out)

    return result


@pytest.mark.slow
def test_greedy_actions_leave_nothing_to_chance_and_sampled_ones_do(played):
    greedy = played("--greedy")
    sampled = played("--nogreedy")
    assert greedy["protocol"]["actions"] == "greedy"
    assert sampled["returns"] == played()["returns"] != greedy["returns"]
    observation = [0.0, 0.1, 0.0, -0.1]
    for is_greedy, actions in ((True, 1), (False, 2)):
        policy = acmelite.load_policy(RUN, greedy=is_greedy)
        assert len({int(policy.act(observation)) for _ in range(60)}) == actions


@pytest.mark.slow
def test_another_environment_with_the_same_spaces_is_played(played):
    result = played(f"--env_name={__name__}:BriefCartPole-v0")
    assert result["lengths"] == [3] * 4
    assert result["protocol"]["trained_on"] == "CartPole-v1"


def test_an_environment_with_other_spaces_is_refused(played):
    with pytest.raises(ConfigError, match=r"trained with .*float32\[4\].* Acrobot-v1 has .*\[6\]"):
        played("--env_name=Acrobot-v1")
