import re

import pytest

from acmelite import agents
from acmelite.agents import wrappers
from acmelite.errors import ConfigError
from acmelite.runner.planning import limits
from acmelite.runner.settings import RunSettings
from tests.runner.planning.agent_settings import ENVIRONMENTS, builder_of, foreign_flags, spec_of


def check(agent, **config):
    settings = RunSettings(check_resources=False)
    limits.check_run(builder_of(agent, **config), spec_of(ENVIRONMENTS[agent]), settings)


def followed(agent, pattern, **config):
    """Follows the refusal's advice, and returns the setting that it gave."""
    with pytest.raises(ConfigError) as refusal:
        check(agent, **config)
    message = str(refusal.value)
    assert not foreign_flags(message, agent)
    assert not re.search("max_size|min_size_to_sample|bounds", message)
    name, value = re.search(pattern, message).groups()
    check(agent, **config | {name: int(value)})
    return name


@pytest.mark.parametrize("agent", agents.NAMES)
@pytest.mark.parametrize("buffer", [0.1, 3])
def test_a_buffer_too_small_gets_one_that_works_at_the_first_try(agent, buffer):
    assert followed(agent, r"use --(\w+)=(\d+)", error_buffer=buffer) == "error_buffer"


@pytest.mark.parametrize(
    ("agent", "config"),
    [
        ("impala", {"samples_per_insert": 2, "replay_size": 4}),
        *((agent, {"replay_size": 5}) for agent in ("dqn", "r2d2", "sac", "iql")),
        *((agent, {"batch_size": 2**20}) for agent in ("dqn", "r2d2", "d4pg", "sad")),
    ],
)
def test_a_table_too_small_gets_a_replay_size_that_works(agent, config):
    assert followed(agent, r"Use --(\w+)=(\d+)", **config) == "replay_size"


def test_a_buffer_that_would_keep_the_learner_on_its_first_items_is_refused():
    assert followed("dqn", r"Lower --(\w+) to (\d+)", error_buffer=1e9) == "error_buffer"


def test_a_wrapped_agent_is_told_its_flags():
    builder = wrappers.NormalizeObservations(builder_of("dqn", batch_size=10**6))
    with pytest.raises(ConfigError, match=r"--batch_size=1000000.* Use --replay_size=1000000"):
        limits.check_run(builder, spec_of("CartPole-v1"), RunSettings())


def test_an_agents_own_refusal_is_kept():
    with pytest.raises(ConfigError, match="replay_size has no effect"):
        check("impala", replay_size=100)
