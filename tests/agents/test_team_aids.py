"""What gets a team past its first plateau in Hanabi: input gains, weight decay and leniency."""

import dataclasses
from typing import ClassVar

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import acmelite
from acmelite import environments, networks
from acmelite.agents import sad, sad_aux
from acmelite.agents.base import Loss
from acmelite.agents.common import leniency
from acmelite.errors import ConfigError
from acmelite.experience import Batch, Trajectory
from acmelite.networks.selection import InputSelection
from tests.agents.test_teams import builder_of

SELECTION = hk.without_apply_rng(hk.transform(lambda x: InputSelection()(x)))
AIDS = "select_inputs", "lenient_steps", "team_mate_weight"


def test_the_means_are_learned_from_the_centring_loss_alone_and_the_gains_from_the_rest():
    x = (np.random.default_rng(0).random((500, 3)) < [0.05, 0.5, 0.95]).astype(np.float32)
    params, optimizer = SELECTION.init(None, x), optax.adam(1e-3)

    def gradient_of(part, params):
        return jax.grad(lambda params: jnp.mean(SELECTION.apply(params, x)[part]))(params)

    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(gradient_of(1, params), state)
        return optax.apply_updates(params, updates), state

    of_features = gradient_of(0, params)["input_selection"]
    assert of_features["log_gain"].all() and not of_features["mean"].any()
    state = optimizer.init(params)
    for _ in range(300):
        params, state = step(params, state)
    assert_allclose(SELECTION.apply(params, x).features, x - x.mean(axis=0), atol=0.01)


def test_a_penalty_counts_only_after_the_lenient_steps():
    def objective(params, target, batch):
        return Loss.of(params**2, {"reward": batch.data.reward.sum()})

    inner = builder_of("iql", "hanabi").descend(lambda key: (jnp.float32(1), ()), objective)
    learner = leniency.without_early_penalties(inner, learner_steps=2)
    data = Trajectory(*[None] * len(Trajectory._fields))._replace(reward=np.array([[1.0, 2, -3]]))
    state, seen = learner.init(None), []
    for _ in range(4):
        state, _, metrics = learner.step(state, Batch(data, None, None, None))
        seen.append(metrics["reward"])
    assert seen == [3, 3, 0, 0]


@dataclasses.dataclass(frozen=True)
class OwnHeads(sad_aux.SADAuxBuilder):
    def heads(self, spec, features, legal):
        raise NotImplementedError


class OwnLearner(sad_aux.SADAuxBuilder):
    def make_learner(self, spec):
        raise NotImplementedError


class NeverLenient(sad_aux.SADAuxBuilder):
    vector_defaults: ClassVar = {**sad_aux.SADAuxBuilder.vector_defaults, "lenient_steps": 0}


class EarlierTable(sad_aux.SADAuxBuilder):
    vector_defaults: ClassVar = {
        name: value
        for name, value in sad_aux.SADAuxBuilder.vector_defaults.items()
        if name not in (*AIDS, "adamw_decay")
    }


@pytest.mark.parametrize(
    ("builder", "game", "expected"),
    [
        (sad_aux.SADAuxBuilder(), "hanabi", (True, 20_000, 1)),
        (sad_aux.SADAuxBuilder(), "hanabi_4", (True, 20_000, 1)),
        (sad_aux.SADAuxBuilder(), "small_hanabi", (True, 0, 1)),
        (sad_aux.SADAuxBuilder(), "tiny_hanabi", (False, 0, 0)),
        (sad_aux.SADAuxBuilder(sad_aux.PRESETS["paper"]), "hanabi", (False, 0, 0)),
        (sad_aux.SADAuxBuilder(encoder=lambda spec: networks.MLP()), "hanabi", (False, 20_000, 1)),
        (OwnHeads(), "hanabi", (True, 20_000, 0)),
        (OwnLearner(), "hanabi", (False, 0, 1)),
        (NeverLenient(), "hanabi", (True, 0, 1)),
        (EarlierTable(), "hanabi", (False, 20_000, 0)),
    ],
)
def test_the_defaults_suit_the_game_and_leave_the_users_code_alone(builder, game, expected):
    builder = builder.configure(environments.make(game).read_spec())
    assert tuple(getattr(builder.config, name) for name in AIDS) == expected
    is_announced = "count as 0 for the first 20,000" in " ".join(builder.describe_schedules())
    assert is_announced == bool(builder.config.lenient_steps)


