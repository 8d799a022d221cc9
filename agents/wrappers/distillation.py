"""An intrinsic reward by random network distillation (Burda et al., 2019)."""

import dataclasses
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite import networks, trees
from acmelite.agents.base import blank
from acmelite.agents.wrappers.base import Wrapper
from acmelite.builder import Learner, SlicedStep
from acmelite.config import setting
from acmelite.experience import Array, Batch, Trajectory
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

_DECAY = 0.99  # Per learner step. With a recent mean, the least known states stay worth a visit.


@dataclasses.dataclass(frozen=True)
class RandomNetworkDistillation(Wrapper):
    """Adds to each reward how badly a network predicts a fixed random one on the next observation.

    The bonus is worked out for each batch, so replay holds no stale one, and logged returns none
    at all. A `Transition` gets one bonus, for its `next_observation`.
    """

    bonus: float = setting(0.1, "The reward for an error of the recent mean size.", minimum=0)
    embedding_size: int = setting(32, "Outputs of the two networks.", minimum=1)
    learning_rate: float = setting(1e-4, "The predictor's step size, with Adam.", minimum=0)

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        import optax

        inner, optimizer = self.inner.make_learner(spec), optax.adam(self.learning_rate)
        step = inner.sliced()

        def embedding(observation: Tree) -> Array:
            encoder = networks.Encoder(self.encoder_spec(spec), activation=jax.nn.relu)
            return networks.Linear(self.embedding_size)(encoder(observation))

        embed: Any = hk.without_apply_rng(hk.transform(embedding))

        def init(key: Array) -> Tree:
            keys, observation = jax.random.split(key, 3), blank(spec.agent_observation, 1)
            predictor, fixed = (embed.init(own, observation) for own in keys[1:])
            own = {"predictor": predictor, "fixed": fixed, "optimizer": optimizer.init(predictor)}
            totals = {"error_sum": jnp.float32(0), "weight_sum": jnp.float32(0)}
            return {"inner": inner.init(keys[0]), **own, **totals}

        def distil(predictor: Tree, fixed: Tree, data: Any) -> tuple[Array, tuple[Array, Array]]:
            if isinstance(data, Trajectory):
                weight = data.mask.astype(jnp.float32)
                reached = trees.map_leaves(
                    lambda x: x[:, 1:].reshape(weight.size, *x.shape[2:]), data.observation
                )
            else:
                weight, reached = jnp.ones(data.reward.shape), data.next_observation
            difference = embed.apply(predictor, reached) - embed.apply(fixed, reached)
            errors = jnp.mean(difference**2, axis=-1).reshape(weight.shape) * weight
            return errors.mean(), (errors, weight.mean())

        def gradient(state: Tree, batch: Batch) -> Any:
            derivative = jax.value_and_grad(distil, has_aux=True)
            (error, (errors, weight)), own = derivative(
                state["predictor"], state["fixed"], batch.data
            )
            # The first batch gets no bonus: there is no mean error to measure it by.
            bonus = self.bonus * errors * state["weight_sum"] / (state["error_sum"] + 1e-12)
            data = batch.data._replace(reward=batch.data.reward + bonus)
            gradients, priorities, metrics = step.gradient(
                state["inner"], batch._replace(data=data)
            )
            added = {"distillation_loss": error, "intrinsic_reward": bonus.mean()}
            return (gradients, own, error, weight), priorities, {**metrics, **added}

        def apply(state: Tree, means: Tree) -> Tree:
            gradients, own, error, weight = means
            updates, optimizer_state = optimizer.update(own, state["optimizer"])
            return state | {
                "inner": step.apply(state["inner"], gradients),
                "predictor": optax.apply_updates(state["predictor"], updates),
                "optimizer": optimizer_state,
                "error_sum": _DECAY * state["error_sum"] + error,
                "weight_sum": _DECAY * state["weight_sum"] + weight,
            }

        sliced = SlicedStep(gradient, apply, step.slice_size)
        return Learner(init, sliced, lambda state: inner.policy_params(state["inner"]))
