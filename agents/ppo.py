"""PPO (Schulman et al., 2017). With a policy lag and V-trace, APPO (Petrenko et al., 2020).

A learner step is one minibatch. The table hands each unroll out `passes` times, in random order,
and advantages come from the newest values at every pass.
"""

import dataclasses
import functools
from typing import ClassVar

import jax
import jax.numpy as jnp

from acmelite import masks, networks
from acmelite.agents import base, presets
from acmelite.agents.common import (
    actions,
    actor_critic,
    own_methods,
    previous_step,
    standardization,
    tables,
)
from acmelite.agents.common.customizable import CustomizableBuilder
from acmelite.builder import Feed, Learner, Metrics, Policy, PolicyOutput
from acmelite.config import AUTO, Usual, UsualFloat, setting
from acmelite.errors import ConfigError
from acmelite.experience import Array, Batch, PolicyInput, Trajectory
from acmelite.networks import ActionDistribution, pure
from acmelite.schedules import Scheduled
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

__all__ = ["PRESETS", "PPOBuilder", "PPOConfig"]

_LARGEST_LOG_RATIO = 20  # Beyond it, the ratio would soon overflow.
_LEAST_ADVANTAGE_RATE = 0.05  # The size of advantages is that of about the last 20 batches.


@dataclasses.dataclass(frozen=True)
class PPOConfig(base.AgentConfig):
    """The hyperparameters, which `acmelite train ppo --help` lists with the inherited ones."""

    unroll_length: int = Usual(20)
    discount: float = UsualFloat(0.99)
    hidden_size: int = Usual(64)
    lstm_size: int = setting(0, "Units of the LSTM after the torso; 0 for none.", minimum=0)
    passes: int = setting(Usual(3), "Times that each unroll is learned from.", minimum=1)
    clip: Scheduled = setting(0.2, "How far the probability ratio may leave 1.", above=0)
    gae_lambda: Scheduled = setting(
        UsualFloat(0.95), "Trace decay of the advantages.", minimum=0, maximum=1
    )
    vtrace: bool = setting(False, "Correct the advantages for the policy's lag.")
    max_abs_reward: float = 0.0
    scale_rewards: bool = setting(True, "Scale large rewards down by their running size.")
    baseline_cost: Scheduled = setting(0.5, "Weight of the value loss.", minimum=0)
    entropy_cost: Scheduled = setting(UsualFloat(0.01), "Weight of the entropy bonus.", minimum=0)
    _: dataclasses.KW_ONLY
    gru_size: int = setting(0, "Units of a GRU after the torso; 0 for none.", minimum=0)
    grid_channels: int = setting(
        Usual(0), "Channels of the convolution over a grid; 0 flattens grids.", minimum=0
    )
    initial_deviation: float = setting(
        UsualFloat(0.0),
        "Real actions get deviations that ignore the state, and start at this many half-widths; "
        "0 lets the network compute them.",
        minimum=0,
        maximum=7,
    )
    standardize_observations: bool = setting(
        AUTO, "Scale real numbers and pixels by their running mean and deviation."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lstm_size and self.gru_size:
            raise ConfigError("The network has an LSTM or a GRU. Set lstm_size or gru_size to 0.")


PRESETS = presets.configs("ppo", PPOConfig)


def loss(
    config: PPOConfig,
    log_pi_tm1: Array,
    entropy_tm1: Array,
    values: Array,
    data: Trajectory,
    mean_squares: Metrics,
) -> tuple[Array, Metrics]:
    """The mean loss per step. `values` are [B, T + 1]; the two mean squares are running ones."""
    import chex
    import rlax

    B, T = data.reward.shape
    chex.assert_shape([log_pi_tm1, entropy_tm1], (B, T))
    chex.assert_shape(values, (B, T + 1))

    log_ratio_tm1 = jnp.where(data.mask, log_pi_tm1 - data.extras["log_prob"], 0)
    ratio_tm1 = jnp.exp(jnp.minimum(log_ratio_tm1, _LARGEST_LOG_RATIO))
    # With ratios of one, V-trace is GAE. A zero stops the trace between episodes.
    rho_tm1 = data.mask * (ratio_tm1 if config.vtrace else 1.0)
    reward_t = base.clip_rewards(config, data.reward)
    discount_t = config.discount * data.discount
    r_t = reward_t
    if config.scale_rewards:
        # With a tenth per step, values stay near ten, whatever unit the environment pays in.
        r_t = reward_t / jnp.maximum(10 * mean_squares["reward"] ** 0.5, 1)
    vtrace = functools.partial(rlax.vtrace, lambda_=config.gae_lambda)
    errors_tm1 = jax.vmap(vtrace)(values[:, :-1], values[:, 1:], r_t, discount_t, rho_tm1)

    advantage_tm1 = jax.lax.stop_gradient(errors_tm1) * data.mask
    scale = jnp.sqrt(mean_squares["advantage"] + 1e-8)
    policy_loss = rlax.clipped_surrogate_pg_loss(
        ratio_tm1.ravel(), advantage_tm1.ravel() / scale, config.clip
    )
    value_loss: Array = jnp.mean(0.5 * errors_tm1**2 * data.mask)
    entropy: Array = jnp.mean(entropy_tm1 * data.mask)
    total = policy_loss + config.baseline_cost * value_loss - config.entropy_cost * entropy
    return total, {
        "value_loss": value_loss,
        "entropy": entropy,
        "reward_square": jnp.mean(reward_t**2),
    }


def _follow_mean_squares(state: base.State, metrics: Metrics) -> Metrics:
    """Of recent advantages, and of all rewards. A batch's own would tie its items together."""
    advantage = state.target["advantage"]
    reward = state.target["reward"]
    rate = 1 / state.steps
    advantage_square = 2 * metrics["value_loss"]  # The value's errors are the advantages.
    return {
        "advantage": advantage
        + jnp.maximum(rate, _LEAST_ADVANTAGE_RATE) * (advantage_square - advantage),
        "reward": reward + rate * (metrics["reward_square"] - reward),
    }


@dataclasses.dataclass(frozen=True)
class PPOBuilder(CustomizableBuilder[PPOConfig]):
    """PPO. Its network maps `(observation, first, state)` to `(logits, values, state)`."""

    config: PPOConfig = dataclasses.field(default_factory=PPOConfig)
    name = "ppo"
    actions = actions.ANY
    image_defaults: ClassVar = {"learning_rate": 2.5e-4, "standardize_observations": False}
    vector_defaults: ClassVar = {"learning_rate": 1e-3, "standardize_observations": False}
    continuous_defaults: ClassVar = {
        "unroll_length": 32,
        "policy_lag": 0,
        "batch_size": 4,
        "discount": 0.993,
        "passes": 10,
        "settle_steps": 20_000,
        "entropy_cost": 0.001,
        "initial_deviation": 1.0,
        "standardize_observations": True,
    }
    # Each opponent of a group costs a call of the policy, so the groups are few and large.
    game_defaults: ClassVar = {
        "grid_channels": 64,
        "hidden_size": 128,
        "num_groups": 2,
        "group_size": 32,
        "unroll_length": 10,
        "batch_size": 32,
        "gae_lambda": 0.6,
        "settle_steps": 2000,
    }
    # Steps cost little here, so there are many of them and few passes, whatever the actions are.
    jax_defaults: ClassVar = {
        "group_size": 64,
        "batch_size": 64,
        "unroll_length": 20,
        "passes": 3,
        "settle_steps": 0,
    }

    @property
    def obeys_action_masks(self) -> bool:
        return own_methods.keeps_action_masks(type(self))

    def default_settings(self, spec: EnvironmentSpec) -> base.Defaults:
        defaults = {"standardize_observations": False, **super().default_settings(spec)}
        has_own_parts = self._overrides("make_network", "make_policy", "make_learner")
        if self.own_network or has_own_parts:
            defaults["initial_deviation"] = 0.0
        if self.own_network or has_own_parts or self.encoder:  # These expect raw observations.
            defaults["standardize_observations"] = False
        return defaults

    def for_greedy_actions(self) -> "PPOBuilder | None":
        return self._certainly_without_sampling()

    def describe_evaluation(self) -> str:
        return "sampled from the policy"

    def _grid_channels(self) -> int:
        return self.config.grid_channels

    def _standardizer(self, spec: EnvironmentSpec) -> standardization.Standardizer:
        return standardization.of_observations(spec, self.encoder_spec(spec))

    def network_spec(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        spec = super().network_spec(spec)
        if self.config.standardize_observations and spec.frame_stack == 1:
            return spec._replace(observation=self._standardizer(spec).output_spec())
        return spec

    def make_network(self, spec: EnvironmentSpec) -> pure.Network[networks.ActorCriticOutputs]:
        num_logits = ActionDistribution(spec.action).size
        return actor_critic.network(
            self,
            spec,
            num_logits,
            self.config.lstm_size,
            gru_size=self.config.gru_size,
            initial_deviation=self.config.initial_deviation,
        )

    def make_feeds(self, spec: EnvironmentSpec) -> list[Feed]:
        feed = tables.fresh_unrolls(self.config, self.config.passes, self.make_rollout())
        return self.feeds_for_network(spec, feed)

    def make_policy(self, spec: EnvironmentSpec) -> Policy:
        network = self.make_network(spec.without_action_mask())
        distribution = ActionDistribution(spec.action)

        def act(params: Tree, carry: Tree, inputs: PolicyInput, keys: Array) -> PolicyOutput:
            outputs = network.apply_to_step(params, inputs, carry)
            logits = distribution.only_legal(outputs.logits[:, 0], masks.of(inputs.observation))
            if self._samples:
                action = jax.vmap(distribution.sample)(logits, keys)
            else:
                action = jax.vmap(distribution.mode)(logits)
            log_prob = jax.vmap(distribution.log_prob)(logits, action)
            return action, {"log_prob": log_prob}, outputs.state

        policy = self.policy_for_network(spec, Policy(act, network.initial_state))
        if self.config.standardize_observations:
            return self._standardizer(spec).policy(policy)
        return policy

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        network = self.make_network(spec.without_action_mask())
        distribution = ActionDistribution(spec.action)

        def init(key: Array) -> tuple[Tree, Metrics]:
            mean_squares = {"advantage": jnp.float32(1), "reward": jnp.float32(1)}
            return network.init(key), mean_squares

        def objective(params: Tree, mean_squares: Metrics, batch: Batch) -> base.Loss:
            data = batch.data
            state = previous_step.network_state(data)
            outputs = network.apply(params, data.observation, data.first, state)
            logits = distribution.only_legal(outputs.logits, masks.of(data.observation))
            log_pi = jax.vmap(jax.vmap(distribution.log_prob))(logits[:, :-1], data.action)
            entropy = jax.vmap(jax.vmap(distribution.entropy))(logits[:, :-1])
            config = self.config.at(batch)
            total, metrics = loss(config, log_pi, entropy, outputs.values, data, mean_squares)
            return self.with_extra_loss(base.Loss.of(total, metrics), params, outputs, batch)

        learner = self.descend(init, objective, _follow_mean_squares)
        if self.config.standardize_observations:
            return self._standardizer(spec).learner(learner)
        return learner


CONFIG, BUILDER, ENV_NAME = PPOConfig, PPOBuilder, "CartPole-v1"