class OwnEvaluation(sad_aux.SADAuxBuilder):
    def for_evaluation(self):
        return self.with_settings(epsilon=0)


@pytest.mark.parametrize(
    ("builder", "game", "expected"),
    [
        (sad_aux.SADAuxBuilder(), "hanabi", (0.05, 1)),
        (sad_aux.SADAuxBuilder(), "hanabi_4", (0.05, 1)),
        (sad_aux.SADAuxBuilder(), "small_hanabi", (0, 0.25)),
        (sad_aux.SADAuxBuilder(), "tiny_hanabi", (0, 0.25)),
        (sad_aux.SADAuxBuilder(sad_aux.PRESETS["paper"]), "hanabi", (0, 0.25)),
        (sad_aux.SADAuxBuilder().with_settings(auxiliary_weight=0.25), "hanabi", (0.05, 0.25)),
        (sad_aux.SADAuxBuilder().with_settings(epsilon=0), "hanabi", (0, 1)),
        (OwnEvaluation(), "hanabi", (0, 1)),
        (OwnEvaluation().with_settings(exploration_temperature=0.1), "hanabi", (0.1, 1)),
    ],
)
def test_the_default_temperature_and_card_loss_yield_to_the_users_choices(builder, game, expected):
    config = builder.configure(environments.make(game).read_spec()).config
    assert (config.exploration_temperature, config.auxiliary_weight) == expected


def test_a_temperature_that_would_overflow_is_refused():
    with pytest.raises(ConfigError, match="Use 0 for greedy moves"):
        builder_of("sad", "hanabi", exploration_temperature=1e-38)


def test_the_end_of_the_leniency_is_announced_in_games():
    assert "about 160,000 games" in builder_of("sad_aux", "hanabi").describe_schedules()[-1]


@pytest.mark.parametrize("preset", ["workstation", "cluster"])
def test_the_leniency_ends_before_the_learning_rate_drops(preset):
    builder = sad_aux.SADAuxBuilder(sad_aux.PRESETS[preset])
    config = builder.configure(environments.make("hanabi").read_spec()).config
    assert 0 < config.lenient_steps < config.settle_steps


def test_a_users_loss_may_be_a_plain_tuple(run_dir):
    class PlainLoss(sad.SADBuilder):
        def loss(self, outputs, target_q, batch):
            total, (priorities, metrics) = super().loss(outputs, target_q, batch)
            return total, (priorities, metrics)

    builder = PlainLoss().with_settings(min_replay_size=16, group_size=4, hidden_size=16)
    summary = acmelite.run(builder, "small_hanabi", num_steps=600, run_dir=run_dir)
    assert summary.learner_steps > 0


def test_the_default_replay_holds_what_the_user_wants_before_learning():
    assert builder_of("sad", "hanabi", min_replay_size=5000).config.replay_size == 5000


def test_without_a_gradient_a_weight_decays_by_the_rate_times_the_decay():
    rule = builder_of("sad", "hanabi", adamw_decay=0.5).make_update_rule(0.01)
    weight = jnp.float32(4)
    assert rule.update(jnp.float32(0), rule.init(weight), weight)[0] == pytest.approx(-0.02)


@pytest.mark.parametrize("name", ["sad", "sad_aux"])
def test_another_optimiser_has_no_decay_and_refuses_one(name):
    assert builder_of(name, "hanabi", optimizer="rmsprop").config.adamw_decay == 0
    with pytest.raises(ConfigError, match="Set adamw_decay=0"):
        builder_of(name, "hanabi", optimizer="rmsprop", adamw_decay=0.1)
