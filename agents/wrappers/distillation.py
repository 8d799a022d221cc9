"""An intrinsic reward by random network distillation (Burda et al., 2019)."""

import dataclasses
from typing import NamedTuple, TypedDict

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite import networks, trees
from acmelite.agents.base import blank
from acmelite.agents.common import previous_step
from acmelite.agents.wrappers.base import Wrapper
from acmelite.builder import Learner, LearnerOutput, Metrics, SlicedStep
from acmelite.config import setting
from acmelite.experience import Array, Batch, Trajectory, Transition
from acmelite.schedules import Scheduled
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

_DECAY = 0.99  # Per learner step. With a recent mean, the least known states stay worth a visit.


class _State(TypedDict):
    inner: Tree
    predictor: Tree
    fixed: Tree
    optimizer: Tree
    error_sum: Array  # Over recent batches, with decay.
    weight_sum: Array


class _Errors(NamedTuple):
    by_step: Array  # With the shape of the batch's rewards, and 0 where a step is masked.
    mean_weight: Array  # The share of steps that are not masked.


class _Means(NamedTuple):
    inner_gradients: Tree
    predictor_gradients: Tree
    error: Array
    weight: Array


def _reached(data: Trajectory | Transition) -> tuple[Tree, Array]:
    """The observation that each reward came with, as [N, ...], and the weight of each reward."""
    if not isinstance(data, Trajectory):
        return previous_step.plain(data.next_observation), jnp.ones(data.reward.shape)
    weight = data.mask.astype(jnp.float32)
    observation = previous_step.plain(data.observation)
    flat = trees.map_leaves(lambda x: x[:, 1:].reshape(weight.size, *x.shape[2:]), observation)
    return flat, weight


@dataclasses.dataclass(frozen=True)
class RandomNetworkDistillation(Wrapper):
    """Adds to each reward how badly a network predicts a fixed random one on the next observation.

    The bonus is worked out for each batch, so replay holds no stale one, and logged returns none
    at all. A `Transition` gets one bonus, for its `next_observation`.
    """

    bonus: Scheduled = setting(0.1, "The reward for an error of the recent mean size.", minimum=0)
    embedding_size: int = setting(32, "Outputs of the two networks.", minimum=1)
    learning_rate: float = setting(1e-4, "The predictor's step size, with Adam.", minimum=0)

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        import optax

        inner = self.inner.make_learner(spec)
        step = inner.sliced()
        optimizer = optax.adam(self.learning_rate)

        def embedding(observation: Tree) -> Array:
            encoder = networks.Encoder(self.encoder_spec(spec), activation=jax.nn.relu)
            return networks.Linear(self.embedding_size)(encoder(observation))

        embed: hk.Transformed = hk.without_apply_rng(hk.transform(embedding))

        def init(key: Array) -> _State:
            inner_key, predictor_key, fixed_key = jax.random.split(key, 3)
            observation = blank(spec.agent_observation, 1)
            predictor = embed.init(predictor_key, observation)
            return _State(
                inner=inner.init(inner_key),
                predictor=predictor,
                fixed=embed.init(fixed_key, observation),
                optimizer=optimizer.init(predictor),
                error_sum=jnp.float32(0),
                weight_sum=jnp.float32(0),
            )

        def distil(predictor: Tree, fixed: Tree, batch: Batch) -> tuple[Array, _Errors]:
            reached, weight = _reached(batch.data)
            difference = embed.apply(predictor, reached) - embed.apply(fixed, reached)
            errors = jnp.mean(difference**2, axis=-1).reshape(weight.shape) * weight
            return errors.mean(), _Errors(errors, weight.mean())

        def gradient(state: _State, batch: Batch) -> LearnerOutput:
            derivative = jax.value_and_grad(distil, has_aux=True)
            (error, errors), own_gradients = derivative(state["predictor"], state["fixed"], batch)
            # The first batch gets no bonus: there is no mean error to measure it by.
            scaled = self.at(batch).bonus * errors.by_step * state["weight_sum"]
            bonus = scaled / (state["error_sum"] + 1e-12)
            data = batch.data._replace(reward=batch.data.reward + bonus)
            rewarded = batch._replace(data=data)
            inner_gradients, priorities, metrics = step.gradient(state["inner"], rewarded)
            means = _Means(inner_gradients, own_gradients, error, errors.mean_weight)
            scheduled = jax.tree.map(jnp.float32, self.scheduled_values(batch))
            added = {"distillation_loss": error, "intrinsic_reward": bonus.mean()}
            return means, priorities, {**metrics, **added, **scheduled}

        def apply(state: _State, means: _Means) -> _State:
            updates, optimizer_state = optimizer.update(
                means.predictor_gradients, state["optimizer"]
            )
            return _State(
                inner=step.apply(state["inner"], means.inner_gradients),
                predictor=optax.apply_updates(state["predictor"], updates),
                fixed=state["fixed"],
                optimizer=optimizer_state,
                error_sum=_DECAY * state["error_sum"] + means.error,
                weight_sum=_DECAY * state["weight_sum"] + means.weight,
            )

        def measure(means: _Means) -> Metrics:
            return step.measure(means.inner_gradients)

        sliced = SlicedStep(gradient, apply, step.slice_size, measure)
        return Learner(init, sliced, lambda state: inner.policy_params(state["inner"]))
