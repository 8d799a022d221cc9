"""PQN (Gallici et al., 2024): Q(lambda) with layer normalisation, and no replay or target network.

A learner step is one minibatch of fresh unrolls. Each unroll is learned from `passes` times, and
then dropped. Its returns come from the newest parameters at every pass.
"""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, ClassVar

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite import masks, schedules
from acmelite.agents import base, presets
from acmelite.agents.common import own_methods, tables
from acmelite.agents.common.customizable import CustomizableBuilder
from acmelite.agents.common.q_learning import epsilon_greedy
from acmelite.builder import Feed, Learner, Policy, PolicyOutput
from acmelite.config import AUTO, Usual, UsualFloat, setting
from acmelite.experience import Array, Batch, PolicyInput, Trajectory
from acmelite.networks import QOutputs, only_legal, pick, pure
from acmelite.networks.normalized import NormalizedQ
from acmelite.schedules import Ramp, Scheduled
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

if TYPE_CHECKING:
    import optax
    from typing_extensions import Self

__all__ = ["PRESETS", "PQNBuilder", "PQNConfig"]

_EXPLORING_SHARE = 0.1  # Of the run. Meanwhile, the default epsilon falls from 1 to its last value.
_RATE_FALL = 50  # The default rate falls by this factor. At 0, an extended run would learn nothing.
_SCHEDULE_DEFAULTS: base.Defaults = {"epsilon": 0.01, "schedule_steps": 1_000_000}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PQNConfig(base.AgentConfig):
    """The hyperparameters, which `acmelite train pqn --help` lists with the inherited ones."""

    torso: str = setting(AUTO, "What encodes images.", choices=("mlp", "nature"))
    hidden_size: int = 128
    grid_channels: int = setting(
        16, "Channels of the convolution over a grid; 0 flattens grids.", minimum=0
    )
    normalize_each_pixel: bool = setting(
        False, "Normalise a convolution's channels at each place, not all its outputs together."
    )
    unroll_length: int = Usual(16)
    passes: int = setting(Usual(2), "Times that each unroll is learned from.", minimum=1)
    q_lambda: Scheduled = setting(
        UsualFloat(0.65), "Trace decay of the returns.", minimum=0, maximum=1
    )
    epsilon: Scheduled = setting(
        AUTO, "Chance of a random action. By default it falls from 1.", minimum=0, maximum=1
    )
    schedule_steps: int = setting(
        AUTO, "The run's length, as the default epsilon and learning rate take it.", minimum=1
    )
    optimizer: str = setting(
        "radam", "The optimiser.", choices=("radam", "adam", "rmsprop", "centered_rmsprop")
    )
    optimizer_epsilon: float = 1e-8
    max_gradient_norm: float = 10.0

    actor_settings = ("epsilon",)


PRESETS = presets.configs("pqn", PQNConfig)


def loss(config: PQNConfig, q: Array, data: Trajectory) -> base.Loss:
    """Half the squared distance of the [B, T + 1, A] values from Peng's Q(lambda) returns."""
    import chex
    import rlax

    B, T = data.reward.shape
    chex.assert_shape(q, (B, T + 1, None))

    v_t = only_legal(q, masks.of(data.observation))[:, 1:].max(axis=-1)
    r_t = base.clip_rewards(config, data.reward)
    discount_t = config.discount * data.discount
    # With a lambda of 0, an episode's last step bootstraps and looks no further.
    goes_on_t = jnp.pad(data.mask[:, 1:], ((0, 0), (0, 1)))
    lambda_t = jnp.asarray(config.q_lambda) * goes_on_t
    returns_tm1 = jax.vmap(rlax.lambda_returns)(r_t, discount_t, v_t, lambda_t)

    q_tm1 = pick(q[:, :-1], data.action)
    errors_tm1 = jnp.where(data.mask, jax.lax.stop_gradient(returns_tm1) - q_tm1, 0)
    return base.Loss.of(jnp.mean(0.5 * errors_tm1**2), {"q": jnp.mean(q_tm1)})


