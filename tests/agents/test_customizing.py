"""`network=`, `optimizer=` and `extra_loss=`, for every agent."""

import dataclasses
import pickle
import re

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import acmelite
from acmelite import agents, networks, turns
from acmelite.agents import base, dqn, impala, iql, ppo, r2d2, sac, wrappers
from acmelite.errors import ConfigError
from acmelite.experience import Trajectory
from tests import exhaustive
from tests.agents.shapes import ENVIRONMENTS, blank_batch, spec_of

# The networks below return extras, and need no true memory, whatever a test does with them.
pytestmark = pytest.mark.filterwarnings("ignore:The (network|critic) (returns|has)")


def joined(observation, last_action, last_reward):
    last_action = last_action.reshape(*last_reward.shape, -1).astype(jnp.float32)
    return jnp.concatenate([observation, last_action, last_reward[..., None]], axis=-1)


class Memory(hk.Module):
    """A running sum over time, as the simplest recurrent core."""

    def __init__(self, size, heads):
        super().__init__()
        self._size, self._heads = size, heads

    def initial_state(self, batch_size):
        return jnp.zeros((batch_size, self._size))

    def __call__(self, observation, first, state, last_action, last_reward):
        def step(total, inputs):
            x, starts = inputs
            total = 0.5 * jnp.where(starts[:, None], 0, total) + x
            return total, total

        x = hk.Linear(self._size)(joined(observation, last_action, last_reward))
        state, features = jax.lax.scan(step, state, (x.swapaxes(0, 1), first.T))
        features = features.swapaxes(0, 1)
        extras = {"own_cards": hk.Linear(6)(features).reshape(*first.shape, 2, turns.CARD_CLASSES)}
        return *self._heads(features), state, extras


def actor_critic(spec):
    return Memory(4, lambda x: (hk.Linear(spec.action.num_values)(x), hk.Linear(1)(x)[..., 0]))


def recurrent_q(spec):
    return Memory(4, lambda x: (hk.Linear(spec.action.num_values)(x),))


def feedforward_q(spec):
    def q(observation, last_action, last_reward):
        x = joined(observation, last_action, last_reward)
        return hk.Linear(spec.action.num_values)(x), {"inputs": x}

    return q


def actor_and_critic(actor_outputs, critic_shape):
    def network(spec):
        def actor(observation, last_action, last_reward):
            return hk.Linear(actor_outputs)(joined(observation, last_action, last_reward))

        def critic(observation, action):
            x = jnp.concatenate([observation, action], axis=-1)
            values = hk.Linear(int(np.prod(critic_shape)))(x)
            return values.reshape(len(x), *critic_shape), {"inputs": x}

        return actor, critic

    return network


NETWORKS = {
    **dict.fromkeys(("impala", "ppo"), actor_critic),
    **dict.fromkeys(("r2d2", *agents.TEAM_NAMES), recurrent_q),
    **dict.fromkeys(("dqn", "pqn"), feedforward_q),
    **dict.fromkeys(("sac", "mpo"), actor_and_critic(2, ())),
    "td3": actor_and_critic(1, ()),
    "d4pg": actor_and_critic(1, (51,)),
}


def weight_decay(params, outputs, batch):
    size = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params))
    return 0.01 * size, {"size": size, "output": jax.tree.leaves(outputs)[0].mean()}


def traced_step(builder, spec):
    builder = builder.configure(spec)
    learner = builder.make_learner(spec)
    state = jax.eval_shape(learner.init, jax.random.key(0))
    return jax.eval_shape(learner.step.__call__, state, blank_batch(builder, spec))


@pytest.mark.parametrize("name", agents.NAMES)
def test_a_configured_builder_has_no_setting_left_at_none(name):
    module = agents.named(name)
    places = [ENVIRONMENTS[name]]
    places += {"CartPole-v1": ["Pong"], "small_hanabi": ["tiny_hanabi"]}.get(places[0], [])
    for place in places[: 1 if name == "sad_aux" else None]:
        config = module.BUILDER().configure(spec_of(place)).config
        assert not [setting for setting, value in vars(config).items() if value is None]


