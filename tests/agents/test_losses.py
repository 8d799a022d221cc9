"""Each loss against a NumPy version that is written as loops, from the papers' equations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from numpy.testing import assert_allclose

from acmelite import adders, environments
from acmelite.agents import base, d4pg, dqn, ppo, r2d2, sac
from acmelite.agents.common import q_learning
from acmelite.experience import Batch, Outline, PolicyInput, Trajectory, Transition
from acmelite.networks.distributions import ActionDistribution
from acmelite.replay.store import Feed
from acmelite.runner.actors.journal import Bookmark
from tests import probes, toys

B, T, A = 4, 7, 3


@pytest.fixture
def random():
    return np.random.default_rng(0)


def batch_of(data, random):
    keys = jax.random.split(jax.random.key(0), B)
    return Batch(data, random.uniform(0.001, 0.1, B), np.full(B, 50), keys)


def weights(batch, exponent):
    return (1 / (50 * batch.probability)) ** exponent


def sequences(random, extras=()):
    """Row 0 ends in a terminal step, row 1 is cut, and row 2 starts an episode."""
    discount, mask, first = np.ones((B, T)), np.ones((B, T), bool), np.zeros((B, T + 1), bool)
    discount[0, 4], mask[:2, 5:], first[2, 0] = 0, False, True
    action, reward = random.integers(A, size=(B, T)), random.normal(size=(B, T))
    return Trajectory(None, first, action, extras, reward, discount, mask, None, None)


def n_step_return(data, row, start, n, gamma, values):
    total, weight, t = 0, 1, start
    while t < min(start + n, T) and data.mask[row, t]:
        total += weight * data.reward[row, t]
        weight, t = weight * gamma * data.discount[row, t], t + 1
    return total + weight * values[t]


@pytest.mark.parametrize("vtrace", [False, True])
def test_ppo(vtrace, random):
    config = ppo.PPOConfig(discount=0.9, gae_lambda=0.8, entropy_cost=0.1, vtrace=vtrace)
    data = sequences(random, {"log_prob": random.normal(-1, 0.3, (B, T))})
    log_pi, entropy = random.normal(-1, 0.3, (B, T)), random.random((B, T))
    values, expected, by_log_pi = random.normal(size=(B, T + 1)), 0, np.zeros((B, T))
    for b in range(B):
        advantage = 0
        for t in reversed(np.flatnonzero(data.mask[b])):
            ratio, gamma = np.exp(log_pi - data.extras["log_prob"])[b, t], 0.9 * data.discount[b, t]
            delta = data.reward[b, t] / 3 + gamma * values[b, t + 1] - values[b, t]
            advantage = (min(ratio, 1) if vtrace else 1) * (delta + gamma * 0.8 * advantage)
            free, clipped = ratio * advantage / 2, np.clip(ratio, 0.8, 1.2) * advantage / 2
            expected += -min(free, clipped) + 0.25 * advantage**2 - 0.1 * entropy[b, t]
            by_log_pi[b, t] = -free * (free <= clipped)
    squares = {"advantage": 4.0, "reward": 0.09}
    ours = jax.value_and_grad(lambda x: ppo.loss(config, x, entropy, values, data, squares)[0])
    total, gradient = jax.jit(ours)(log_pi)
    assert_allclose(total, expected / (B * T), rtol=1e-5)
    assert_allclose(gradient, by_log_pi / (B * T), atol=1e-6)


def test_the_distribution_of_a_tuple_of_actions(random):
    spec = specs.BoundedArray((2,), np.int32, 0, [1, 2]), specs.BoundedArray((1,), np.float32, 0, 4)
    distribution, outputs = ActionDistribution(spec), random.normal(size=8) / 2
    first, second = (np.exp(x) / np.exp(x).sum() for x in (outputs[:2], outputs[3:6]))
    mean, std = 2 + 2 * outputs[6], 2 * np.exp(outputs[7])
    density = np.exp(-0.5 * ((1.5 - mean) / std) ** 2) / (std * np.sqrt(2 * np.pi))
    log_prob = distribution.log_prob(outputs, (jnp.array([1, 2]), jnp.array([1.5])))
    assert_allclose(log_prob, np.log(first[1] * second[2] * density), rtol=1e-5)
    entropy = (
        -first @ np.log(first) - second @ np.log(second) + np.log(std * (2 * np.pi * np.e) ** 0.5)
    )
    assert_allclose(distribution.entropy(outputs), entropy, rtol=1e-5)
    keys = jax.random.split(jax.random.key(0), 20_000)
    choices, reals = jax.jit(jax.vmap(lambda key: distribution.sample(outputs, key)))(keys)
    assert_allclose(np.bincount(choices[:, 0]) / 20_000, first, atol=0.02)
    assert_allclose([reals.mean(), reals.std()], [mean, std], rtol=0.05)


def transitions(random, action):
    before, after = random.normal(size=(2, B, 2))
    return Transition(
        before, action, (), 2 * random.normal(size=B), np.array([0.9, 0, 0.5, 1]), after
    )


def test_dqn(random):
    batch = batch_of(transitions(random, random.integers(A, size=B)), random)
    data, (q, q_next, target_next) = batch.data, random.normal(size=(3, B, A))
    errors = np.array(
        [
            data.reward[b] + data.discount[b] * target_next[b, q_next[b].argmax()] - q[b, action]
            for b, action in enumerate(data.action)
        ]
    )
    huber = np.where(abs(errors) < 1, errors**2 / 2, abs(errors) - 0.5)
    total, (priorities, _) = dqn.loss(
        dqn.DQNConfig(), *map(jnp.asarray, (q, q_next, target_next)), batch
    )
    assert_allclose(total, np.mean(weights(batch, 0.4) * huber), rtol=1e-5)
    assert_allclose(priorities, abs(errors), atol=1e-4)


def h(x):
    return np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 1e-3 * x


def h_inverse(y):
    return np.sign(y) * (((np.sqrt(1 + 4e-3 * (abs(y) + 1 + 1e-3)) - 1) / 2e-3) ** 2 - 1)


def test_r2d2(random):
    config = r2d2.R2D2Config(burn_in=2, n_step=3, discount=0.9)
    batch, (q, target) = (
        batch_of(sequences(random), random),
        3 * random.normal(size=(2, B, T + 1, A)),
    )
    data, losses, expected = batch.data, [], []
    for b in range(B):
        values = h_inverse(target[b, np.arange(T + 1), q[b].argmax(axis=1)])
        errors = np.array(
            [
                h(n_step_return(data, b, t, 3, 0.9, values)) - q[b, t, data.action[b, t]]
                for t in range(0 if data.first[b, 0] else 2, data.mask[b].sum())
            ]
        )
        losses.append(0.5 * np.sum(errors**2))
        expected.append(0.9 * abs(errors).max() + 0.1 * abs(errors).mean())
    total, (priorities, _) = jax.jit(lambda *x: r2d2.loss(config, *x))(q, target, batch)
    assert_allclose(total, np.mean(weights(batch, 0.6) * losses), rtol=1e-4)
    assert_allclose(priorities, expected, rtol=1e-4)


def test_r2d2s_gradient_stops_at_the_burn_in_except_at_an_episodes_start():
    spec = environments.make("CartPole-v1").read_spec()
    builder = r2d2.R2D2Builder(r2d2.R2D2Config(burn_in=2, lstm_size=4)).configure(spec)
    params, network = (
        builder.make_learner(spec).init(jax.random.key(0)).params,
        builder._network_with_burn_in(spec, 2),
    )
    first, state = np.zeros((2, 5), bool), (np.zeros((2, 4), np.float32),) * 2
    first[1, 0] = True
    late_values = jax.grad(lambda x: network.apply(params, x, first, state)[0][:, 2:].sum())
    reached = np.asarray(jax.jit(late_values)(np.ones((2, 5, 4), np.float32))).any(axis=2)
    assert reached.tolist() == [[False, False, True, True, True], [True] * 5]


def test_the_actors_errors(random):
    data, (best, taken) = sequences(random), random.normal(size=(2, B, T + 1))
    outline = Outline({"best": best, "taken": taken}, data.reward, data.discount, data.mask)
    config = r2d2.R2D2Config(n_step=3, discount=0.9)
    expected = [
        [h(n_step_return(data, b, t, 3, 0.9, h_inverse(best[b]))) - taken[b, t] for t in range(T)]
        for b in range(B)
    ]
    errors = q_learning.actor_errors(config, outline, r2d2.squash, r2d2.stretch)
    assert_allclose(errors, np.abs(expected) * data.mask, atol=1e-6)


def test_a_new_item_gets_its_priority_from_what_the_actor_made_of_its_last_observation():
    def priority(outline):
        steps = outline.extras["seen"][..., 1]
        return 10 * steps[:, 0] + steps[:, -1] + outline.reward.sum(axis=1) / 10

    actor, _ = probes.actor_for(lambda: toys.Counting(4, cut=True), probes.Probe())
    actor.open(0, Bookmark())
    unrolls = [actor.unroll(0, 0, probes.PARAMS) for _ in range(2)]
    feed = Feed(probes.queue(), adders.Transitions(2, 1.0), 1, priority)
    store = probes.store_for([feed], unrolls[0].records, page_steps=4)
    for unroll in unrolls:
        store.add(range(1), jax.tree.map(lambda x: x[:1], unroll.records), unroll.fresh)
    store.insert()
    assert_allclose([s.priority for s in feed.table.sample(5)], [2.2, 13.2, 24.2, 34.1, 2.2], 1e-6)


def test_exploration_follows_the_ladder():
    config, count = dqn.DQNConfig(num_groups=1, group_size=3, epsilon_spread=2), 30_000
    inputs = PolicyInput(None, None, None, np.arange(count) % 3, None)
    q, keys = np.tile([0.0, 0, 0, 1], (count, 1)), jax.random.split(jax.random.key(0), count)
    action, _ = jax.jit(lambda: q_learning.explore(config, jnp.asarray(q), inputs, keys))()
    explored = (np.asarray(action) != 3).reshape(-1, 3).mean(axis=0) / 0.75
    assert_allclose(explored, [0.4, 0.16, 0.064], atol=0.015)


def linear_actor(weights, observation):
    return observation @ weights


def linear_critic(weights, observation, action):
    return jnp.concatenate([observation, action], axis=1) @ weights


def numeric_gradient(function, x):
    steps = 1e-5 * np.eye(np.size(x)).reshape(-1, *np.shape(x))
    return np.reshape([(function(x + d) - function(x - d)) / 2e-5 for d in steps], np.shape(x))


def check_parts(module, config, params, target, batch, parts):
    """`parts` has, for each group of parameters, the NumPy loss that alone may move it."""
    ours = jax.value_and_grad(module.loss, argnums=3, has_aux=True)
    bound = jax.jit(lambda *x: ours(config, linear_actor, linear_critic, *x))
    (total, _), gradients = bound(params, target, batch)
    assert_allclose(total, sum(part(params[name]) for name, part in parts.items()), rtol=1e-4)
    for name, part in parts.items():
        assert_allclose(gradients[name], numeric_gradient(part, params[name]), atol=1e-4)


def test_sac(random):
    batch = batch_of(transitions(random, random.uniform(-1, 1, (B, 2))), random)
    actor, (critic, old) = random.normal(size=(2, 4)) / 3, random.normal(size=(2, 2, 4, 1))
    data, noise = batch.data, np.array([jax.random.normal(key, (2, 2)) for key in batch.key], float)

    def act(actor, observation, noise):
        mean, std = observation @ actor[:, :2], np.exp(observation @ actor[:, 2:])
        action = np.tanh(mean + std * noise)
        density = np.exp(-(noise**2) / 2) / (std * np.sqrt(2 * np.pi)) / (1 - action**2)
        return action, np.log(density).sum(axis=1)

    def q(critic, observation, action):
        return np.array([np.hstack([observation, action]) @ twin[:, 0] for twin in critic])

    def critic_loss(critic):
        action, log_pi = act(actor, data.next_observation, noise[:, 0])
        value = q(old, data.next_observation, action).min(axis=0) - 0.3 * log_pi
        errors = q(critic, data.observation, data.action) - data.reward - data.discount * value
        return 0.5 * np.sum(errors**2) / B

    def actor_loss(actor):
        action, log_pi = act(actor, data.observation, noise[:, 1])
        return np.mean(0.3 * log_pi - q(critic, data.observation, action).min(axis=0))

    def temperature_loss(log_temperature):
        return -log_temperature * np.mean(act(actor, data.observation, noise[:, 1])[1] - 2)

    params = {"actor": actor, "critic": critic, "log_temperature": np.log(0.3)}
    parts = {"actor": actor_loss, "critic": critic_loss, "log_temperature": temperature_loss}
    check_parts(sac, sac.SACConfig(), params, {"critic": old}, batch, parts)


def test_d4pg(random):
    batch = batch_of(transitions(random, random.uniform(-1, 1, (B, 2))), random)
    (actor, old_actor), (critic, old) = (
        random.normal(size=(2, 2, 2)),
        random.normal(size=(2, 1, 4, 5)),
    )
    data, atoms = batch.data, np.arange(-2.0, 3)

    def belief(critic, observation, action):
        odds = np.exp(np.hstack([observation, action]) @ critic[0])
        return odds / odds.sum(axis=1, keepdims=True)

    def critic_loss(critic):
        later = belief(old, data.next_observation, np.tanh(data.next_observation @ old_actor))
        projected = np.zeros((B, 5))
        for (b, atom), mass in np.ndenumerate(later):
            moved = np.clip(data.reward[b] + data.discount[b] * atoms[atom], -2, 2)
            projected[b] += mass * np.maximum(1 - abs(atoms - moved), 0)
        return -np.sum(projected * np.log(belief(critic, data.observation, data.action))) / B

    def actor_loss(actor):
        return -np.mean(belief(critic, data.observation, np.tanh(data.observation @ actor)) @ atoms)

    config = d4pg.D4PGConfig(num_atoms=5, min_return=-2, max_return=2)
    params, target = {"actor": actor, "critic": critic}, {"actor": old_actor, "critic": old}
    check_parts(d4pg, config, params, target, batch, {"actor": actor_loss, "critic": critic_loss})


def test_targets_follow_periodically_or_slowly():
    def followed(follow, steps):
        state = base.State({"kept": 10.0, "other": 1.0}, {"kept": 0.0}, (), jnp.int32(steps))
        return float(follow(state, {})["kept"])

    assert [followed(base.periodic(3), steps) for steps in (2, 3, 4)] == [0, 10, 0]
    assert followed(base.polyak(0.25), 1) == 2.5


def test_the_learning_rate_drops_to_a_third_when_it_settles():
    builder = dqn.DQNBuilder(dqn.DQNConfig(learning_rate=0.3, settle_steps=2))
    learner = builder.descend(lambda _: (jnp.zeros(()), ()), lambda x, *_: (x, (None, {})))
    states = [learner.init(None)]
    for _ in range(4):
        states.append(learner.step(states[-1], None)[0])
    assert_allclose(np.diff([state.params for state in states]), [-0.3, -0.3, -0.1, -0.1], 1e-3)
