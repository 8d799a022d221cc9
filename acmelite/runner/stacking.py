"""Builds stacks of frames on the device, so that each frame is sent and stored once."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from acmelite import masks
from acmelite.experience import Array, Frames, MaskedObservation
from acmelite.trees import Tree


def stack(frames: Sequence[Tree], episode_step: Array) -> Tree:
    """From K [..., H, W] frames, oldest first, to [..., H, W, K]. Earlier episodes become zero.

    If the frames have action masks, the stack has the newest one's.
    """
    if isinstance(frames[-1], MaskedObservation):
        pictures = [frame.observation for frame in frames]
        return MaskedObservation(stack(pictures, episode_step), frames[-1].action_mask)
    ages = range(len(frames) - 1, -1, -1)
    step = episode_step[..., None, None]
    frames = [jnp.where(step >= age, frame, 0) for age, frame in zip(ages, frames, strict=True)]
    if len(frames) != 4 or frames[0].dtype != jnp.uint8:
        return jnp.stack(frames, axis=-1)
    # XLA would copy a stack along the last axis byte by byte. Packing four bytes into a word is
    # vectorised.
    word = sum(frame.astype(jnp.uint32) << (8 * place) for place, frame in enumerate(frames))
    # Without the barrier, XLA fuses the packing into what reads the stack, and does it per byte.
    return jax.lax.bitcast_convert_type(jax.lax.optimization_barrier(word), jnp.uint8)


def _expand(node: Tree) -> Tree:
    if not isinstance(node, Frames):
        return node
    frames, episode_step = node
    frame_count = masks.without(frames).shape[1]

    def at(steps: int | slice) -> Tree:
        return jax.tree.map(lambda leaf: leaf[:, steps], frames)

    if episode_step.ndim == 1:
        return stack([at(k) for k in range(frame_count)], episode_step)
    length = episode_step.shape[1]
    return stack([at(slice(k, k + length)) for k in range(frame_count - length + 1)], episode_step)


def expand(data: Tree) -> Tree:
    """Replaces every `Frames` in `data` with its stacks."""
    return jax.tree.map(_expand, data, is_leaf=lambda node: isinstance(node, Frames))