@pytest.mark.slow
@pytest.mark.parametrize("name", exhaustive.all_but(["ppo", "r2d2", "sac", "sad"], agents.NAMES))
def test_every_agent_takes_a_network_an_optimiser_and_a_further_loss(name):
    spec = spec_of(ENVIRONMENTS[name])
    builder = agents.named(name).BUILDER(
        network=NETWORKS[name], optimizer=optax.lion(1e-4), extra_loss=weight_decay
    )
    state, _, metrics = traced_step(builder, spec)
    assert metrics.keys() >= {"extra_loss", "size", "output"}
    assert "ScaleByLionState" in str(jax.tree.structure(state.optimizer))
    assert sum(leaf.size for leaf in jax.tree.leaves(state.params)) < 2000
    recorded = builder.configure(spec).hyperparameters()
    assert recorded["extra_loss"] == "weight_decay" and recorded["learning_rate"] == 0
    assert recorded["network"] == NETWORKS[name].__name__


def test_the_built_in_networks_of_sac_reach_a_further_loss():
    def loss(params, outputs, batch):
        assert outputs.actor.outputs.shape == (2, 2) and outputs.critic.outputs.shape == (2, 2)
        return outputs.critic.outputs.mean()

    _, _, metrics = traced_step(sac.SACBuilder(extra_loss=loss), spec_of("Pendulum-v1"))
    assert "extra_loss" in metrics


@pytest.mark.parametrize(
    ("arguments", "change"),
    [
        ({"optimizer": optax.sgd(0.25)}, -0.25),
        ({"optimizer": optax.sgd, "config": dqn.DQNConfig(learning_rate=0.5)}, -0.5),
        ({"optimizer": optax.sgd(0.25), "extra_loss": lambda x, *_: 3 * x}, -1.0),
        ({"optimizer": optax.sgd(1), "config": dqn.DQNConfig(max_gradient_norm=0.125)}, -0.125),
    ],
)
def test_the_users_optimiser_descends_on_the_sum_of_the_losses(arguments, change):
    spec = spec_of("CartPole-v1")
    builder = dqn.DQNBuilder(**arguments).configure(spec)

    def objective(params, target, batch):
        return builder.with_extra_loss(base.Loss.of(params, {}), params, (), batch)

    learner = builder.descend(lambda _: (jnp.zeros(()), ()), objective)
    state, _, _ = jax.jit(learner.step.__call__)(learner.init(None), blank_batch(builder, spec))
    assert_allclose(state.params, change)


def returning(make_outputs):
    return lambda spec: lambda observation, first, state: make_outputs(observation[..., 0], state)


def pair(x):
    return jnp.stack([x, x], axis=-1)


