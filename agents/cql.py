"""Conservative Q-learning (Kumar et al., 2020): DQN or SAC that distrusts what the data lack."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp

from acmelite import masks
from acmelite.agents import base, dqn, presets, sac
from acmelite.agents.common import actions, continuous, offline, own_methods
from acmelite.agents.common.customizable import CustomizableBuilder
from acmelite.builder import Learner, Metrics, Policy, PolicyOutput
from acmelite.config import Usual, UsualFloat, setting
from acmelite.experience import Array, Batch, PolicyInput, Transition
from acmelite.networks import QOutputs, only_legal, pick, pure
from acmelite.networks.q_values import DuelingQ
from acmelite.schedules import Scheduled
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["PRESETS", "CQLBuilder", "CQLConfig"]

_CONTINUOUS_SETTINGS = ("layer_norm", "num_samples", "temperature", "cloning_weight")


@dataclasses.dataclass(frozen=True)
class CQLConfig(offline.OfflineConfig, sac.SACConfig):
    """The hyperparameters, which `acmelite train cql --help` lists with the inherited ones.

    With a discrete action, `layer_norm`, `num_samples`, `temperature` and `cloning_weight` have
    no effect.
    """

    batch_size: int = Usual(64)
    n_step: int = Usual(1)
    target_rate: Scheduled = 0.01
    _: dataclasses.KW_ONLY
    conservative_weight: Scheduled = setting(
        UsualFloat(1.0),
        "Weight of the gap between all actions' values and the dataset's.",
        minimum=0,
        maximum=10**6,
    )
    num_samples: int = setting(
        Usual(2), "Continuous actions from the policy, and as many uniform ones.", minimum=1
    )
    temperature: Scheduled = setting(
        UsualFloat(0.1), "Weight of a continuous policy's entropy.", minimum=0, maximum=10**6
    )
    cloning_weight: Scheduled = setting(
        UsualFloat(1.5),
        "Weight of a continuous policy's relative distance from the dataset's actions.",
        minimum=0,
        maximum=10**6,
    )

    # Actions at their bounds would drive a learned temperature up, and blur all the others.
    target_entropy: ClassVar[float] = 0.0  # type: ignore[misc]
    initial_temperature: ClassVar[float] = 1.0  # type: ignore[misc]


PRESETS = presets.configs("cql", CQLConfig)


def discrete_loss(
    config: CQLConfig, q_tm1: Array, q_t: Array, target_q_t: Array, data: Transition
) -> base.Loss:
    """Double Q-learning and the gap, from [B, A] values in which illegal actions are far below."""
    import chex
    import rlax

    chex.assert_shape([q_tm1, q_t, target_q_t], (len(data.reward), None))
    taken = pick(q_tm1, data.action)
    errors = jax.lax.stop_gradient(dqn.double_q_returns(q_t, target_q_t, data)) - taken
    critic_loss = jnp.mean(rlax.huber_loss(errors))
    gap: Array = jnp.mean(jax.nn.logsumexp(q_tm1, axis=1) - taken)
    metrics = {"critic_loss": critic_loss, "gap": gap, "q": taken.mean()}
    return base.Loss.of(critic_loss + config.conservative_weight * gap, metrics)


def continuous_loss(
    config: CQLConfig,
    actor: continuous.Actor,
    critic: continuous.Critic,
    params: Tree,
    target: Tree,
    batch: Batch,
) -> base.Loss:
    """Two losses, each of which reaches only its own parameters. Actions are in [-1, 1].

    The gap is over the dataset's action, some of the policy's and some uniform ones. With the
    dataset's among them, it cannot fall below zero.
    """
    import chex

    data = batch.data
    fixed = jax.lax.stop_gradient(params)
    noise = continuous.normal(batch.key, 2 + 2 * config.num_samples, data.action.shape[1])
    target_noise, actor_noise, gap_noise = noise[:, 0], noise[:, 1], noise[:, 2:]
    own_noise, uniform_noise = jnp.split(gap_noise.swapaxes(0, 1), 2)  # Each is [N, B, D].

    def values(action: Array) -> Array:
        return critic(params["critic"], data.observation, action)[..., 0]

    outputs = actor(params["actor"], data.observation)
    own, _ = sac.sample(jax.lax.stop_gradient(outputs), own_noise)
    uniform = 2 * jax.scipy.stats.norm.cdf(uniform_noise) - 1  # A normal's CDF is uniform.
    compared = jax.vmap(values)(jnp.concatenate([data.action[None], own, uniform]))
    chex.assert_shape(compared, (None, 2, len(data.reward)))
    q_tm1 = compared[0]
    gaps: Array = jnp.mean(jax.nn.logsumexp(compared, axis=0) - q_tm1, axis=1)

    a_t, _ = sac.sample(actor(fixed["actor"], data.next_observation), target_noise)
    q_t = critic(target["critic"], data.next_observation, a_t)[..., 0].min(axis=0)
    errors = data.reward + data.discount * q_t - q_tm1
    critic_loss = jnp.mean(0.5 * (errors**2).sum(axis=0))

    a_tm1, log_pi_tm1 = sac.sample(outputs, actor_noise)
    q_pi_tm1 = critic(fixed["critic"], data.observation, a_tm1)[..., 0].min(axis=0)
    mean, _ = sac.moments(outputs)
    cloning_error = jnp.mean((jnp.tanh(mean) - data.action) ** 2)
    actor_loss = jnp.mean(config.temperature * log_pi_tm1 - q_pi_tm1)
    actor_loss += config.cloning_weight * offline.relative_cloning_error(cloning_error, target)

    metrics = {"critic_loss": critic_loss, "gap": gaps.mean(), "q": q_tm1.mean()}
    metrics |= {"cloning_error": cloning_error, "entropy": -log_pi_tm1.mean()}
    total = critic_loss + config.conservative_weight * gaps.sum() + actor_loss
    return base.Loss.of(total, metrics)


def _is_discrete(spec: EnvironmentSpec) -> bool:
    return actions.DISCRETE.fit(spec.action)


@dataclasses.dataclass(frozen=True)
class CQLBuilder(offline.OfflineBuilder, sac.SACBuilder):
    """CQL, with DQN's network for a discrete action, and SAC's for a continuous one."""

    config: CQLConfig = dataclasses.field(default_factory=CQLConfig)
    name = "cql"
    actions = actions.DISCRETE_OR_CONTINUOUS
    image_defaults: ClassVar = {"learning_rate": 1e-4, "batch_size": 32}
    vector_defaults: ClassVar[base.Defaults] = {"learning_rate": 1e-3, "layer_norm": "critic"}
    continuous_defaults: ClassVar = {}

    @property
    def obeys_action_masks(self) -> bool:
        return own_methods.keeps_action_masks(type(self))

    def default_settings(self, spec: EnvironmentSpec) -> base.Defaults:
        defaults = dict(super().default_settings(spec))
        if _is_discrete(spec):
            defaults["hidden_size"] = dqn.DQNConfig.hidden_size
        return defaults

    def configure(self, spec: EnvironmentSpec) -> "Self":
        builder = super().configure(spec)
        if _is_discrete(spec) and (unused := builder._set_among(_CONTINUOUS_SETTINGS, spec)):
            warnings.warn(
                f"These have no effect with a discrete action: {', '.join(unused)}.", stacklevel=1
            )
        return builder

    def describe_evaluation(self) -> str:
        return "greedy"

    def make_network(self, spec: EnvironmentSpec) -> pure.Network[QOutputs]:
        """For a discrete action. Its dueling streams are the last hidden layer."""
        config = self.config
        num_actions = spec.action.num_values
        torso = functools.partial(self.make_encoder, spec, jax.nn.relu, config.hidden_layers - 1)
        built_in = functools.partial(DuelingQ, torso, num_actions, config.hidden_size)
        interface = pure.Interface(self.network_spec(spec), QOutputs, {"q": (num_actions,)})
        return self.network_from(built_in, interface)

    def _own_networks(self, spec: EnvironmentSpec) -> Sequence[pure.Network[Any]]:
        if _is_discrete(spec):
            return CustomizableBuilder._own_networks(self, spec)
        return super()._own_networks(spec)

    def make_policy(self, spec: EnvironmentSpec) -> Policy:
        if not _is_discrete(spec):
            return super().make_policy(spec)
        network = self.make_network(spec.without_action_mask())

        def act(params: Tree, carry: Tree, inputs: PolicyInput, keys: Array) -> PolicyOutput:
            q = network.apply(params, inputs.observation).q
            return only_legal(q, masks.of(inputs.observation)).argmax(axis=1), (), carry

        return self.policy_for_network(spec, Policy(act))

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        if _is_discrete(spec):
            return self._discrete_learner(spec)
        actor, critic = self.actor_and_critic(spec)

        def init(key: Array) -> tuple[Tree, Tree]:
            params = self.initial_params(spec, actor, critic, key)
            return params, {"critic": params["critic"], "cloning_error": jnp.float32(1)}

        def objective(params: Tree, target: Tree, batch: Batch) -> base.Loss:
            config = self.config.at(batch)
            return continuous_loss(config, actor.apply, critic.apply, params, target, batch)

        def follow(state: base.State, metrics: Metrics) -> Tree:
            target = self._follow(
                state._replace(target={"critic": state.target["critic"]}), metrics
            )
            return {**target, "cloning_error": offline.followed_cloning_error(state, metrics)}

        return self.actor_critic_learner(spec, init, objective, follow)

    def _discrete_learner(self, spec: EnvironmentSpec) -> Learner:
        network = self.make_network(spec.without_action_mask())

        def init(key: Array) -> tuple[Tree, Tree]:
            params = network.init(key)
            return params, params

        def objective(params: Tree, target: Tree, batch: Batch) -> base.Loss:
            data = batch.data
            outputs = network.apply(params, data.observation)
            q_tm1 = only_legal(outputs.q, masks.of(data.observation))
            q_t = network.apply(params, data.next_observation).q
            q_t = only_legal(q_t, masks.of(data.next_observation))
            target_q_t = network.apply(target, data.next_observation).q
            agent_loss = discrete_loss(self.config.at(batch), q_tm1, q_t, target_q_t, data)
            return self.with_extra_loss(agent_loss, params, outputs, batch)

        return self.descend(init, objective, self._follow)


CONFIG, BUILDER, ENV_NAME = CQLConfig, CQLBuilder, None
