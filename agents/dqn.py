"""DQN in the style of Ape-X (Horgan et al., 2018): double, dueling, n-step and prioritised."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp

from acmelite import masks
from acmelite.agents import base, presets, qr_dqn
from acmelite.agents.common import q_learning, tables
from acmelite.builder import Feed, Learner, Policy, PolicyOutput
from acmelite.config import AUTO, Usual, setting
from acmelite.errors import ConfigError
from acmelite.experience import Array, Batch, Outline, PolicyInput, Transition
from acmelite.networks import QOutputs, only_legal, pick, pure, torsos
from acmelite.networks.q_values import DuelingQ, LinearQ
from acmelite.schedules import Scheduled
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["PRESETS", "DQNBuilder", "DQNConfig"]

QFunction = Callable[[Tree], Array]
"""From [B, ...] observations to [B, A] action values, of which illegal ones are far below all."""


@dataclasses.dataclass(frozen=True)
class DQNConfig(q_learning.QConfig):
    """The hyperparameters, which `acmelite train dqn --help` lists with the inherited ones."""

    unroll_length: int = Usual(20)
    batch_size: int = Usual(64)
    n_step: int = Usual(3)
    priority_exponent: float = 0.6
    importance_exponent: Scheduled = 0.4
    _: dataclasses.KW_ONLY
    priority_period: int = AUTO
    huber_loss: bool = True
    double_q: bool = setting(True, "The parameters choose the next action, not the target.")
    dueling: bool = setting(True, "Learn a state's value and its advantages in two streams.")
    nature_dense_layer: bool = setting(True, "With torso=nature, end the torso with its 512 units.")
    distribution: str = setting(
        "none",
        "With quantile it is QR-DQN, and learns each return's quantiles.",
        choices=("none", "quantile"),
    )
    num_quantiles: int = setting(
        Usual(32), "Quantiles of each return, with distribution=quantile.", minimum=1, maximum=1024
    )


PRESETS = presets.configs("dqn", DQNConfig)


def double_q_returns(q_t: Array, target_q_t: Array, data: Transition) -> Array:
    """[B]. The parameters choose the next action, and the target values it."""
    return data.reward + data.discount * pick(target_q_t, q_t.argmax(axis=-1))


def td_loss(config: DQNConfig, q_tm1: Array, returns_tm1: Array, batch: Batch) -> base.Loss:
    """Moves the [B, A] values of the actions that were taken towards the [B] returns."""
    import chex

    data = batch.data
    chex.assert_shape(q_tm1, (len(data.reward), None))
    chex.assert_shape(returns_tm1, data.reward.shape, custom_message="The returns must be [B].")

    errors = jax.lax.stop_gradient(returns_tm1) - pick(q_tm1, data.action)
    weights = q_learning.importance_weights(config, batch)
    total = jnp.mean(weights * q_learning.penalties(config, errors))
    priorities = jnp.abs(errors) + tables.LEAST_PRIORITY
    return base.Loss.of(total, {"q": jnp.mean(q_tm1)}, priorities)


def loss(config: DQNConfig, q_tm1: Array, q_t: Array, target_q_t: Array, batch: Batch) -> base.Loss:
    """Double Q-learning, from [B, A] values. `DQNBuilder` calls the two halves itself."""
    q_t = only_legal(q_t if config.double_q else target_q_t, masks.of(batch.data.next_observation))
    return td_loss(config, q_tm1, double_q_returns(q_t, target_q_t, batch.data), batch)


@dataclasses.dataclass(frozen=True)
class DQNBuilder(q_learning.QBuilder[DQNConfig]):
    """DQN. Its network maps an observation to [B, A] values, or to [B, A, N] quantiles."""

    config: DQNConfig = dataclasses.field(default_factory=DQNConfig)
    name = "dqn"
    image_defaults: ClassVar = {
        "samples_per_insert": 2.0,
        "replay_size": 1_000_000,
        "min_replay_size": 10_000,
        "target_period": 500,
        "learning_rate": 1.5e-4,
        "priority_period": 1,
    }
    vector_defaults: ClassVar = {
        "samples_per_insert": 4.0,
        "replay_size": 100_000,
        "min_replay_size": 1000,
        "target_period": 100,
        "learning_rate": 5e-4,
        "priority_period": 16,  # Steps on vectors are small, so one call should take many.
    }
    # Much exploration meets the positions that good play avoids. It would bias longer returns.
    # Each opponent of a group costs a call of the policy, so the groups are few and large.
    game_defaults: ClassVar = {
        "num_groups": 2,
        "group_size": 32,
        "unroll_length": 10,
        "batch_size": 128,
        "epsilon": 0.6,
        "epsilon_spread": 2.0,
        "n_step": 1,
        "samples_per_insert": 16.0,
        "replay_size": 1_000_000,
        "learning_rate": 1e-3,
        "settle_steps": 12_000,
    }

    @property
    def _has_quantiles(self) -> bool:
        return self.config.distribution == "quantile"

    def default_settings(self, spec: EnvironmentSpec) -> base.Defaults:
        defaults = {"priority_period": 1, **super().default_settings(spec)}  # A table may lack it.
        if self._has_quantiles and self._sees_images(spec):
            defaults["num_quantiles"] = 200  # The paper's. Beside a small MLP, they cost too much.
        return defaults

    def configure(self, spec: EnvironmentSpec) -> "Self":
        builder = super().configure(spec)
        if self._has_quantiles and self._overrides("returns"):
            raise ConfigError(
                f"{type(self).__name__} defines returns, which are single numbers, and "
                "distribution=quantile never reads them. Use distribution=none."
            )
        if not self._has_quantiles and builder.config.num_quantiles != DQNConfig.num_quantiles:
            warnings.warn(
                f"num_quantiles={builder.config.num_quantiles} has no effect without "
                "distribution=quantile.",
                stacklevel=1,
            )
        return builder

    def returns(self, q: QFunction, target_q: QFunction, batch: Batch) -> Array:
        """The [B] returns that the values are moved towards. A variant of DQN overrides this."""
        data = batch.data
        chooser = q if self.config.double_q else target_q
        q_t = chooser(data.next_observation)
        return double_q_returns(q_t, target_q(data.next_observation), data)

    def _make_torso(self, spec: EnvironmentSpec) -> torsos.Encode:
        config = self.config
        if config.nature_dense_layer or config.torso != "nature" or self.encoder:
            return self.make_encoder(spec, jax.nn.relu, layers=1)
        return torsos.Encoder(
            self.encoder_spec(spec), torsos.NatureConvolutions, [config.hidden_size], jax.nn.relu
        )

    def make_network(self, spec: EnvironmentSpec) -> pure.Network[QOutputs]:
        config = self.config
        num_actions = spec.action.num_values
        num_quantiles = config.num_quantiles if self._has_quantiles else None
        shape = (num_actions,) if num_quantiles is None else (num_actions, num_quantiles)
        torso = functools.partial(self._make_torso, spec)

        def built_in() -> pure.Module:
            if config.dueling:
                return DuelingQ(torso, num_actions, config.hidden_size, num_quantiles)
            return LinearQ(torso, shape)

        interface = pure.Interface(self.network_spec(spec), QOutputs, {"q": shape})
        return self.network_from(built_in, interface)

    def make_feeds(self, spec: EnvironmentSpec) -> list[Feed]:
        config = self.config

        def priority(outline: Outline) -> Array:
            return q_learning.actor_errors(config, outline)[:, 0] + tables.LEAST_PRIORITY

        return self.feeds_for_network(spec, tables.transition_feed(config, priority))

    def make_policy(self, spec: EnvironmentSpec) -> Policy:
        network = self.make_network(spec.without_action_mask())

        def act(params: Tree, carry: Tree, inputs: PolicyInput, keys: Array) -> PolicyOutput:
            q = network.apply(params, inputs.observation).q
            if self._has_quantiles:
                q = qr_dqn.action_values(q)
            action, extras = q_learning.explore(self.config, q, inputs, keys)
            return action, extras, carry

        return self.policy_for_network(spec, Policy(act))

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        network = self.make_network(spec.without_action_mask())

        def init(key: Array) -> tuple[Tree, Tree]:
            params = network.init(key)
            return params, params

        def q_function(params: Tree) -> QFunction:
            def legal_q(observation: Tree) -> Array:
                return only_legal(network.apply(params, observation).q, masks.of(observation))

            return legal_q

        def objective(params: Tree, target: Tree, batch: Batch) -> base.Loss:
            outputs = network.apply(params, batch.data.observation)
            q = q_function(jax.lax.stop_gradient(params))
            returns_tm1 = self.returns(q, q_function(target), batch)
            agent_loss = td_loss(self.config.at(batch), outputs.q, returns_tm1, batch)
            return self.with_extra_loss(agent_loss, params, outputs, batch)

        def quantile_objective(params: Tree, target: Tree, batch: Batch) -> base.Loss:
            data = batch.data
            outputs = network.apply(params, data.observation)
            chooser = jax.lax.stop_gradient(params) if self.config.double_q else target
            theta_t = network.apply(chooser, data.next_observation).q
            target_theta_t = network.apply(target, data.next_observation).q
            config = self.config.at(batch)
            agent_loss = qr_dqn.loss(config, outputs.q, theta_t, target_theta_t, batch)
            return self.with_extra_loss(agent_loss, params, outputs, batch)

        chosen = quantile_objective if self._has_quantiles else objective
        return self.descend(init, chosen, base.periodic(self.config.target_period))


CONFIG, BUILDER, ENV_NAME = DQNConfig, DQNBuilder, "Pong"
