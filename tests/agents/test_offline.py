"""The offline agents' losses against NumPy, and their networks against the online agents'."""

import dataclasses
import types

import jax
import numpy as np
import optax
import pytest
import scipy
from dm_env import specs as dm_specs
from numpy.testing import assert_allclose

from acmelite import agents, specs
from acmelite.agents import base, bc, cql, crr, td3_bc
from acmelite.agents.common import offline
from acmelite.cli import agent_choice, train
from acmelite.errors import SpecError
from acmelite.experience import MaskedObservation
from tests.agents.shapes import spec_of
from tests.agents.test_customizing import (
    actor_and_critic,
    feedforward_q,
    traced_step,
    weight_decay,
)
from tests.agents.test_losses import (
    A,
    B,
    batch_of,
    check_parts,
    linear_actor,
    linear_critic,
    numeric_gradient,
    transitions,
)

CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def batch(random):
    return batch_of(transitions(random, random.uniform(-0.9, 0.9, (B, 2))), random)


def q(weights, observation, action):
    return np.hstack([observation, action]) @ weights[:, 0]


def squashed(actor, observation, noise):
    """The action for that noise, and its log-density."""
    mean, std = observation @ actor[:, :2], np.exp(observation @ actor[:, 2:])
    action = np.tanh(mean + std * noise)
    density = np.exp(-(noise**2) / 2) / (std * np.sqrt(2 * np.pi)) / (1 - action**2)
    return action, np.log(density).sum(axis=1)


def test_bc_regresses_on_a_bounded_action_in_half_widths(random):
    spec = specs.EnvironmentSpec((), dm_specs.BoundedArray((2,), "float32", [0, -4], [2, 4]))
    data = transitions(random, random.uniform([0, -4], [2, 4], (B, 2)))
    outputs = random.normal(size=(B, 2))
    expected = np.mean((np.tanh(outputs) - (data.action - [1, 0]) / [1, 4]) ** 2)
    assert_allclose(bc.squared_error(spec, outputs, data).value, expected, rtol=1e-5)


def test_bc_maximises_the_likelihood_among_the_legal_actions(random):
    spec = specs.EnvironmentSpec((), dm_specs.DiscreteArray(A))
    legal = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1], [1, 1, 1]], bool)
    data = transitions(random, np.array([0, 2, 1, 1]))
    data = data._replace(observation=MaskedObservation(data.observation, legal))
    logits = random.normal(size=(B, A))
    odds = np.exp(logits) * legal
    expected = -np.mean([np.log(odds[b, data.action[b]] / odds[b].sum()) for b in range(B)])
    assert_allclose(bc.negative_log_likelihood(spec, logits, data).value, expected, rtol=1e-5)


def test_discrete_cql(random):
    data = transitions(random, random.integers(A, size=B))
    q_tm1, q_t, target_q_t = 2 * random.normal(size=(3, B, A))

    def expected(q_tm1):
        total = 0
        for b in range(B):
            taken = q_tm1[b, data.action[b]]
            error = abs(data.reward[b] + data.discount[b] * target_q_t[b, q_t[b].argmax()] - taken)
            total += error**2 / 2 if error < 1 else error - 0.5
            total += 0.7 * (np.log(np.exp(q_tm1[b]).sum()) - taken)
        return total / B

    config = cql.CQLConfig(conservative_weight=0.7)
    ours = jax.value_and_grad(lambda x: cql.discrete_loss(config, x, q_t, target_q_t, data).value)
    value, gradient = jax.jit(ours)(q_tm1)
    assert_allclose(value, expected(q_tm1), rtol=1e-5)
    assert_allclose(gradient, numeric_gradient(expected, q_tm1), atol=1e-5)


