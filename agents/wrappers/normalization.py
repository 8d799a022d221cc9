"""Running normalisation of observations."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from acmelite import specs, trees
from acmelite.agents.wrappers.base import Wrapper
from acmelite.builder import Builder, Learner, Policy, SlicedStep
from acmelite.config import setting
from acmelite.errors import SpecError
from acmelite.experience import Array, Batch, PolicyInput, Trajectory
from acmelite.trees import Tree

_LEAST_RATE = 1e-6  # Below it, a float32 mean would no longer move.


def _reals(tree: Tree) -> list[Any]:
    return [leaf for leaf in trees.leaves(tree) if leaf.dtype.kind == "f"]


def _shifts(moments: Tree, data: Any) -> Tree:
    """Means over the batch of the weight, and of the first two powers of x less the old mean."""
    observation, weight = data.observation, jnp.ones(data.reward.shape)
    if isinstance(data, Trajectory):
        observation, weight = trees.map_leaves(lambda x: x[:, :-1], observation), weight * data.mask
    shifts = [x - mean for x, mean in zip(_reals(observation), moments["means"], strict=True)]
    powers = [
        [jnp.tensordot(weight, x**n, weight.ndim) / weight.size for x in shifts] for n in (1, 2)
    ]
    return weight.mean(), *powers


def _merged(moments: Tree, weight: Array, firsts: list[Array], seconds: list[Array]) -> Tree:
    total = jnp.minimum(moments["weight"] + weight, 1 / _LEAST_RATE)
    share, means, variances = 1 / jnp.maximum(total, 1e-9), [], []
    for mean, variance, first, second in zip(
        moments["means"], moments["variances"], firsts, seconds, strict=True
    ):
        means.append(mean + share * first)
        merged = (1 - share * weight) * variance + share * second - (share * first) ** 2
        variances.append(jnp.maximum(merged, 0))
    return {"weight": total, "means": means, "variances": variances}


@dataclasses.dataclass(frozen=True)
class NormalizeObservations(Wrapper):
    """Standardises each real-valued element by its mean and deviation over the batches so far.

    Images and discrete values stay as they are. Replay stores raw observations, and actors get the
    statistics with the parameters.
    """

    clip: float = setting(10.0, "The largest result, in deviations.", above=0)

    def configure(self, spec: specs.EnvironmentSpec) -> Builder:
        if not _reals(spec.agent_observation):
            raise SpecError(
                "NormalizeObservations needs real numbers, but observation is "
                f"{specs.describe(spec.agent_observation)}. Leave the wrapper out."
            )
        return super().configure(spec)

    def _normalize(self, moments: Tree, observation: Tree) -> Tree:
        remaining = zip(moments["means"], moments["variances"], strict=True)

        def standardise(x: Array) -> Array:
            if x.dtype.kind != "f":
                return x
            mean, variance = next(remaining)
            return jnp.clip((x - mean) / jnp.sqrt(variance + 1e-8), -self.clip, self.clip)

        return trees.map_leaves(standardise, observation)

    def make_policy(self, spec: specs.EnvironmentSpec) -> Policy:
        inner = self.inner.make_policy(spec)

        def act(params: Tree, carry: Tree, inputs: PolicyInput, keys: Array) -> Any:
            observation = self._normalize(params["moments"], inputs.observation)
            return inner.act(params["inner"], carry, inputs._replace(observation=observation), keys)

        return inner._replace(act=act)

    def make_learner(self, spec: specs.EnvironmentSpec) -> Learner:
        inner = self.inner.make_learner(spec)
        step = inner.sliced()

        def init(key: Array) -> Tree:
            shapes = [leaf.shape for leaf in _reals(spec.agent_observation)]
            means, variances = ([jnp.full(s, x, jnp.float32) for s in shapes] for x in (0, 1))
            moments = {"weight": jnp.float32(0), "means": means, "variances": variances}
            return {"inner": inner.init(key), "moments": moments}

        def gradient(state: Tree, batch: Batch) -> Any:
            data, moments = batch.data, state["moments"]
            fields = [name for name in data._fields if name.endswith("observation")]
            normal = data._replace(
                **{n: self._normalize(moments, getattr(data, n)) for n in fields}
            )
            gradients, priorities, metrics = step.gradient(
                state["inner"], batch._replace(data=normal)
            )
            return (gradients, _shifts(moments, data)), priorities, metrics

        def apply(state: Tree, means: Tree) -> Tree:
            moments = _merged(state["moments"], *means[1])
            return {"inner": step.apply(state["inner"], means[0]), "moments": moments}

        def policy_params(state: Tree) -> Tree:
            return state | {"inner": inner.policy_params(state["inner"])}

        return Learner(init, SlicedStep(gradient, apply, step.slice_size), policy_params)
