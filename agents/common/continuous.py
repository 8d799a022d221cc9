"""What SAC and D4PG share: networks that see actions as vectors in [-1, 1]."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from acmelite import networks, trees
from acmelite.agents import base
from acmelite.agents.common import actions, tables
from acmelite.builder import Feed, Learner
from acmelite.experience import Array, Batch
from acmelite.networks.distributions import box
from acmelite.specs import EnvironmentSpec


@dataclasses.dataclass(frozen=True)
class ContinuousConfig(tables.ReplayConfig):
    hidden_size: int = 256
    num_groups: int = 2
    group_size: int = 2
    batch_size: int = 128
    samples_per_insert: float | None = 16.0
    replay_size: int | None = 1_000_000
    min_replay_size: int | None = 2000
    max_abs_reward: float | None = 0.0
    max_gradient_norm: float = 0.0
    optimizer_epsilon: float = 1e-8


def to_environment(spec: EnvironmentSpec, unit: Array) -> Array:
    centre, radius = box(spec.action)
    return (centre + radius * unit).reshape(len(unit), *spec.action.shape)


def to_unit(spec: EnvironmentSpec, action: Array) -> Array:
    centre, radius = box(spec.action)
    return (action.reshape(len(action), -1) - centre) / np.maximum(radius, 1e-6)


def normal(keys: Array, *shape: int) -> Array:
    """[B, *shape], with each row from its own key."""
    return jax.vmap(lambda key: jax.random.normal(key, shape))(keys)


ConfigT = TypeVar("ConfigT", bound=ContinuousConfig)


class ContinuousBuilder(base.AgentBuilder[ConfigT]):
    actions = actions.CONTINUOUS
    image_defaults: ClassVar = {"learning_rate": 1e-4}
    vector_defaults: ClassVar = {"learning_rate": 1e-3}

    def make_feeds(self, spec: EnvironmentSpec) -> list[Feed]:
        return [tables.transition_feed(self.config)]

    def actor(self, spec: EnvironmentSpec, per_dimension: int) -> Any:
        """From observations to [B, per_dimension * action dimensions]."""

        def outputs(observation: trees.Tree) -> Array:
            features = self.make_encoder(spec, jax.nn.relu)(observation)
            size = per_dimension * len(box(spec.action)[0])
            return networks.Linear(size, gain=0.01)(features)

        return hk.without_apply_rng(hk.transform(outputs))

    def critic(self, spec: EnvironmentSpec, copies: int, outputs: int) -> Any:
        """From observations and unit actions to [copies, B, outputs]."""

        def one(observation: trees.Tree, unit: Array) -> Array:
            features = self.make_encoder(spec, layers=0)(observation)
            hidden = networks.MLP([self.config.hidden_size] * 2, jax.nn.relu)
            return networks.Linear(outputs, gain=0.1)(hidden(jnp.concatenate([features, unit], 1)))

        def all_copies(*inputs: Any) -> Array:
            return jnp.stack([one(*inputs) for _ in range(copies)])

        return hk.without_apply_rng(hk.transform(all_copies))

    def initial_params(
        self, spec: EnvironmentSpec, actor: Any, critic: Any, key: Array
    ) -> dict[str, Any]:
        observation, keys = base.blank(spec.agent_observation, 1), jax.random.split(key)
        unit = to_unit(spec, base.blank(spec.action, 1))
        return {
            "actor": actor.init(keys[0], observation),
            "critic": critic.init(keys[1], observation, unit),
        }

    def actor_critic_learner(
        self,
        spec: EnvironmentSpec,
        init: Callable[[Array], Any],
        loss: base.Objective,
        follow: base.Follow,
    ) -> Learner:
        """`loss` gets the batch's actions in [-1, 1], and the actors get `params["actor"]`."""

        def objective(params: Any, target: Any, batch: Batch) -> Any:
            data = batch.data._replace(action=to_unit(spec, batch.data.action))
            return loss(params, target, batch._replace(data=data))

        return self.descend(init, objective, follow, lambda params: params["actor"])