@pytest.mark.parametrize(
    ("builder", "message"),
    [
        (
            impala.IMPALABuilder(network=returning(lambda x, s: (pair(x), x[..., None], s))),
            r"logits \[B, T, 2\], values \[B, T\].* its values was \[7, 3, 1\]",
        ),
        (
            ppo.PPOBuilder(network=returning(lambda x, s: (pair(x.T), x, s))),
            r"with B = 7 and T = 3 its logits was \[3, 7, 2\]",
        ),
        (ppo.PPOBuilder(network=returning(lambda x, s: (pair(x), x))), "returned 2 values"),
        (r2d2.R2D2Builder(network=returning(lambda x, s: (pair(x), x))), "initial_state"),
        (iql.IQLBuilder(network=returning(lambda x, s: (pair(x), s))), r"q \[B, T, \d\d\]"),
        (dqn.DQNBuilder(network=lambda spec: hk.Linear(3)), r"q \[B, 2\].* was \[7, 3\]"),
        (ppo.PPOBuilder(network=lambda spec: hk.Linear(2)), r"\(observation, first, state"),
        (dqn.DQNBuilder(network=actor_critic), r"is called with \(observation\)"),
        (dqn.DQNBuilder(network=lambda spec: hk.transform(abs)), "without hk.transform"),
        (dqn.DQNBuilder(network="resnet"), "network must be a function"),
        (sac.SACBuilder(network=lambda spec: hk.Linear(2)), "returns two modules"),
        (sac.SACBuilder(network=actor_and_critic(1, ())), r"actor must return outputs \[B, 2\]"),
        (sac.SACBuilder(network=actor_and_critic(2, (1,))), r"critic must return outputs \[B\]"),
        (dqn.DQNBuilder(ppo.PPOConfig()), "needs a DQNConfig, not a PPOConfig"),
        (
            dqn.DQNBuilder(network=lambda observation: hk.Linear(2)(observation)),
            r"(?s)test_customizing.py.*no attribute 'shape'.*gets the EnvironmentSpec",
        ),
        (ppo.PPOBuilder(optimizer="lion"), "not an optax optimiser"),
        (
            ppo.PPOBuilder(ppo.PPOConfig(learning_rate=0.1), optimizer=optax.lion(1e-4)),
            "learning_rate=0.1 has no effect.* optimizer=optax.lion in place of",
        ),
        (
            ppo.PPOBuilder(ppo.PPOConfig(optimizer="rmsprop"), optimizer=optax.lion),
            "optimizer='rmsprop' has no effect",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_built(builder, message):
    with pytest.raises(ConfigError, match=message):
        builder.configure(spec_of(ENVIRONMENTS[builder.name]))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda params, outputs, batch: outputs.q, r"its loss has the shape \[2, 2\]"),
        (lambda params, outputs, batch: (0.0, {"all": outputs.q}), "all has the shape"),
        (lambda params, outputs, batch: (0.0, {"q": 1.0}), "dqn logs already"),
        (lambda params, outputs, batch: None, "must return a scalar"),
    ],
)
def test_a_further_loss_of_the_wrong_form_is_refused(loss, message):
    with pytest.raises(ConfigError, match=message):
        traced_step(dqn.DQNBuilder(extra_loss=loss), spec_of("CartPole-v1"))


def test_a_teams_network_stays_both_an_argument_and_a_method():
    spec = spec_of("small_hanabi")
    builder = iql.IQLBuilder(network=recurrent_q).configure(spec)
    for copy in (builder.for_evaluation(), pickle.loads(pickle.dumps(builder))):
        assert copy.own_network is recurrent_q and callable(copy.network(spec).apply)

    @dataclasses.dataclass(frozen=True)
    class Overriding(iql.IQLBuilder):
        def network(self, spec):
            return "the subclass's"

    assert Overriding().configure(spec).network(spec) == "the subclass's"


def test_a_subclass_that_calls_its_own_methods_of_those_names_keeps_them():
    @dataclasses.dataclass(frozen=True)
    class Own(dqn.DQNBuilder):
        def __post_init__(self):
            pass

        def network(self, spec):
            return self.config.n_step

        def optimizer(self):
            return "its own"

        def make_learner(self, spec):
            return self.network(spec), self.optimizer()

    builder = Own().with_settings(n_step=7).configure(spec_of("CartPole-v1"))
    assert builder.make_learner(None) == (7, "its own")
    assert builder.hyperparameters()["network"] is None
    assert Own() == Own() != Own(extra_loss=weight_decay)
    assert iql.IQLBuilder() == iql.IQLBuilder() != iql.IQLBuilder(network=recurrent_q)


@pytest.mark.parametrize(
    "members",
    [
        {"extra_loss": weight_decay},
        {"optimizer": optax.lion(1e-4)},
        {"network": staticmethod(feedforward_q)},
        {"_network": feedforward_q},
    ],
)
def test_a_member_of_a_subclass_that_nothing_would_read_is_refused(members):
    with pytest.raises(ConfigError, match=r"never reads. Pass it as an argument: Own\(\w+=\.\.\."):
        type("Own", (dqn.DQNBuilder,), members)().configure(spec_of("CartPole-v1"))