def test_continuous_cql(batch, random):
    actor, (critic, old) = random.normal(size=(2, 4)) / 3, random.normal(size=(2, 2, 4, 1))
    data = batch.data
    noise = np.array([jax.random.normal(key, (6, 2)) for key in batch.key], float)

    def critic_loss(critic):
        action, _ = squashed(actor, data.next_observation, noise[:, 0])
        later = [q(twin, data.next_observation, action) for twin in old]
        returns = data.reward + data.discount * np.minimum(*later)
        own = [squashed(actor, data.observation, noise[:, n])[0] for n in (2, 3)]
        uniform = [scipy.special.erf(noise[:, n] / np.sqrt(2)) for n in (4, 5)]
        total = 0
        for twin in critic:
            values = [q(twin, data.observation, each) for each in (data.action, *own, *uniform)]
            total += np.mean(0.5 * (values[0] - returns) ** 2)
            total += 0.7 * np.mean(np.log(np.exp(values).sum(axis=0)) - values[0])
        return total

    def actor_loss(actor):
        action, log_pi = squashed(actor, data.observation, noise[:, 1])
        value = np.minimum(*(q(twin, data.observation, action) for twin in critic))
        error = np.mean((np.tanh(data.observation @ actor[:, :2]) - data.action) ** 2)
        return np.mean(0.3 * log_pi - value) + 2 * error / 0.401

    config = cql.CQLConfig(conservative_weight=0.7, temperature=0.3, cloning_weight=2)
    params, parts = {"actor": actor, "critic": critic}, {"actor": actor_loss, "critic": critic_loss}
    module = types.SimpleNamespace(loss=cql.continuous_loss)
    check_parts(module, config, params, {"critic": old, "cloning_error": 0.4}, batch, parts)


@pytest.mark.parametrize(("steps", "relative"), [(4, True), (5, True), (5, False)])
def test_td3_bc(steps, relative, batch, random):
    actor, old_actor = random.normal(size=(2, 2, 2))
    critic, old_critic = random.normal(size=(2, 2, 4, 1))
    data = batch.data

    def critic_loss(critic):
        action = np.tanh(data.next_observation @ old_actor)
        later = [q(twin, data.next_observation, action) for twin in old_critic]
        returns = data.reward + data.discount * np.minimum(*later)
        return sum(np.mean((q(x, data.observation, data.action) - returns) ** 2) for x in critic)

    def actor_loss(actor):
        action = np.tanh(data.observation @ actor)
        value = q(critic[0], data.observation, action).mean()
        error = np.mean((action - data.action) ** 2) / (0.401 if relative else 1)
        return error - 3 / 7 * value if steps == 5 else 0.0

    config = td3_bc.TD3BCConfig(target_noise=0, alpha=3, actor_period=2, relative_cloning=relative)
    params = {"actor": actor, "critic": critic}
    target = {"actor": old_actor, "critic": old_critic, "steps": steps, "q_size": 7.0}
    target["cloning_error"] = 0.4
    parts = {"actor": actor_loss, "critic": critic_loss}
    check_parts(td3_bc, config, params, target, batch, parts)
    metrics = td3_bc.loss(
        config, linear_actor, linear_critic, params, target, batch
    ).details.metrics
    size = abs(q(critic[0], data.observation, data.action)).mean()
    assert_allclose(metrics["q_size"], size, rtol=1e-5)


@pytest.mark.parametrize("weighting", ["exponential", "binary"])
def test_crr(weighting, batch, random):
    actor, (critic, old) = random.normal(size=(2, 4)) / 3, random.normal(size=(2, 2, 4, 1))
    data = batch.data
    noise = np.array([jax.random.normal(key, (4, 2)) for key in batch.key], float)

    def critic_loss(critic):
        action, _ = squashed(actor, data.next_observation, noise[:, 0])
        later = [q(twin, data.next_observation, action) for twin in old]
        returns = data.reward + data.discount * np.minimum(*later)
        errors = [q(twin, data.observation, data.action) - returns for twin in critic]
        return 0.5 * np.sum(np.square(errors)) / B

    sampled = [squashed(actor, data.observation, noise[:, n])[0] for n in (1, 2, 3)]
    value = np.mean([q(critic[0], data.observation, action) for action in sampled], axis=0)
    advantage = q(critic[0], data.observation, data.action) - value
    assert advantage.min() < 0 < 0.5 * np.log(1.1) < advantage.max(), "The clip must bite."
    weights = advantage > 0 if weighting == "binary" else np.minimum(np.exp(advantage / 0.5), 1.1)

    def actor_loss(actor):
        mean, std = data.observation @ actor[:, :2], np.exp(data.observation @ actor[:, 2:])
        _, log_density = squashed(actor, data.observation, (np.arctanh(data.action) - mean) / std)
        return -np.mean(weights * log_density)

    config = crr.CRRConfig(weighting=weighting, beta=0.5, max_weight=1.1, num_samples=3)
    params, parts = {"actor": actor, "critic": critic}, {"actor": actor_loss, "critic": critic_loss}
    check_parts(crr, config, params, {"critic": old}, batch, parts)


