"""IMPALA: an actor-critic with V-trace corrections (Espeholt et al., 2018)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite import adders, networks, replay, trees
from acmelite.agents import base
from acmelite.agents.common import standardization, tables
from acmelite.builder import Feed, Learner, Metrics, Policy
from acmelite.config import name_of, setting
from acmelite.errors import ConfigError
from acmelite.experience import Array, Batch, PolicyInput, Trajectory
from acmelite.specs import EnvironmentSpec

__all__ = ["PRESETS", "IMPALABuilder", "IMPALAConfig"]


@dataclasses.dataclass(frozen=True)
class IMPALAConfig(base.AgentConfig):
    lstm_size: int = setting(0, "Units of the LSTM after the torso; 0 for none.", minimum=0)
    samples_per_insert: float = setting(1.0, "Times that an unroll is learned from.", above=0)
    replay_size: int | None = setting(
        None, "Recent unrolls to draw from, unless samples_per_insert is 1.", minimum=1
    )
    vtrace_lambda: float | None = setting(None, "V-trace's trace decay.", minimum=0, maximum=1)
    baseline_cost: float = setting(0.5, "Weight of the value loss.", minimum=0)
    entropy_cost: float | None = setting(None, "Weight of the entropy bonus.", minimum=0)
    standardize_pixels: bool | None = setting(
        None, "Scale each pixel by its running mean and deviation. On for the built-in networks."
    )


# The algorithm as its paper has it. The defaults for images depart from it.
_AS_PUBLISHED = {
    "vtrace_lambda": 1.0,
    "entropy_cost": 0.01,
    "standardize_pixels": False,
    "settle_steps": 0,
}


# The paper sums its loss over the 32 x 20 steps of a batch, and this module takes the mean. Its
# epsilon of 0.01 and its clip of 40 are scaled to match.
_PAPER = IMPALAConfig(
    torso="nature",
    batch_size=32,
    optimizer="rmsprop",
    learning_rate=6e-4,
    decay_steps=50_000_000 // 640,
    optimizer_epsilon=0.01 / 640**2,
    max_gradient_norm=40 / 640,
    max_abs_reward=1.0,
).with_defaults(_AS_PUBLISHED)
PRESETS = {
    "paper": _PAPER,
    "paper_deep": dataclasses.replace(_PAPER, torso="resnet"),
    # In both, a round is eight learner steps. docs/gpu.md explains the sizes.
    "workstation": IMPALAConfig(
        num_groups=32,
        batch_size=32,
        learning_rate=7e-4,
        settle_steps=4500,
    ),
    "cluster": IMPALAConfig(
        num_groups=128,
        group_size=16,
        policy_lag=2,
        batch_size=256,
        learning_rate=1e-3,
        settle_steps=2250,
    ),
}


def loss(
    config: IMPALAConfig, logits: Array, values: Array, data: Trajectory
) -> tuple[Array, Metrics]:
    """The mean loss per step, from [B, T + 1, A] logits and [B, T + 1] values."""
    import rlax

    config = config.with_defaults(_AS_PUBLISHED)
    log_pi_tm1 = jax.nn.log_softmax(logits[:, :-1])
    log_pi_a_tm1 = networks.pick(log_pi_tm1, data.action)
    # A ratio of zero stops the trace, so an episode that was cut bootstraps from its last value.
    rho_tm1 = jnp.where(data.mask, jnp.exp(log_pi_a_tm1 - data.extras["log_prob"]), 0)
    r_t, discount_t = base.clip_rewards(config, data.reward), config.discount * data.discount

    vtrace = functools.partial(rlax.vtrace_td_error_and_advantage, lambda_=config.vtrace_lambda)
    returns = jax.vmap(vtrace)(values[:, :-1], values[:, 1:], r_t, discount_t, rho_tm1)
    advantage_tm1 = jax.lax.stop_gradient(returns.pg_advantage)

    policy_loss = jnp.mean(-log_pi_a_tm1 * advantage_tm1 * data.mask)
    value_loss = jnp.mean(0.5 * returns.errors**2 * data.mask)
    entropy = jnp.mean(-jnp.sum(jnp.exp(log_pi_tm1) * log_pi_tm1, axis=-1) * data.mask)
    entropy_cost = config.entropy_cost or 0.0
    total = policy_loss + config.baseline_cost * value_loss - entropy_cost * entropy
    return total, {"value_loss": value_loss, "entropy": entropy}


@dataclasses.dataclass(frozen=True)
class IMPALABuilder(base.AgentBuilder[IMPALAConfig]):
    """`network(spec)`, if given, makes a Haiku module with the call of `networks.ActorCritic`.

    A module without an `initial_state` method gets and returns the state `()`.
    """

    config: IMPALAConfig = dataclasses.field(default_factory=IMPALAConfig)
    network: Callable[[EnvironmentSpec], Any] | None = None
    name = "impala"
    image_defaults: ClassVar = {
        "learning_rate": 5e-4,
        "vtrace_lambda": 0.9,
        "entropy_cost": 0.003,
        "standardize_pixels": True,
        "settle_steps": 9000,
    }
    vector_defaults: ClassVar = {"learning_rate": 1e-3, **_AS_PUBLISHED}
    kept_on_resume = (*base.AgentBuilder.kept_on_resume, *image_defaults)

    def configure(self, spec: EnvironmentSpec) -> Any:
        builder = self
        if self.network or self.encoder or self.config.torso == "mlp":  # These expect raw pixels.
            config = self.config.with_defaults({"standardize_pixels": False})
            builder = dataclasses.replace(self, config=config)
        return super(IMPALABuilder, builder).configure(spec)

    def for_greedy_actions(self) -> "IMPALABuilder":
        return self._without_sampling()

    def describe_inputs(self, spec: EnvironmentSpec) -> list[str]:
        if self.network:
            return [f"observation goes to your network, {name_of(self.network)}"]
        return super().describe_inputs(spec)

    def describe_evaluation(self) -> str:
        return "sampled from the policy"

    def make_feeds(self, spec: EnvironmentSpec) -> list[Feed]:
        config, fifo, adder = (
            self.config,
            replay.selectors.Fifo(),
            adders.Unrolls(self.config.unroll_length),
        )
        limiter = tables.limiter(config, config.samples_per_insert, config.batch_size, adder)
        if config.samples_per_insert != 1:
            size = config.replay_size or 4 * max(
                self.make_rollout().num_environments, config.batch_size
            )
            table = replay.Table("unrolls", replay.selectors.Uniform(), fifo, size, limiter)
        elif config.replay_size:
            raise ConfigError(
                "replay_size has no effect with samples_per_insert=1, where each unroll is used "
                "once, in order. Leave it out, or change samples_per_insert."
            )
        else:
            table = replay.Table("unrolls", fifo, fifo, int(limiter.max_diff), limiter, 1)
        return [Feed(table, adder, config.batch_size)]

    def _pixels(self, spec: EnvironmentSpec) -> standardization.Standardizer:
        return standardization.of_pixels(self.encoder_spec(spec), spec.frame_stack)

    def _module(self, spec: EnvironmentSpec) -> Any:
        if spec.frame_stack == 1:  # Stacked frames are bytes, which are read in one way only.
            spec = spec._replace(observation=self.encoder_spec(spec))
            if self.config.standardize_pixels:
                spec = spec._replace(observation=self._pixels(spec).output_spec())
        if self.network:
            return self.network(spec)
        torso, lstm_size = functools.partial(self.make_encoder, spec), self.config.lstm_size
        separate_value = self.config.torso == "mlp" and not lstm_size
        return networks.ActorCritic(torso, spec.action.num_values, lstm_size, separate_value)

    def _transform(self, spec: EnvironmentSpec) -> tuple[Any, Callable[[int], trees.Tree]]:
        def initial_state(size: int) -> trees.Tree:
            module = self._module(spec)
            return module.initial_state(size) if hasattr(module, "initial_state") else ()

        network = hk.without_apply_rng(hk.transform(lambda *inputs: self._module(spec)(*inputs)))
        return network, functools.partial(hk.transform(initial_state).apply, {}, None)

    def make_policy(self, spec: EnvironmentSpec) -> Policy:
        network, initial_state = self._transform(spec)

        def act(params: hk.Params, carry: trees.Tree, inputs: PolicyInput, keys: Array) -> Any:
            step = trees.map_leaves(lambda x: x[:, None], (inputs.observation, inputs.first))
            logits, _, carry = network.apply(params, *step, carry)
            log_pi = jax.nn.log_softmax(logits[:, 0])
            if self._samples:
                action = jax.vmap(jax.random.categorical)(keys, log_pi)
            else:
                action = log_pi.argmax(axis=1)
            log_prob = jnp.take_along_axis(log_pi, action[:, None], axis=1)[:, 0]
            return action, {"log_prob": log_prob}, carry

        policy = Policy(act, initial_state)
        return self._pixels(spec).policy(policy) if self.config.standardize_pixels else policy

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        network, initial_state = self._transform(spec)

        def init(key: Array) -> Any:
            observation, first = base.blank(spec.agent_observation, 1, 1), jnp.ones((1, 1), bool)
            params = network.init(key, observation, first, initial_state(1))
            outputs = network.apply(params, observation, first, initial_state(1))
            shapes = [output.shape for output in outputs[:2]]
            if shapes != [(1, 1, spec.action.num_values), (1, 1)]:
                raise ConfigError(
                    f"The network must return logits [B, T, {spec.action.num_values}] and values "
                    f"[B, T], but with B = T = 1 it returned the shapes {shapes}."
                )
            return params, ()

        def objective(params: hk.Params, _: Any, batch: Batch) -> Any:
            data = batch.data
            logits, values, _ = network.apply(params, data.observation, data.first, data.carry)
            total, metrics = loss(self.config, logits, values, data)
            return total, (None, metrics)

        learner = self.descend(init, objective)
        return self._pixels(spec).learner(learner) if self.config.standardize_pixels else learner


CONFIG, BUILDER, ENV_NAME = IMPALAConfig, IMPALABuilder, "Pong"