def remembering(next_state):
    def network(observation, first, state):
        return hk.Linear(2)(observation), next_state(observation, first, state)

    network.initial_state = lambda size: jnp.zeros((size, 4))
    return lambda spec: network


def with_reset(observation, first, state):
    return jnp.where(first[:, -1:], 0, state) + observation[:, -1]


@pytest.mark.parametrize(
    ("builder", "doubts"),
    [
        (r2d2.R2D2Builder(network=remembering(with_reset)), []),
        (r2d2.R2D2Builder(network=remembering(lambda x, _, s: s + x[:, 0])), ["ignores `first`"]),
        (
            r2d2.R2D2Builder(network=remembering(lambda x, _, s: s)),
            ["ignores", "state that it got"],
        ),
        (dqn.DQNBuilder(network=feedforward_q), ["no extra_loss reads the rest"]),
        (dqn.DQNBuilder(network=feedforward_q, extra_loss=weight_decay), []),
        (
            r2d2.R2D2Builder(
                r2d2.R2D2Config(lstm_size=8), network=remembering(with_reset), encoder=print
            ),
            ["no effect beside a network of your own: encoder, lstm_size"],
        ),
    ],
)
def test_a_network_that_is_probably_not_what_was_meant_is_warned_of(builder, doubts, recwarn):
    builder.configure(spec_of("CartPole-v1"))
    found = [str(warning.message) for warning in recwarn if warning.category is UserWarning]
    assert len(found) == len(doubts) and all(map(str.__contains__, found, doubts))


def test_a_new_default_that_a_dataclass_would_not_see_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Unannotated(dqn.DQNConfig):
        n_step = 1

    class Undecorated(dqn.DQNBuilder):
        config: dqn.DQNConfig = dqn.DQNConfig(n_step=1)

    with pytest.raises(ConfigError, match="sets n_step without an annotation"):
        Unannotated()
    with pytest.raises(ConfigError, match="sets config, which has no effect until it is a"):
        Undecorated().configure(spec_of("CartPole-v1"))
    with pytest.raises(ConfigError, match="Give your own to the builder"):
        dqn.DQNConfig(optimizer=optax.lion(1e-4))


def test_an_optimiser_whose_state_holds_its_rate_follows_a_change():
    def rule(rate):
        return dqn.DQNBuilder(optimizer=optax.inject_hyperparams(optax.sgd)).make_update_rule(rate)

    one = jnp.ones(())
    change, state = rule(0.25).update(one, rule(1.0).init(one), one)
    assert change == -0.25 and state.count == 1


def test_the_gradient_of_a_users_network_stops_at_the_burn_in_except_at_an_episodes_start():
    spec = spec_of("CartPole-v1")
    builder = r2d2.R2D2Builder(network=recurrent_q).with_settings(burn_in=2).configure(spec)
    network, data = builder.make_network(spec), blank_batch(builder, spec).data
    data.first[1, 0] = True

    def late_values(observation):
        seen = data._replace(observation=data.observation._replace(observation=observation))
        outputs = r2d2._apply_with_burn_in(network, 2, network.init(jax.random.key(0)), seen)
        return outputs.q[:, 2:].sum()

    reached = np.asarray(jax.jit(jax.grad(late_values))(data.observation.observation)).any(axis=2)
    assert reached[:, :4].tolist() == [[False, False, True, True], [True] * 4]