@dataclasses.dataclass(frozen=True)
class PQNBuilder(CustomizableBuilder[PQNConfig]):
    """PQN. Its network maps an observation to action values, and should normalise its layers."""

    config: PQNConfig = dataclasses.field(default_factory=PQNConfig)
    name = "pqn"
    # Of a run's two schedules, these tables give the first learning rate and the last epsilon.
    image_defaults: ClassVar = {
        **_SCHEDULE_DEFAULTS,
        "learning_rate": 2.5e-4,
        "unroll_length": 8,
        "batch_size": 16,
    }
    vector_defaults: ClassVar = {
        **_SCHEDULE_DEFAULTS,
        "learning_rate": 1e-3,
        "batch_size": 4,
        "passes": 4,
        "q_lambda": 0.9,
    }
    # Steps are cheap here, so each is learned from once.
    jax_defaults: ClassVar = {
        "num_groups": 2,
        "group_size": 128,
        "policy_lag": 0,
        "batch_size": 8,
        "passes": 1,
        "q_lambda": 0.65,
    }
    # Without any exploration, a policy can go round in circles until the time limit.
    evaluation_epsilon: ClassVar[float] = 0.001

    @property
    def obeys_action_masks(self) -> bool:
        return own_methods.keeps_action_masks(type(self))

    def for_greedy_actions(self) -> "Self":
        return self.with_settings(epsilon=0)

    def for_evaluation(self) -> "Self":
        return self.with_settings(epsilon=self.evaluation_epsilon)

    def describe_evaluation(self) -> str:
        return f"greedy, but random with probability {self.evaluation_epsilon:g}"

    def lasting(self, actor_steps: int) -> "Self":
        builder = super().lasting(actor_steps)
        config = builder.config.with_defaults({"schedule_steps": max(actor_steps, 1)})
        return dataclasses.replace(builder, config=config)

    def default_settings(self, spec: EnvironmentSpec) -> base.Defaults:
        config = self.config
        defaults = {**_SCHEDULE_DEFAULTS, **super().default_settings(spec)}
        steps = int(config.schedule_steps or defaults["schedule_steps"])
        epsilon, rate = defaults["epsilon"], defaults["learning_rate"]
        if not isinstance(epsilon, str):
            exploring_steps = math.ceil(_EXPLORING_SHARE * steps)
            defaults["epsilon"] = str(Ramp("linear", 1.0, epsilon, exploring_steps))
        if rate and not isinstance(rate, str) and not (config.decay_steps or config.settle_steps):
            defaults["learning_rate"] = str(Ramp("linear", rate, rate / _RATE_FALL, steps))
        return defaults

    def _grid_channels(self) -> int:
        return self.config.grid_channels

    def make_update_rule(
        self, learning_rate: "optax.ScalarOrSchedule"
    ) -> "optax.GradientTransformation":
        import optax

        if self.config.optimizer == "radam" and self._own_optimizer is None:
            return optax.radam(learning_rate, eps=self.config.optimizer_epsilon)
        return super().make_update_rule(learning_rate)

    def make_network(self, spec: EnvironmentSpec) -> pure.Network[QOutputs]:
        config = self.config
        num_actions = spec.action.num_values
        built_in = functools.partial(
            NormalizedQ,
            self.encoder_spec(spec),
            num_actions,
            config.hidden_size,
            convolves_images=config.torso != "mlp",
            grid_channels=config.grid_channels,
            normalizes_each_pixel=config.normalize_each_pixel,
            encoder=self.encoder,
        )
        interface = pure.Interface(self.network_spec(spec), QOutputs, {"q": (num_actions,)})
        return self.network_from(built_in, interface)

    def make_feeds(self, spec: EnvironmentSpec) -> list[Feed]:
        feed = tables.fresh_unrolls(self.config, self.config.passes, self.make_rollout())
        return self.feeds_for_network(spec, feed)

    def make_policy(self, spec: EnvironmentSpec) -> Policy:
        network = self.make_network(spec.without_action_mask())
        num_environments = self.make_rollout().num_environments

        def act(params: Tree, carry: Tree, inputs: PolicyInput, keys: Array) -> PolicyOutput:
            q = network.apply(params, inputs.observation).q
            epsilon = schedules.value_in_policy(self.config.epsilon, inputs, num_environments)
            return epsilon_greedy(q, masks.of(inputs.observation), epsilon, keys), (), carry

        return self.policy_for_network(spec, Policy(act))

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        network = self.make_network(spec.without_action_mask())

        def objective(params: Tree, _: Tree, batch: Batch) -> base.Loss:
            over_time = hk.BatchApply(functools.partial(network.apply, params))
            outputs = over_time(batch.data.observation)
            agent_loss = loss(self.config.at(batch), outputs.q, batch.data)
            return self.with_extra_loss(agent_loss, params, outputs, batch)

        return self.descend(lambda key: (network.init(key), ()), objective)


CONFIG, BUILDER, ENV_NAME = PQNConfig, PQNBuilder, "CartPole-v1"
