"""DQN in the style of Ape-X (Horgan et al., 2018): double, dueling, n-step and prioritised."""

import dataclasses
from typing import Any, ClassVar

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite import trees
from acmelite.agents import base
from acmelite.agents.common import q_learning, tables
from acmelite.builder import Feed, Learner, Policy
from acmelite.experience import Array, Batch, Outline, PolicyInput
from acmelite.networks import pick
from acmelite.networks.heads import dueling
from acmelite.specs import EnvironmentSpec

__all__ = ["PRESETS", "DQNBuilder", "DQNConfig"]


@dataclasses.dataclass(frozen=True)
class DQNConfig(q_learning.QConfig):
    batch_size: int = 64
    priority_exponent: float = 0.6
    importance_exponent: float = 0.4
    priority_period: int | None = dataclasses.field(default=None, kw_only=True)  # type: ignore[assignment]


PRESETS = {
    # The paper has no limiter, so the ratio is that of Acme's distributed DQN.
    "paper": DQNConfig(
        num_groups=45,
        group_size=8,
        batch_size=512,
        samples_per_insert=0.5,
        replay_size=2_000_000,
        min_replay_size=50_000,
        target_period=2500,
        optimizer="centered_rmsprop",
        learning_rate=0.00025 / 4,
        optimizer_epsilon=1.5e-7,
        priority_period=1,
    ),
    # docs/gpu.md explains the sizes of these two.
    "workstation": DQNConfig(
        num_groups=32,
        group_size=8,
        batch_size=512,
        replay_size=1_000_000,
        min_replay_size=20_000,
        priority_period=4,
        target_period=125,
        learning_rate=3e-4,
    ),
    "cluster": DQNConfig(
        num_groups=128,
        group_size=16,
        policy_lag=2,
        batch_size=1024,
        samples_per_insert=0.5,
        replay_size=4_000_000,
        min_replay_size=160_000,
        priority_period=4,
        target_period=125,
        learning_rate=3e-4,
    ),
}


def loss(config: DQNConfig, q_tm1: Array, q_t: Array, target_q_t: Array, batch: Batch) -> Any:
    """From [B, A] values: the mean loss, the new priorities and the metrics."""
    import rlax

    data = batch.data
    # Double Q-learning: the parameters choose the next action, and the target values it.
    returns_tm1 = data.reward + data.discount * pick(target_q_t, q_t.argmax(axis=-1))
    errors = jax.lax.stop_gradient(returns_tm1) - pick(q_tm1, data.action)
    total = jnp.mean(tables.importance_weights(config, batch) * rlax.huber_loss(errors))
    return total, (jnp.abs(errors) + tables.LEAST_PRIORITY, {"q": jnp.mean(q_tm1)})


@dataclasses.dataclass(frozen=True)
class DQNBuilder(q_learning.QBuilder[DQNConfig]):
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
    kept_on_resume = (*base.AgentBuilder.kept_on_resume, "priority_period")

    def make_feeds(self, spec: EnvironmentSpec) -> list[Feed]:
        config = self.config

        def priority(outline: Outline) -> Array:
            return q_learning.actor_errors(config, outline)[:, 0] + tables.LEAST_PRIORITY

        return [tables.transition_feed(config, priority)]

    def _network(self, spec: EnvironmentSpec) -> Any:
        def q_values(observation: trees.Tree) -> Array:
            features = self.make_encoder(spec, jax.nn.relu, layers=1)(observation)
            return dueling(features, spec.action.num_values, self.config.hidden_size)

        return hk.without_apply_rng(hk.transform(q_values))

    def make_policy(self, spec: EnvironmentSpec) -> Policy:
        network = self._network(spec)

        def act(params: hk.Params, carry: trees.Tree, inputs: PolicyInput, keys: Array) -> Any:
            q = network.apply(params, inputs.observation)
            return *q_learning.explore(self.config, q, inputs, keys), carry

        return Policy(act)

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        network = self._network(spec)

        def init(key: Array) -> Any:
            params = network.init(key, base.blank(spec.agent_observation, 1))
            return params, params

        def objective(params: hk.Params, target: hk.Params, batch: Batch) -> Any:
            q_tm1 = network.apply(params, batch.data.observation)
            q_t = network.apply(jax.lax.stop_gradient(params), batch.data.next_observation)
            target_q_t = network.apply(target, batch.data.next_observation)
            return loss(self.config, q_tm1, q_t, target_q_t, batch)

        return self.descend(init, objective, base.periodic(self.config.target_period or 1))


CONFIG, BUILDER, ENV_NAME = DQNConfig, DQNBuilder, "Pong"
