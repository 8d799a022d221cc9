import re

import pytest

from acmelite import agents
from acmelite.builder import Rollout
from acmelite.errors import ConfigError
from acmelite.runner.planning import limits, network_sizes
from acmelite.runner.settings import RunSettings
from acmelite.system import accelerators, host
from tests.probes import Probe
from tests.runner.planning.agent_settings import (
    ENVIRONMENTS,
    builder_of,
    flags_in,
    foreign_flags,
    spec_of,
)


@pytest.fixture(autouse=True)
def eight_gibibytes(monkeypatch):
    monkeypatch.setattr(host, "available_memory", lambda: 8 * 2**30)
    monkeypatch.setattr(accelerators, "jax_may_use_gpus", lambda: False)


def check(agent, environment, config, **settings):
    builder = builder_of(agent, **config)
    return limits.check_run(builder, spec_of(environment), RunSettings(**settings))


def refusal(agent, environment, config, **settings):
    with pytest.raises(ConfigError, match=r"8\.0 GiB is available") as error:
        check(agent, environment, config, **settings)
    assert not foreign_flags(str(error.value), agent)
    return str(error.value)


@pytest.mark.parametrize(
    ("agent", "environment", "name", "value", "part"),
    [
        ("impala", "Pong", "batch_size", 10**5, "activations and gradients"),
        ("impala", "Pong", "policy_lag", 10**4, "the unrolls under way"),
        ("impala", "Pong", "group_size", 10**4, "environments"),
        ("ppo", "CartPole-v1", "hidden_size", 50_000, "parameters"),
        ("ppo", "CartPole-v1", "error_buffer", 10**9, "replay"),
        ("r2d2", "Pong", "burn_in", 10**5, "batches"),
        ("r2d2", "CartPole-v1", "lstm_size", 20_000, "parameters"),
        ("dqn", "Pong", "unroll_length", 10**6, "the unrolls under way"),
    ],
)
def test_the_refusal_names_the_one_flag_that_was_raised(agent, environment, name, value, part):
    message = refusal(agent, environment, {name: value})
    assert f"for {part}." in message
    assert flags_in(message) == {name, "nocheck_resources"}
    check(agent, environment, {name: value}, check_resources=False)


def test_the_size_that_is_advised_for_replay_fits():
    message = refusal("dqn", "Pong", {"replay_size": 10**9})
    size = int(re.search(r"use --replay_size=(\d+), which changes the result", message)[1])
    assert size > 10**5
    check("dqn", "Pong", {"replay_size": size}, frame_storage="raw")


def test_compression_is_advised_only_where_it_could_be_enough():
    cure = "leave out --frame_storage=raw"
    assert cure in refusal("dqn", "Pong", {"replay_size": 2 * 10**6}, frame_storage="raw")
    check("dqn", "Pong", {"replay_size": 2 * 10**6})
    assert cure not in refusal("dqn", "Pong", {"replay_size": 10**9}, frame_storage="raw")


def test_processes_count():
    message = refusal("ppo", "CartPole-v1", {"num_groups": 99}, run_distributed=True, num_actors=99)
    assert "lower --num_actors." in message


def test_this_machines_memory_does_not_bind_a_cluster():
    cluster = {"launcher": "ray", "ray_address": "auto", "run_distributed": True}
    check("dqn", "Pong", {"replay_size": 10**8}, **cluster)


def test_a_builder_of_the_users_own_is_told_no_flag_of_an_agent():
    builder = Probe(rollout=Rollout(num_groups=10**4, group_size=10**4))
    with pytest.raises(ConfigError, match=r"lower the builder's .*group_size") as error:
        limits.check_run(builder, spec_of("CartPole-v1"), RunSettings())
    assert flags_in(str(error.value)) == {"nocheck_resources"}


@pytest.mark.parametrize("agent", agents.NAMES)
def test_a_default_run_is_not_traced(agent, monkeypatch):
    monkeypatch.setattr(network_sizes, "traced", lambda *_: pytest.fail("It was traced."))
    check(agent, agents.named(agent).ENV_NAME, {})


def test_the_trace_counts_the_parameters_and_their_optimiser():
    spec = spec_of("CartPole-v1")
    sizes = network_sizes.traced(builder_of("dqn", hidden_size=100).configure(spec), spec)
    # One layer encodes 4 inputs. The value and the 2 advantages have a hidden layer each.
    params = 4 * ((4 + 1) * 100 + 2 * 101 * 100 + 101 * (1 + 2))
    assert sizes.policy_bytes == params
    assert sizes.state_bytes == pytest.approx(4 * params, abs=16)  # With a target, and Adam's two.
    assert sizes.activation_bytes == 4 * (3 * 100 + 1 + 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "environment", "config"),
    [
        *((agent, ENVIRONMENTS[agent], {"hidden_size": 5000}) for agent in agents.NAMES),
        ("impala", "Pong", {"torso": "resnet", "lstm_size": 3000}),
        ("r2d2", "Pong", {}),
        ("ppo", "pettingzoo:classic/connect_four_v3", {"grid_channels": 4096}),
        ("d4pg", "Pendulum-v1", {"num_atoms": 4096}),
        ("sad_aux", "hanabi", {"lstm_size": 2000, "lstm_layers": 4, "hidden_layers": 9}),
    ],
)
def test_the_guess_that_spares_the_trace_is_no_smaller(agent, environment, config):
    spec = spec_of(environment)
    builder = builder_of(agent, **config).configure(spec)
    guess, traced = network_sizes.generous_guess(builder, spec), network_sizes.traced(builder, spec)
    assert guess.state_bytes >= traced.state_bytes and guess.policy_bytes >= traced.policy_bytes
    assert guess.activation_bytes >= traced.activation_bytes
    assert guess.carry_bytes >= traced.carry_bytes or not builder.make_rollout().record_carry