def test_the_recent_cloning_error_moves_a_hundredth_of_the_way():
    state = base.State((), {"cloning_error": 1.0}, (), 0)
    assert offline.followed_cloning_error(state, {"cloning_error": 3.0}) == pytest.approx(1.02)


def initial_state(name, spec):
    learner = agents.named(name).BUILDER().configure(spec).make_learner(spec)
    state = jax.eval_shape(learner.init, jax.random.key(0))
    return state.params, learner.policy_params(state)


@pytest.mark.parametrize(
    ("name", "online", "environment"),
    [
        ("bc", "td3", PENDULUM),
        ("td3_bc", "td3", PENDULUM),
        ("cql", "sac", PENDULUM),
        ("crr", "sac", PENDULUM),
        ("cql", "dqn", CARTPOLE),
    ],
)
def test_its_default_networks_are_those_of_an_online_agent(name, online, environment):
    spec = spec_of(environment)._replace(observation=dm_specs.Array((17,), "float32"))
    params, policy = initial_state(name, spec)
    online_params, online_policy = initial_state(online, spec)
    assert policy == online_policy
    assert name == "bc" or params.items() <= online_params.items()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "environment", "network"),
    [
        ("bc", CARTPOLE, feedforward_q),
        ("cql", CARTPOLE, feedforward_q),
        ("cql", PENDULUM, actor_and_critic(2, ())),
        ("crr", PENDULUM, actor_and_critic(2, ())),
        ("td3_bc", PENDULUM, actor_and_critic(1, ())),
    ],
)
def test_it_takes_a_network_an_optimiser_and_a_further_loss(name, environment, network):
    builder = agents.named(name).BUILDER(
        network=network, optimizer=optax.lion(1e-4), extra_loss=weight_decay
    )
    state, _, metrics = traced_step(builder, spec_of(environment))
    assert metrics.keys() >= {"extra_loss", "size", "output"}
    assert "ScaleByLionState" in str(jax.tree.structure(state.optimizer))
    assert sum(leaf.size for leaf in jax.tree.leaves(state.params)) < 100


@pytest.mark.parametrize("name", agents.OFFLINE_NAMES)
def test_it_has_no_flags_for_actors_or_priorities_and_none_left_unset(name):
    flags = train.flags_of(agent_choice.find(name)).names()
    assert not flags & {"num_groups", "policy_lag", "min_replay_size", "priority_exponent", "noise"}
    config = agents.named(name).BUILDER().configure(spec_of(PENDULUM)).config
    assert None not in dataclasses.astuple(config)


@pytest.mark.filterwarnings("error:These have no effect")
def test_discrete_cql_names_the_continuous_settings_that_it_is_given():
    builder = cql.CQLBuilder().with_settings(temperature=0.5, conservative_weight=2)
    with pytest.warns(UserWarning, match=r"no effect with a discrete action: temperature\.$"):
        builder.configure(spec_of(CARTPOLE))
    builder.configure(spec_of(PENDULUM))
    cql.CQLBuilder().configure(spec_of(CARTPOLE)).configure(spec_of(CARTPOLE))


def test_a_space_that_it_cannot_handle_names_the_offline_agents_that_can():
    with pytest.raises(SpecError, match=r"These agents can handle it: bc, cql\.$"):
        crr.CRRBuilder().configure(spec_of(CARTPOLE))


@pytest.mark.parametrize(
    ("shape", "frame_stack", "steps"),
    [
        ((17,), 1, 1_000_000),
        ((50, 50), 1, 100_000),
        ((210, 160, 3), 1, 20_000),
        ((84, 84), 4, 10**6),
    ],
)
def test_replay_holds_fewer_steps_of_larger_observations(shape, frame_stack, steps):
    spec = specs.EnvironmentSpec(dm_specs.Array(shape, "uint8"), (), frame_stack)
    assert offline.default_replay_size(spec) == steps
