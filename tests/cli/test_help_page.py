"""--help explains the usual flags with their real defaults, and --helpfull all of them."""

import re

import pytest

from acmelite import agents, environments
from acmelite.cli import agent_choice, train


@pytest.fixture
def shown(capsys):
    def explained_flags(agent, *flags):
        """The default that the help gives for each flag that it explains."""
        with pytest.raises(SystemExit, match="0"):
            train.main(agent_choice.find(agent), flags)
        return dict(re.findall(r"^  --(\w+)=?(\S*)\n      ", capsys.readouterr().out, re.MULTILINE))

    return explained_flags


def test_the_usual_flags_come_first_and_the_rest_is_in_the_full_help(shown):
    usual = shown("ppo", "--help")
    assert list(usual)[:4] == ["env_name", "num_steps", "seed", "run_dir"] and len(usual) <= 16
    assert shown("ppo", "--helpfull").keys() > {*usual, "gae_lambda", "xla_threads", "flagfile"}


def test_the_defaults_are_those_that_a_run_on_the_named_environment_gets(shown):
    spec = environments.make("CartPole-v1").read_spec()
    real = agents.named("dqn").BUILDER().configure(spec).config
    on_cartpole = shown("dqn", "--help", "--env_name=CartPole-v1")
    assert float(on_cartpole["learning_rate"]) == real.learning_rate
    assert int(on_cartpole["batch_size"]) == real.batch_size
    paper = agents.named("dqn").PRESETS["paper"]
    with_preset = shown("dqn", "--env_name=CartPole-v1", "--preset=paper", "--help")
    assert float(with_preset["learning_rate"]) == paper.learning_rate != real.learning_rate


@pytest.mark.parametrize("mistake", ["--env_name=CartPloe-v1", "--preset=best", "--sede=1"])
def test_a_mistake_on_the_line_does_not_withhold_the_help(mistake, shown):
    assert shown("ppo", mistake, "--help")["seed"] == "0"
