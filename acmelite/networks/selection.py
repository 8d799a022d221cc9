"""A first layer for observations with hundreds of features, of which few matter."""

from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp

# Adam moves every parameter at about the same rate. These factors let ours move faster.
_MEAN_PACE = 20.0
_GAIN_PACE = 5.0


class Selected(NamedTuple):
    features: jax.Array  # [..., features]
    centring_loss: jax.Array  # [...]. The means are learned by minimising it, and by nothing else.


class InputSelection(hk.Module):
    """Subtracts a learned mean from each feature, and multiplies it by a learned gain.

    Features that are nearly always on would push all of a ReLU's inputs the same way, until it
    never fires. A gain is shared by all the next layer's units, so a feature that has helped some
    of them stands out for the others.
    """

    def __call__(self, x: jax.Array) -> Selected:
        mean = _MEAN_PACE * hk.get_parameter("mean", x.shape[-1:], init=jnp.zeros)
        gain = jnp.exp(_GAIN_PACE * hk.get_parameter("log_gain", x.shape[-1:], init=jnp.zeros))
        centred = x - mean
        return Selected(gain * jax.lax.stop_gradient(centred), jnp.mean(centred**2, axis=-1))
