"""A batch in slices, which a CPU takes one per core, and the check that the loss allows it."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from acmelite.builder import LearnerOutput, SlicedStep
from acmelite.experience import Batch
from acmelite.replay import columns
from acmelite.runner.training.steps import Outcome, expanded
from acmelite.trees import Tree

# How far rounding alone may move a gradient, as a share of its size.
_TOLERANCE = {"float32": 0.002, "bfloat16": 0.05}
_NOISE = 1e-5  # As a share of the largest gradient, for those that are zero but for rounding.


def count(step: SlicedStep, batch_size: int) -> int:
    sizes = range(min(step.slice_size, batch_size), 0, -1)
    return batch_size // next(size for size in sizes if batch_size % size == 0)


def split(batch: Batch, slices: int) -> list[Batch]:
    total = len(batch.probability)
    size = total // slices
    return [columns.rows_of(batch, slice(start, start + size)) for start in range(0, total, size)]


def gradient(step: SlicedStep, state: Tree, batch: Batch) -> LearnerOutput:
    return step.gradient(state, expanded(batch))


def _mean(parts: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *x: sum(x[1:], x[0]) / len(x), *parts)


def apply_mean(step: SlicedStep, state: Tree, parts: list[LearnerOutput]) -> tuple[Tree, Outcome]:
    gradients, priorities, metrics = zip(*parts, strict=True)
    joined = None if priorities[0] is None else jnp.concatenate(priorities)
    # Without the barrier, XLA sums the slices anew for each use of the gradient.
    mean_gradient = jax.lax.optimization_barrier(_mean(gradients))
    return step.apply(state, mean_gradient), Outcome(joined, _mean(metrics))


def _decisive(output: LearnerOutput) -> list[np.ndarray]:
    """The loss and the gradients. Other scalars need not be means: one may be a maximum."""
    gradients, _, metrics = output
    arrays = [leaf for leaf in jax.tree.leaves(gradients) if leaf.ndim] or jax.tree.leaves(
        gradients
    )
    return [np.asarray(x, np.float64) for x in (metrics.get("loss", 0.0), *arrays)]


def agree(together: LearnerOutput, apart: Sequence[LearnerOutput], precision: str) -> bool:
    """Whether the mean over some slices is what the same items give as one batch."""
    pieces = list(zip(*map(_decisive, apart), strict=True))
    sizes = [max(np.linalg.norm(piece) for piece in leaf) for leaf in pieces]
    return not any(
        np.linalg.norm(whole - np.mean(leaf, axis=0))
        > _TOLERANCE[precision] * size + _NOISE * max(sizes)
        for whole, leaf, size in zip(_decisive(together), pieces, sizes, strict=True)
    )
