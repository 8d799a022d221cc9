"""Standardises parts of the observation by their running mean and deviation, for any agent."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from acmelite import trees
from acmelite.agents.base import State
from acmelite.builder import Learner, Policy, SlicedStep
from acmelite.experience import Array, Batch, PolicyInput, Trajectory
from acmelite.networks import encodings
from acmelite.trees import Tree


@dataclasses.dataclass(frozen=True)
class Standardizer:
    """Replay stores raw observations, and actors get the statistics with the parameters."""

    spec: Tree  # Of the observation.
    selects: Callable[[Any], bool]  # By its spec, whether a leaf is standardised.
    clip: float
    least_variance: Callable[[Any], float]  # Of a leaf, by its spec.
    memory: float  # Roughly the most batches that the statistics remember.
    stride: int = 1  # Of a trajectory's steps, every so many enter the statistics.

    def output_spec(self) -> Tree:
        """The spec of the observation for the networks behind it, which must not scale it again."""
        return trees.map_leaves(
            lambda leaf: encodings.standardized(leaf) if self.selects(leaf) else leaf, self.spec
        )

    def _join(self, inner: Tree, moments: Tree) -> Tree:
        """A learner's state or a policy's parameters, with the statistics."""
        return {"inner": inner, "moments": moments}

    def _split(self, joined: Tree) -> tuple[Tree, Tree]:
        return joined["inner"], joined["moments"]

    def _selected(self, tree: Tree) -> list[Any]:
        pairs = zip(trees.leaves(self.spec), trees.leaves(tree), strict=True)
        return [leaf for spec, leaf in pairs if self.selects(spec)]

    def _standardised(self, moments: Tree, observation: Tree) -> Tree:
        # Without the barrier, XLA takes the roots anew for each observation.
        pairs = zip(moments["variances"], self._selected(self.spec), strict=True)
        scales = [jax.lax.rsqrt(x + self.least_variance(spec)) for x, spec in pairs]
        remaining = zip(moments["means"], jax.lax.optimization_barrier(scales), strict=True)

        def standardise(spec: Any, x: Array) -> Array:
            if not self.selects(spec):
                return x
            mean, scale = next(remaining)
            return jnp.clip((x - mean) * scale, -self.clip, self.clip)

        leaves = map(standardise, trees.leaves(self.spec), trees.leaves(observation))
        return trees.unflatten(observation, list(leaves))

    def _shifts(self, moments: Tree, data: Any) -> Tree:
        """Means over the batch of the weight, and of two powers of x less the old mean."""
        observation, weight = data.observation, jnp.ones(data.reward.shape)
        if isinstance(data, Trajectory):
            observation = trees.map_leaves(lambda x: x[:, : -1 : self.stride], observation)
            weight = (weight * data.mask)[:, :: self.stride]
        pairs = zip(self._selected(observation), moments["means"], strict=True)
        shifts = [x - mean for x, mean in pairs]
        powers = [
            [jnp.tensordot(weight, x**n, weight.ndim) / weight.size for x in shifts] for n in (1, 2)
        ]
        return weight.mean(), *powers

    def _merged(self, moments: Tree, weight: Array, firsts: Any, seconds: Any) -> Tree:
        total = jnp.minimum(moments["weight"] + weight, self.memory)
        share, means, variances = 1 / jnp.maximum(total, 1e-9), [], []
        for mean, variance, first, second in zip(
            moments["means"], moments["variances"], firsts, seconds, strict=True
        ):
            means.append(mean + share * first)
            merged = (1 - share * weight) * variance + share * second - (share * first) ** 2
            variances.append(jnp.maximum(merged, 0))
        return {"weight": total, "means": means, "variances": variances}

    def policy(self, inner: Policy) -> Policy:
        def act(params: Tree, carry: Tree, inputs: PolicyInput, keys: Array) -> Any:
            params, moments = self._split(params)
            observation = self._standardised(moments, inputs.observation)
            return inner.act(params, carry, inputs._replace(observation=observation), keys)

        return inner._replace(act=act)

    def learner(self, inner: Learner) -> Learner:
        step = inner.sliced()

        def init(key: Array) -> Tree:
            shapes = [leaf.shape for leaf in self._selected(self.spec)]
            means, variances = ([jnp.full(s, x, jnp.float32) for s in shapes] for x in (0, 1))
            moments = {"weight": jnp.float32(0), "means": means, "variances": variances}
            return self._join(inner.init(key), moments)

        def gradient(state: Tree, batch: Batch) -> Any:
            data, (state, moments) = batch.data, self._split(state)
            fields = [name for name in data._fields if name.endswith("observation")]
            normal = data._replace(
                **{name: self._standardised(moments, getattr(data, name)) for name in fields}
            )
            gradients, priorities, metrics = step.gradient(state, batch._replace(data=normal))
            return (gradients, self._shifts(moments, data)), priorities, metrics

        def apply(state: Tree, means: Tree) -> Tree:
            state, moments = self._split(state)
            return self._join(step.apply(state, means[0]), self._merged(moments, *means[1]))

        def policy_params(state: Tree) -> Tree:
            state, moments = self._split(state)
            return self._join(inner.policy_params(state), moments)

        return Learner(init, SlicedStep(gradient, apply, step.slice_size), policy_params)


class _InPlace(Standardizer):
    """Leaves the parameters where they are without it. The agent must have no target of its own."""

    def _join(self, inner: Tree, moments: Tree) -> Tree:
        if isinstance(inner, State):
            return inner._replace(target=moments)
        return {**inner, "pixel_moments": moments}

    def _split(self, joined: Tree) -> tuple[Tree, Tree]:
        if isinstance(joined, State):
            return joined._replace(target=()), joined.target
        inner = dict(joined)
        return inner, inner.pop("pixel_moments")


def _squared_grey_level(spec: Any) -> float:
    image = encodings.encoding_of(spec)
    assert isinstance(image, encodings.Image)
    return image.grey_level**2


def of_pixels(observation: Tree, frame_stack: int = 1) -> Standardizer:
    """What stands still becomes zero, so that a small thing which moves stands out.

    A pixel's deviation counts as one grey level at least. Stacks of frames overlap, so a stride
    of their depth still sees every frame.
    """
    return _InPlace(observation, encodings.is_image, 5.0, _squared_grey_level, 1000, frame_stack)
