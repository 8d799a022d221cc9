"""Masked losses against NumPy versions that never see an illegal action's number."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs as dm_specs
from numpy.testing import assert_allclose

from acmelite import specs
from acmelite.agents import dqn, impala, ppo, r2d2
from acmelite.agents.common import q_learning
from acmelite.experience import Frames, MaskedObservation, PolicyInput, Transition
from acmelite.networks import ActionDistribution
from acmelite.runner import stacking
from tests.agents.test_losses import (
    A,
    B,
    T,
    batch_of,
    h,
    h_inverse,
    n_step_return,
    sequences,
    weights,
)

SPEC = specs.EnvironmentSpec(
    dm_specs.Array((A + 1,), np.float32), dm_specs.DiscreteArray(A)
).with_action_mask()


@pytest.fixture
def random():
    return np.random.default_rng(0)


def masked_outputs(random, *leading):
    """Observations that the networks below return as they are. Illegal actions look best."""
    mask = random.random((*leading, A)) < 0.4
    np.put_along_axis(mask, random.integers(A, size=(*leading, 1)), True, axis=-1)
    outputs = random.normal(size=(*leading, A + 1)).astype(np.float32)
    outputs[..., :A] += 20 * ~mask
    return MaskedObservation(outputs, mask)


def masked_sequences(random):
    observation = masked_outputs(random, B, T + 1)
    action = (random.random((B, T, A)) * observation.action_mask[:, :-1]).argmax(axis=-1)
    observation.action_mask[0, 6:] = False  # Padding is all zeros.
    extras = {"log_prob": random.normal(-0.5, 0.2, (B, T))}
    return sequences(random, extras)._replace(observation=observation, action=action, carry=())


def scaled(observation):
    return hk.get_parameter("scale", (), init=jnp.ones) * observation


def actor_critic(spec):
    assert spec.action_mask is None
    return lambda x, first, state: (scaled(x)[..., :A], x[..., A], state)


def loss_and_metrics(builder, data, random, target_scale=None):
    learner = builder.configure(SPEC).make_learner(SPEC)
    state = learner.init(jax.random.key(0))
    if target_scale:
        state = state._replace(target={"~": {"scale": jnp.float32(target_scale)}})
    batch = batch_of(data, random)
    means, priorities, metrics = jax.jit(learner.step.gradient)(state, batch)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(means))
    return batch, priorities, metrics


def legal_policy(data, b, t):
    """The probability of the action that was taken, and the entropy."""
    legal = np.flatnonzero(data.observation.action_mask[b, t])
    odds = np.exp(data.observation.observation[b, t, legal].astype(float))
    policy = odds / odds.sum()
    return policy[legal == data.action[b, t]].item(), -policy @ np.log(policy)


def test_impalas_ratios_and_entropy_are_those_of_the_legal_actions(random):
    data = masked_sequences(random)
    values, total, entropies = data.observation.observation[..., A], 0, 0
    for b in range(B):
        ahead = 0  # The next V-trace target, less the next value.
        for t in reversed(np.flatnonzero(data.mask[b])):
            probability, entropy = legal_policy(data, b, t)
            rho = min(probability / np.exp(data.extras["log_prob"][b, t]), 1)
            gamma = 0.9 * data.discount[b, t]
            ahead = rho * (data.reward[b, t] + gamma * (values[b, t + 1] + ahead) - values[b, t])
            total += -np.log(probability) * ahead + 0.25 * ahead**2 - 2 * entropy
            entropies += entropy
    config = impala.IMPALAConfig(discount=0.9, entropy_cost=2)
    *_, metrics = loss_and_metrics(impala.IMPALABuilder(config, actor_critic), data, random)
    assert_allclose(metrics["entropy"], entropies / (B * T), rtol=1e-4)
    assert_allclose(metrics["loss"], total / (B * T), rtol=1e-4)


def test_ppos_ratios_and_entropy_are_those_of_the_legal_actions(random):
    data = masked_sequences(random)
    values, total = data.observation.observation[..., A], 0
    for b in range(B):
        advantage = 0
        for t in reversed(np.flatnonzero(data.mask[b])):
            probability, entropy = legal_policy(data, b, t)
            ratio = probability / np.exp(data.extras["log_prob"][b, t])
            gamma = 0.9 * data.discount[b, t]
            delta = data.reward[b, t] + gamma * values[b, t + 1] - values[b, t]
            advantage = delta + gamma * 0.95 * advantage
            surrogate = min(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage)
            total += -surrogate + 0.25 * advantage**2 - 2 * entropy
    config = ppo.PPOConfig(discount=0.9, entropy_cost=2, scale_rewards=False)
    *_, metrics = loss_and_metrics(ppo.PPOBuilder(config, network=actor_critic), data, random)
    assert_allclose(metrics["loss"], total / (B * T), rtol=1e-4)


def best_legal(observation):
    outputs, mask = observation
    return max(outputs[:A][mask], default=0)


def test_dqn_bootstraps_from_the_best_legal_action(random):
    before, after = masked_outputs(random, B), masked_outputs(random, B)
    action, reward = before.action_mask.argmax(axis=1), random.normal(size=B)
    data = Transition(before, action, (), reward, np.array([0.9, 0, 0.5, 1]), after)
    best = np.array([best_legal(row) for row in zip(*after, strict=True)])
    errors = reward + data.discount * 0.5 * best - before.observation[np.arange(B), action]
    builder = dqn.DQNBuilder(network=lambda spec: lambda x: scaled(x)[..., :A])
    _, priorities, _ = loss_and_metrics(builder, data, random, target_scale=0.5)
    assert not after.action_mask.all()
    assert_allclose(priorities, abs(errors), atol=1e-4)


def test_r2d2_bootstraps_from_the_best_legal_action(random):
    data, losses = masked_sequences(random), []
    q, mask = data.observation
    for b in range(B):
        values = h_inverse(0.5 * np.array([best_legal(x) for x in zip(q[b], mask[b], strict=True)]))
        errors = [
            h(n_step_return(data, b, t, 3, 0.9, values)) - q[b, t, data.action[b, t]]
            for t in range(0 if data.first[b, 0] else 2, data.mask[b].sum())
        ]
        losses.append(0.5 * np.sum(np.square(errors)))
    builder = r2d2.R2D2Builder(
        r2d2.R2D2Config(burn_in=2, n_step=3, discount=0.9),
        network=lambda spec: lambda x, first, state: (scaled(x)[..., :A], state),
    )
    batch, _, metrics = loss_and_metrics(builder, data, random, target_scale=0.5)
    assert_allclose(metrics["loss"], np.mean(weights(batch, 0.6) * losses), rtol=1e-3)


def test_exploration_is_uniform_over_the_legal_actions():
    config, count = dqn.DQNConfig(epsilon=0.6, epsilon_spread=0), 30_000
    mask = np.tile([False, True, True, False, True], (count, 1))
    inputs = PolicyInput(MaskedObservation(None, mask), None, None, np.zeros(count), None)
    q, keys = np.tile([9.0, 1, 2, 9, 0], (count, 1)), jax.random.split(jax.random.key(0), count)
    action, extras = jax.jit(lambda *x: q_learning.explore(config, *x))(q, inputs, keys)
    shares = np.bincount(action) / count
    assert_allclose(shares, [0, 0.2, 0.6, 0, 0.2], atol=0.015)
    assert shares[0] == shares[3] == 0 and (extras["best"] == 2).all()


def test_a_mask_covers_each_choice_of_a_mixed_action_and_leaves_its_reals(random):
    spec = (
        dm_specs.BoundedArray((1,), np.float32, 0, 4),
        dm_specs.BoundedArray((2,), np.int32, 0, [1, 2]),
    )
    distribution, outputs = ActionDistribution(spec), random.normal(size=8).astype(np.float32)
    legal = distribution.only_legal(outputs, np.array([False, True, True, False, True]))
    second = np.exp(outputs[[5, 7]]) / np.exp(outputs[[5, 7]]).sum()
    of_reals = ActionDistribution(spec[0]).entropy(outputs[:2])
    assert_allclose(distribution.entropy(legal), of_reals - second @ np.log(second), rtol=1e-5)
    keys = jax.random.split(jax.random.key(0), 500)
    _, choices = jax.jit(jax.vmap(lambda key: distribution.sample(legal, key)))(keys)
    assert np.unique(choices, axis=0).tolist() == [[1, 0], [1, 2]]


def test_a_stack_of_frames_has_the_mask_of_its_newest(random):
    frames = random.integers(256, size=(2, 6, 3, 3), dtype=np.uint8)
    mask, steps = random.random((2, 6, A)) < 0.5, np.full((2, 3), 9)
    stacks = jax.jit(stacking.expand)(Frames(MaskedObservation(frames, mask), steps))
    assert (stacks.action_mask == mask[:, 3:]).all()
    assert (stacks.observation[..., -1] == frames[:, 3:]).all()