def disagreement(params, outputs, batch):
    """How far the learner's outputs are from those that the actor recorded."""
    data = batch.data
    if hasattr(outputs, "logits"):
        ours = networks.pick(jax.nn.log_softmax(outputs.logits[:, :-1]), data.action)
        difference = ours - data.extras["log_prob"]
    elif not isinstance(data, Trajectory):
        difference = networks.pick(outputs.q, data.action) - data.extras["taken"]
    elif outputs.q.ndim == 3:
        difference = networks.pick(outputs.q[:, :-1], data.action) - data.extras["taken"]
    else:
        moves = data.observation[turns.MOVER][:, :-1, None] == jnp.arange(2)
        action = jnp.where(moves, data.action[..., None], outputs.q.shape[-1] - 1)
        difference = networks.pick(outputs.q[:, :-1], action).mean(axis=2) - data.extras["taken"]
    return 0.0, {"disagreement": jnp.abs(difference * getattr(data, "mask", 1)).max()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", exhaustive.all_but(["impala", "dqn"], ["impala", "dqn", "r2d2", "iql"])
)
def test_the_learner_sees_the_last_action_and_reward_that_the_actor_saw(name, run_dir):
    module = agents.named(name)
    settings = {"num_groups": 1, "group_size": 2, "batch_size": 4, "learning_rate": 0}
    config = module.CONFIG.from_mapping(settings | {"min_replay_size": 8})
    builder = module.BUILDER(config, network=NETWORKS[name], extra_loss=disagreement)
    if name == "dqn":  # It changes no observation here, but has to find them in the batch.
        builder = wrappers.RandomNetworkDistillation(builder)
    options = {"run_dir": run_dir, "tensorboard": False, "log_seconds": 0.001}
    if name == "r2d2":  # The last action is in the checkpoint too.
        acmelite.run(builder, ENVIRONMENTS[name], num_steps=300, **options)
    acmelite.run(builder, ENVIRONMENTS[name], num_steps=600, **options)
    found = re.findall(r"disagreement=([^ ,]+)", (run_dir / "progress.csv").read_text())
    assert len(found) > 3 and max(map(float, found)) < 1e-4


@pytest.mark.flax
def test_flax_modules_of_either_kind_work_or_say_how():
    from flax import linen, nnx

    spec = spec_of("CartPole-v1")

    class Core(linen.Module):
        def initial_state(self, batch_size):
            return jnp.zeros((batch_size, 3))

        @linen.compact
        def __call__(self, observation, first, state, last_reward):
            x = observation + last_reward[..., None]
            return linen.Dense(2)(x), linen.Dense(1)(x)[..., 0], state

    class Normalised(linen.Module):
        @linen.compact
        def __call__(self, observation):
            return linen.Dense(2)(linen.BatchNorm(False)(observation))

    state, _, _ = traced_step(impala.IMPALABuilder(network=Core()), spec)
    assert state.params.keys() == {"Dense_0", "Dense_1"}
    state, _, _ = traced_step(dqn.DQNBuilder(network=nnx.bridge.to_linen(nnx.Linear, 4, 2)), spec)
    assert state.params["kernel"].shape == (4, 2)
    with pytest.raises(ConfigError, match="to_linen"):
        dqn.DQNBuilder(network=lambda _: nnx.Linear(4, 2, rngs=nnx.Rngs(0))).configure(spec)
    with pytest.raises(ConfigError, match=r"batch_stats.*Use LayerNorm"):
        dqn.DQNBuilder(network=Normalised()).configure(spec)


CHECK_ALONE = """
import jax, jax.numpy as jnp
from acmelite import environments
from acmelite.agents import dqn
from acmelite.runner.planning import limits
from acmelite.runner.settings import RunSettings

def network(spec):
    weights = jax.random.normal(jax.random.key(0), (4, 2)) + jnp.asarray([1.0, 2.0])
    print("It was called.")
    return lambda observation: observation @ weights

spec = environments.make("CartPole-v1").read_spec()
limits.check_run(dqn.DQNBuilder(network=network), spec, RunSettings())
"""


@pytest.mark.slow
def test_a_network_is_checked_without_opening_a_device(command):
    """The launching process checks it, and must leave the GPU to the learner."""
    without_backend = {"JAX_PLATFORMS": "absent"}
    assert "It was called." in command("-c", CHECK_ALONE, env=without_backend).finish()
