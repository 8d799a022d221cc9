"""Keeps logits and action values to the actions that a mask allows."""

import jax
import jax.numpy as jnp
import numpy as np

# Its probability is exactly 0. It is finite, so that 0 times it, as in an entropy, is 0 too.
_ILLEGAL = np.float32(-1e30)


def only_legal(values: jax.Array, action_mask: jax.Array | None) -> jax.Array:
    """[..., A] logits or action values, in which no softmax or argmax finds an illegal action.

    Without a mask they stay as they are, and so do rows with an empty one, which are padding.
    """
    if action_mask is None:
        return values
    is_padding = ~action_mask.any(axis=-1, keepdims=True)
    return jnp.where(action_mask | is_padding, values, _ILLEGAL)


def nth_legal(action_mask: jax.Array, fraction: jax.Array) -> jax.Array:
    """The legal action that lies that far among the legal ones. `fraction` is [...], in [0, 1)."""
    place = (fraction * action_mask.sum(axis=-1)).astype(jnp.int32)
    return (action_mask.cumsum(axis=-1) > place[..., None]).argmax(axis=-1)
