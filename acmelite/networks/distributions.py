"""Distributions over any tree of actions, from one vector of network outputs."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees
from acmelite.experience import Array
from acmelite.networks.indexing import pick
from acmelite.networks.legal import only_legal

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def bounds(spec: dm_specs.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each flattened dimension's low and high end, and whether those are real limits."""
    low, high = (
        np.broadcast_to(getattr(spec, name, np.inf), spec.shape).ravel().astype(np.float64)
        for name in ("minimum", "maximum")
    )
    return low, high, np.maximum(abs(low), abs(high)) < 1e30  # Some write float32's range.


def box(spec: dm_specs.Array) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the half-width of each flattened dimension; 0 and 1 where it is unbounded."""
    low, high, bounded = bounds(spec)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)


class _Choices:
    """One categorical per element of an integer array."""

    def __init__(self, spec: dm_specs.Array) -> None:
        low, high = (bound.ravel().astype(np.int64) for bound in specs.limits(spec))
        counts = high - low + 1
        # A range may not fit its own dtype, so choices are counted in int32. A uint32 beyond that
        # wraps around, and back again.
        self._low = low.astype(np.int32)
        self._spec = spec
        self._valid = np.arange(counts.max()) < counts[:, None]
        self.size = self._valid.size
        self.is_choice = self._valid.ravel()  # Its other outputs pad the shorter categoricals.

    def _log_probabilities(self, outputs: Array) -> Array:
        return jax.nn.log_softmax(jnp.where(self._valid, outputs.reshape(self._valid.shape), -1e9))

    def _action(self, choice: Array) -> Array:
        return (choice + self._low).reshape(self._spec.shape)

    def sample(self, outputs: Array, key: Array) -> Array:
        return self._action(jax.random.categorical(key, self._log_probabilities(outputs)))

    def mode(self, outputs: Array) -> Array:
        return self._action(self._log_probabilities(outputs).argmax(axis=-1))

    def log_prob(self, outputs: Array, action: Array) -> Array:
        choice = action.reshape(-1).astype(jnp.int32) - self._low
        return pick(self._log_probabilities(outputs), choice).sum()

    def entropy(self, outputs: Array) -> Array:
        log_p = self._log_probabilities(outputs)
        return -jnp.sum(jnp.exp(log_p) * log_p)


class _Gaussian:
    """Means, then log deviations, in half-widths. The environment's adapter clips the action."""

    def __init__(self, spec: dm_specs.Array) -> None:
        self._spec = spec
        self._centre, radius = box(spec)
        self._radius = np.maximum(radius, 1e-6)
        self.size = 2 * len(radius)
        self.is_choice = np.zeros(self.size, bool)

    def _moments(self, outputs: Array) -> tuple[Array, Array]:
        mean, log_std = jnp.split(outputs, 2)
        return self._centre + self._radius * mean, jnp.clip(log_std, -5, 2) + np.log(self._radius)

    def sample(self, outputs: Array, key: Array) -> Array:
        mean, log_std = self._moments(outputs)
        action = mean + jnp.exp(log_std) * jax.random.normal(key, mean.shape)
        # It is rounded here, so that its log-probability is that of the action which is stored.
        return action.reshape(self._spec.shape).astype(self._spec.dtype)

    def mode(self, outputs: Array) -> Array:
        return self._moments(outputs)[0].reshape(self._spec.shape)

    def log_prob(self, outputs: Array, action: Array) -> Array:
        mean, log_std = self._moments(outputs)
        distance = (action.reshape(-1) - mean) * jnp.exp(-log_std)
        return jnp.sum(-0.5 * distance**2 - log_std - _LOG_ROOT_TWO_PI)

    def entropy(self, outputs: Array) -> Array:
        return jnp.sum(self._moments(outputs)[1] + 0.5 + _LOG_ROOT_TWO_PI)


class ActionDistribution:
    """Independent parts, one per leaf of `spec`. Methods take one [size] vector: use `jax.vmap`."""

    def __init__(self, spec: trees.Tree) -> None:
        self._spec = spec
        self._parts: list[_Gaussian | _Choices] = [
            _Gaussian(leaf) if leaf.dtype.kind == "f" else _Choices(leaf)
            for leaf in trees.leaves(spec)
        ]
        self.size = sum(part.size for part in self._parts)

    def only_legal(self, outputs: Array, action_mask: Array | None) -> Array:
        """Outputs for which no action that the mask forbids has a chance. Any leading axes do."""
        is_choice = np.concatenate([part.is_choice for part in self._parts])
        if action_mask is None or is_choice.all():
            return only_legal(outputs, action_mask)
        entry_of_output = np.maximum(is_choice.cumsum() - 1, 0)
        legal = only_legal(outputs, action_mask[..., entry_of_output])
        return jnp.where(is_choice, legal, outputs)

    def _pieces(self, outputs: Array) -> list[tuple[_Gaussian | _Choices, Array]]:
        """Each part with its own outputs."""
        ends = np.cumsum([part.size for part in self._parts])
        return list(zip(self._parts, jnp.split(outputs, ends[:-1]), strict=True))

    def sample(self, outputs: Array, key: Array) -> trees.Tree:
        keys = jax.random.split(key, len(self._parts))
        pieces = zip(self._pieces(outputs), keys, strict=True)
        return trees.unflatten(self._spec, [part.sample(own, key) for (part, own), key in pieces])

    def mode(self, outputs: Array) -> trees.Tree:
        """The most likely action."""
        return trees.unflatten(self._spec, [part.mode(own) for part, own in self._pieces(outputs)])

    def log_prob(self, outputs: Array, action: trees.Tree) -> Array:
        pieces = zip(self._pieces(outputs), trees.leaves(action), strict=True)
        return sum(part.log_prob(own, leaf) for (part, own), leaf in pieces)

    def entropy(self, outputs: Array) -> Array:
        return sum(part.entropy(own) for part, own in self._pieces(outputs))
