"""Takes the value of the chosen action, in the way that suits the device."""

import jax
import jax.numpy as jnp


def by_gather(values: jax.Array, index: jax.Array) -> jax.Array:
    return jnp.take_along_axis(values, index[..., None], axis=-1)[..., 0]


def by_mask(values: jax.Array, index: jax.Array) -> jax.Array:
    is_chosen = jax.nn.one_hot(index, values.shape[-1], dtype=bool)
    return jnp.where(is_chosen, values, 0).sum(axis=-1)


def pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """From [..., A] values and [...] indices between 0 and A - 1 to the [...] values there.

    The gradient of a gather is a scatter, for which a GPU with deterministic operations sorts all
    the indices. A mask has the same values and the same gradient, and needs neither.
    """
    return jax.lax.platform_dependent(values, index, cpu=by_gather, default=by_mask)
