"""PQN's loss, exploration, schedules and networks. test_suite.py has what every agent must do."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from dm_env import specs as dm_specs
from gymnasium import spaces
from numpy.testing import assert_allclose

import acmelite
from acmelite import environments, specs
from acmelite.agents import pqn
from acmelite.networks.normalized import LayerNorm
from tests.agents.test_losses import A, B, T, sequences
from tests.agents.test_masks import best_legal, masked_sequences
from tests.commands import result
from tests.runner.training.test_fusion import FUSED, not_fused

SIDE = 5


def spec_of(shape, dtype=bool):
    return specs.EnvironmentSpec(dm_specs.Array(shape, dtype), dm_specs.DiscreteArray(A))


def expected_errors(data, q, best):
    """The lambda return as its definition has it: a weighted mean of n-step returns."""
    errors = np.zeros((B, T))
    for b, start in zip(*data.mask.nonzero(), strict=True):
        n_step_returns, rewards, discount = [], 0, 1
        for t in range(start, T):
            if not data.mask[b, t]:
                break
            rewards += discount * np.clip(data.reward[b, t], -1, 1)
            discount *= 0.9 * data.discount[b, t]
            n_step_returns.append(rewards + discount * best[b, t + 1])
        weights = 0.3 * 0.7 ** np.arange(len(n_step_returns))
        weights[-1] = 1 - weights[:-1].sum()
        errors[b, start] = weights @ n_step_returns - q[b, start, data.action[b, start]]
    return errors


def loss_and_gradient(q, data):
    config = pqn.PQNConfig(discount=0.9, q_lambda=0.7, max_abs_reward=1)
    return jax.jit(jax.value_and_grad(lambda q: pqn.loss(config, q, data).value))(q)


def test_the_loss_moves_only_the_taken_actions_towards_their_lambda_returns():
    random = np.random.default_rng(0)
    data = sequences(random)
    data.mask[:2, 6] = True  # New episodes follow the one that ended and the one that was cut.
    q = random.normal(size=(B, T + 1, A))
    errors = expected_errors(data, q, q.max(axis=-1))
    value, gradient = loss_and_gradient(q, data)
    assert_allclose(value, np.mean(0.5 * errors**2), rtol=1e-5)
    by_action = -errors[..., None] * np.eye(A)[data.action] / (B * T)
    assert_allclose(gradient, np.pad(by_action, ((0, 0), (0, 1), (0, 0))), atol=1e-6)


def test_returns_bootstrap_from_the_best_legal_action():
    data = masked_sequences(np.random.default_rng(0))
    q, mask = data.observation
    best = [[best_legal(step) for step in zip(q[b], mask[b], strict=True)] for b in range(B)]
    errors = expected_errors(data, q, np.array(best))
    value, _ = loss_and_gradient(q[..., :A], data)
    assert_allclose(value, np.mean(0.5 * errors**2), rtol=1e-5)


@pytest.mark.parametrize(
    ("legal", "shares"), [(None, [0.55, 0.15, 0.15, 0.15]), ([0, 1, 1, 1], [0, 0.2, 0.6, 0.2])]
)
def test_exploration_is_uniform_over_the_legal_actions(legal, shares):
    count = 20_000
    q = np.tile([9.0, 1, 2, 0], (count, 1))
    mask = None if legal is None else np.tile(np.array(legal, bool), (count, 1))
    keys = np.random.default_rng(0).integers(2**32, size=(count, 2), dtype=np.uint32)
    actions = jax.jit(pqn.epsilon_greedy)(q, mask, 0.6, keys)
    assert_allclose(np.bincount(actions) / count, shares, rtol=0.06)


def schedules_of(builder, steps):
    config = builder.lasting(steps).configure(spec_of((4,), np.float32)).config
    return config.epsilon, config.learning_rate


def test_the_default_schedules_follow_the_runs_length_and_an_extended_run_keeps_them():
    first = "linear:1.0:0.01:500", "linear:0.001:2e-05:5000"
    assert schedules_of(pqn.PQNBuilder(), 5000) == first
    stored = pqn.PQNBuilder().lasting(5000).configure(spec_of((4,), np.float32)).hyperparameters()
    assert schedules_of(pqn.PQNBuilder().resuming(stored), 90_000) == first


def test_settings_that_are_given_take_the_place_of_the_default_schedules():
    builder = pqn.PQNBuilder()
    assert schedules_of(builder.with_settings(epsilon=0.2, learning_rate=0.1), 50) == (0.2, 0.1)
    assert schedules_of(builder.with_settings(decay_steps=9), 50)[1] == 1e-3
    assert schedules_of(pqn.PQNBuilder(optimizer=optax.sgd(0.1)), 50)[1] == 0


def test_layer_norm_standardises_each_row_and_then_scales_and_shifts_it():
    x, scale, offset = np.random.default_rng(0).normal(3, 2, size=(3, 4, 6))
    params = {"layer_norm": {"scale": scale[0], "offset": offset[0]}}
    y = jax.jit(hk.transform(lambda x: LayerNorm()(x)).apply)(params, None, x)
    standardised = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    assert_allclose(y, standardised * scale[0] + offset[0], atol=1e-5)


def layers_of(builder, spec):
    """The shapes of the weights, and the sizes that are normalised together."""
    network = builder.configure(spec).make_network(spec)
    layers = jax.eval_shape(network.init, jax.ShapeDtypeStruct((2,), np.uint32)).values()
    weights = [layer["w"].shape for layer in layers if "w" in layer]
    return weights, [layer["scale"].size for layer in layers if "scale" in layer]


@pytest.mark.parametrize(
    ("shape", "settings", "first_weights", "normalised", "reading"),
    [
        ((10, 10, 4), {}, (3, 3, 4, 16), [1024, 128], "a grid, into a convolution"),
        ((7, 6, 6), {}, (3, 3, 7, 16), [256, 128], "a grid, into a convolution"),
        ((10, 10, 4), {"grid_channels": 0}, (128, 400), [128, 128], "flattened, into an MLP"),
        ((4, 4, 31), {}, (128, 496), [128, 128], "flattened, into an MLP"),
        ((10, 10), {}, (128, 100), [128, 128], "flattened, into an MLP"),
        ((36, 36, 1), {}, (8, 8, 1, 32), [2048, 576, 64, 512], "the nature torso"),
        ((36, 36), {"normalize_each_pixel": True}, (8, 8, 1, 32), [32, 64, 64, 512], "torso"),
    ],
)
def test_the_shape_chooses_the_network(shape, settings, first_weights, normalised, reading):
    builder, spec = pqn.PQNBuilder(pqn.PQNConfig(**settings)), spec_of(shape, np.uint8)
    weights, sizes = layers_of(builder, spec)
    assert (weights[0], sizes) == (first_weights, normalised)
    assert builder.configure(spec).describe_inputs(spec)[0].endswith(reading)


def test_an_encoder_of_the_users_own_is_followed_by_a_normalised_layer():
    builder = pqn.PQNBuilder(encoder=lambda spec: lambda x: x[:, 0, 0].astype(np.float32))
    assert layers_of(builder, spec_of((10, 10, 4))) == ([(128, 4), (A, 128)], [128])


def _board(ball, paddle):
    board = jnp.zeros((SIDE, SIDE, 2), bool)
    return board.at[ball[0], ball[1], 0].set(True).at[SIDE - 1, paddle, 1].set(True)


def _drop(key):
    state = jnp.array([0, jax.random.randint(key, (), 0, SIDE)]), SIDE // 2
    return state, _board(*state)


def _fall(state, action, key):
    """The ball falls for four steps. To catch it earns 1, and to miss it -1."""
    ball, paddle = state[0].at[0].add(1), jnp.clip(state[1] + action - 1, 0, SIDE - 1)
    has_landed = ball[0] == SIDE - 1
    reward = has_landed * jnp.where(ball[1] == paddle, 1.0, -1.0)
    return (ball, paddle), _board(ball, paddle), reward, has_landed, False


@pytest.mark.slow
def test_it_learns_on_a_grid_with_the_same_bits_fused_or_not(tmp_path, capsys):
    board = spaces.Box(0, 1, (SIDE, SIDE, 2), bool)
    catch = environments.from_jax(_drop, _fall, board, spaces.Discrete(3))
    arguments = pqn.PQNBuilder(pqn.PQNConfig(group_size=16, hidden_size=32, passes=2)), catch
    summary = acmelite.run(*arguments, num_steps=60_000, run_dir=tmp_path / "fused")
    assert FUSED in capsys.readouterr().out
    assert summary.mean_return > 0.85  # Random actions earn -0.6.
    with not_fused():
        acmelite.run(*arguments, num_steps=60_000, run_dir=tmp_path / "apart")
    assert result(tmp_path / "fused") == result(tmp_path / "apart")
