"""IMPALA: an actor-critic with V-trace corrections (Espeholt et al., 2018)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs as dm_specs

from acmelite import adders, networks, replay, specs, trees
from acmelite.builder import Builder, Feed, Learner, Metrics, Policy, Rollout, SlicedStep
from acmelite.config import Config, name_of, setting
from acmelite.errors import ConfigError, SpecError
from acmelite.experience import Array, Batch, PolicyInput, Trajectory

__all__ = ["PRESETS", "IMPALABuilder", "IMPALAConfig"]


@dataclasses.dataclass(frozen=True)
class IMPALAConfig(Config):
    """A field left at None follows from the specs: see `IMAGE_DEFAULTS`, `VECTOR_DEFAULTS`."""

    torso: str | None = setting(None, "What encodes images.", choices=("mlp", "nature", "resnet"))
    lstm_size: int = setting(0, "Units of the LSTM after the torso; 0 for none.", minimum=0)
    num_groups: int = setting(4, "Groups of environments: the most actors of use.", minimum=1)
    group_size: int = setting(8, "Environments that step together in a group.", minimum=1)
    unroll_length: int = setting(20, "Steps in an unroll.", minimum=1)
    policy_lag: int = setting(1, "Rounds by which the actors' parameters trail.", minimum=0)
    batch_size: int = setting(8, "Unrolls in a learner step.", minimum=1)
    slice_size: int | None = setting(None, "Unrolls per gradient slice on a CPU.", minimum=1)
    samples_per_insert: float = setting(1.0, "Times that an unroll is learned from.", above=0)
    error_buffer: float | None = setting(None, "Samples that the ratio may be off by.", above=0)
    replay_size: int | None = setting(
        None, "Recent unrolls to draw from, unless samples_per_insert is 1.", minimum=1
    )
    discount: float = setting(0.99, "Discount per step.", minimum=0, maximum=1)
    vtrace_lambda: float = setting(1.0, "V-trace's trace decay.", minimum=0, maximum=1)
    max_abs_reward: float | None = setting(None, "Clip rewards to this; 0 for no clip.", minimum=0)
    baseline_cost: float = setting(0.5, "Weight of the value loss.", minimum=0)
    entropy_cost: float = setting(0.01, "Weight of the entropy bonus.", minimum=0)
    optimizer: str = setting("adam", "The optimiser.", choices=("adam", "rmsprop"))
    learning_rate: float | None = setting(None, "The optimiser's step size.", minimum=0)
    decay_steps: int = setting(
        0, "Actor steps over which the learning rate falls to zero; 0 keeps it.", minimum=0
    )
    optimizer_epsilon: float = setting(1e-5, "Added to the optimiser's denominator.", above=0)
    max_gradient_norm: float = setting(0.5, "Gradients are clipped to this norm.", above=0)


IMAGE_DEFAULTS = {"torso": "nature", "max_abs_reward": 1.0, "learning_rate": 4e-4}
VECTOR_DEFAULTS = {"torso": "mlp", "max_abs_reward": 0.0, "learning_rate": 1e-3}

# The paper sums its loss over the 32 x 20 steps of a batch, and this module takes the mean. Its
# epsilon of 0.01 and its clip of 40 are scaled to match.
_PAPER = IMPALAConfig(
    torso="nature",
    batch_size=32,
    optimizer="rmsprop",
    learning_rate=6e-4,
    decay_steps=50_000_000,
    optimizer_epsilon=0.01 / 640**2,
    max_gradient_norm=40 / 640,
    max_abs_reward=1.0,
)
PRESETS = {"paper": _PAPER, "paper_deep": dataclasses.replace(_PAPER, torso="resnet")}


def loss(
    config: IMPALAConfig, logits: Array, values: Array, data: Trajectory
) -> tuple[Array, Metrics]:
    """The mean loss per step, from [B, T + 1, A] logits and [B, T + 1] values."""
    import rlax

    log_pi_tm1 = jax.nn.log_softmax(logits[:, :-1])
    log_pi_a_tm1 = jnp.take_along_axis(log_pi_tm1, data.action[..., None], axis=-1)[..., 0]
    # A ratio of zero stops the trace, so an episode that was cut bootstraps from its last value.
    rho_tm1 = jnp.where(data.mask, jnp.exp(log_pi_a_tm1 - data.extras["log_prob"]), 0)
    limit = config.max_abs_reward or jnp.inf
    r_t, discount_t = jnp.clip(data.reward, -limit, limit), config.discount * data.discount

    vtrace = functools.partial(rlax.vtrace_td_error_and_advantage, lambda_=config.vtrace_lambda)
    returns = jax.vmap(vtrace)(values[:, :-1], values[:, 1:], r_t, discount_t, rho_tm1)
    advantage_tm1 = jax.lax.stop_gradient(returns.pg_advantage)

    policy_loss = jnp.mean(-log_pi_a_tm1 * advantage_tm1 * data.mask)
    value_loss = jnp.mean(0.5 * returns.errors**2 * data.mask)
    entropy = jnp.mean(-jnp.sum(jnp.exp(log_pi_tm1) * log_pi_tm1, axis=-1) * data.mask)
    total = policy_loss + config.baseline_cost * value_loss - config.entropy_cost * entropy
    return total, {"loss": total, "value_loss": value_loss, "entropy": entropy}


def _optimizer(config: Any) -> Any:
    import optax

    rate = config.learning_rate
    if config.decay_steps:
        steps_per_batch = config.batch_size * config.unroll_length / config.samples_per_insert
        rate = optax.linear_schedule(rate, 0, max(round(config.decay_steps / steps_per_batch), 1))
    if config.optimizer == "adam":
        descent = optax.adam(rate, eps=config.optimizer_epsilon)
    else:
        descent = optax.rmsprop(rate, decay=0.99, eps=config.optimizer_epsilon)
    return optax.chain(optax.clip_by_global_norm(config.max_gradient_norm), descent)


class State(NamedTuple):
    params: hk.Params
    optimizer: Any


@dataclasses.dataclass(frozen=True)
class IMPALABuilder(Builder):
    """`network(spec)`, if given, makes a Haiku module with the call of `networks.ActorCritic`.

    A module without an `initial_state` method gets and returns the state `()`.
    """

    config: IMPALAConfig = dataclasses.field(default_factory=IMPALAConfig)
    network: Callable[[specs.EnvironmentSpec], Any] | None = None
    name = "impala"

    def configure(self, spec: specs.EnvironmentSpec) -> "IMPALABuilder":
        if not isinstance(spec.action, dm_specs.DiscreteArray):
            raise SpecError(
                f"impala needs one discrete action, but action is {specs.describe(spec.action)}. "
                "Wrap the environment to make its actions discrete."
            )
        has_images = any(map(specs.is_image, trees.leaves(spec.agent_observation)))
        config = self.config.with_defaults(IMAGE_DEFAULTS if has_images else VECTOR_DEFAULTS)
        if config.torso != "mlp" and not has_images and not self.network:
            raise SpecError(
                f"torso={config.torso} needs a uint8 image of 36x36 or more, but observation is "
                f"{specs.describe(spec.agent_observation)}. Use torso=mlp."
            )
        if config.samples_per_insert == 1 and config.replay_size:
            raise ConfigError(
                "replay_size has no effect with samples_per_insert=1, where each unroll is used "
                "once, in order. Leave it out, or change samples_per_insert."
            )
        frames = {"nature": 40, "resnet": 20}.get(str(config.torso))
        slice_size = max(frames // config.unroll_length, 1) if frames else config.batch_size
        config = config.with_defaults({"slice_size": slice_size})
        return dataclasses.replace(self, config=config)

    def hyperparameters(self) -> dict[str, Any]:
        return dataclasses.asdict(self.config) | {"network": name_of(self.network)}

    def make_rollout(self) -> Rollout:
        config = self.config
        return Rollout(
            config.num_groups, config.group_size, config.unroll_length, config.policy_lag
        )

    def make_feeds(self, spec: specs.EnvironmentSpec) -> list[Feed]:
        config, selectors = self.config, replay.selectors
        ratio, batch_size = config.samples_per_insert, config.batch_size
        round_size = self.make_rollout().num_environments
        limiter = replay.rate_limiters.SampleToInsertRatio.for_batches(
            ratio, batch_size, batch_size, inserts_ahead=2 * round_size
        )
        if config.error_buffer:
            limiter = type(limiter)(ratio, batch_size, config.error_buffer)
        if ratio == 1:
            size = int(limiter.max_diff)
            table = replay.Table("unrolls", selectors.Fifo(), selectors.Fifo(), size, limiter, 1)
        else:
            size = config.replay_size or 4 * max(round_size, batch_size)
            table = replay.Table("unrolls", selectors.Uniform(), selectors.Fifo(), size, limiter)
        return [Feed(table, adders.Unrolls(config.unroll_length), batch_size)]

    def _module(self, spec: specs.EnvironmentSpec) -> Any:
        if self.network:
            return self.network(spec)
        images = networks.IMAGE_TORSOS[str(self.config.torso)]
        torso = functools.partial(networks.Encoder, spec.agent_observation, images)
        separate_value = not images and not self.config.lstm_size
        return networks.ActorCritic(
            torso, spec.action.num_values, self.config.lstm_size, separate_value
        )

    def _transform(self, spec: specs.EnvironmentSpec) -> tuple[Any, Callable[[int], trees.Tree]]:
        def initial_state(size: int) -> trees.Tree:
            module = self._module(spec)
            return module.initial_state(size) if hasattr(module, "initial_state") else ()

        network = hk.without_apply_rng(hk.transform(lambda *inputs: self._module(spec)(*inputs)))
        return network, functools.partial(hk.transform(initial_state).apply, {}, None)

    def make_policy(self, spec: specs.EnvironmentSpec) -> Policy:
        network, initial_state = self._transform(spec)

        def act(params: hk.Params, carry: trees.Tree, inputs: PolicyInput, keys: Array) -> Any:
            step = trees.map_leaves(lambda x: x[:, None], (inputs.observation, inputs.first))
            logits, _, carry = network.apply(params, *step, carry)
            log_pi = jax.nn.log_softmax(logits[:, 0])
            action = jax.vmap(jax.random.categorical)(keys, log_pi)
            log_prob = jnp.take_along_axis(log_pi, action[:, None], axis=1)[:, 0]
            return action, {"log_prob": log_prob}, carry

        return Policy(act, initial_state)

    def make_learner(self, spec: specs.EnvironmentSpec) -> Learner:
        network, initial_state = self._transform(spec)
        optimizer = _optimizer(self.config)

        def init(key: Array) -> State:
            inputs = specs.zeros(spec.agent_observation, 1, 1), np.ones((1, 1), bool)
            params = network.init(key, *jax.tree.map(jnp.asarray, inputs), initial_state(1))
            return State(params, optimizer.init(params))

        def objective(params: hk.Params, data: Trajectory) -> tuple[Array, Metrics]:
            logits, values, _ = network.apply(params, data.observation, data.first, data.carry)
            shape = (*data.first.shape, spec.action.num_values)
            if (logits.shape, values.shape) != (shape, shape[:2]):
                raise ConfigError(
                    f"The network must return logits {list(shape)} and values {list(shape[:2])}, "
                    f"but returned {list(logits.shape)} and {list(values.shape)}."
                )
            return loss(self.config, logits, values, data)

        def gradient(state: State, batch: Batch) -> Any:
            gradients, metrics = jax.grad(objective, has_aux=True)(state.params, batch.data)
            return gradients, None, metrics

        def apply(state: State, gradients: hk.Params) -> State:
            updates, optimizer_state = optimizer.update(gradients, state.optimizer)
            return State(jax.tree.map(jnp.add, state.params, updates), optimizer_state)

        step = SlicedStep(gradient, apply, self.config.slice_size or self.config.batch_size)
        return Learner(init, step, lambda state: state.params)


CONFIG, BUILDER, ENV_NAME = IMPALAConfig, IMPALABuilder, "Pong"
