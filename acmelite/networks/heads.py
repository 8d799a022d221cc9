"""Networks over sequences: a torso, an optional LSTM, and heads."""

from collections.abc import Callable

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite import trees
from acmelite.networks.layers import Linear


class ActorCritic(hk.Module):
    """Maps [B, T, ...] observations to [B, T, outputs] logits and [B, T] values.

    `torso()` makes a function from [N, ...] observations to [N, features]. With `separate_value`
    the value has a torso of its own, which suits small networks without an LSTM.
    """

    def __init__(
        self,
        torso: Callable[[], Callable[[trees.Tree], jax.Array]],
        outputs: int,
        lstm_size: int = 0,
        separate_value: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._torso, self._outputs = torso, outputs
        self._lstm_size, self._separate_value = lstm_size, separate_value

    def initial_state(self, batch_size: int) -> trees.Tree:
        return lstm_state(batch_size, self._lstm_size)

    def __call__(
        self, observation: trees.Tree, first: jax.Array, state: trees.Tree
    ) -> tuple[jax.Array, jax.Array, trees.Tree]:
        features = over_time(self._torso(), observation)
        if self._lstm_size:
            features, state = unroll_lstm(hk.LSTM(self._lstm_size), features, first, state)
        logits = Linear(self._outputs, gain=0.01, name="policy")(features)
        if self._separate_value:
            features = over_time(self._torso(), observation)
        return logits, Linear(1, gain=1, name="value")(features)[..., 0], state


def over_time(torso: Callable[[trees.Tree], jax.Array], observation: trees.Tree) -> jax.Array:
    """Applies a torso to [B, T, ...] at once: inside a scan, convolutions are many times slower."""
    size, length = trees.leaves(observation)[0].shape[:2]
    flat = trees.map_leaves(lambda x: x.reshape(size * length, *x.shape[2:]), observation)
    return torso(flat).reshape(size, length, -1)


def lstm_state(batch_size: int, lstm_size: int) -> trees.Tree:
    return (jnp.zeros((batch_size, lstm_size)),) * 2 if lstm_size else ()


def unroll_lstm(
    lstm: hk.LSTM, features: jax.Array, first: jax.Array, state: trees.Tree
) -> tuple[jax.Array, trees.Tree]:
    """Runs over [B, T, features], and forgets wherever `first` starts an episode."""
    core, inputs = hk.ResetCore(lstm), (features, first)
    outputs, state = hk.dynamic_unroll(core, inputs, hk.LSTMState(*state), time_major=False)
    return outputs, tuple(state)


def lstm_over_episodes(
    features: jax.Array, size: int, state: trees.Tree
) -> tuple[jax.Array, trees.Tree]:
    """Runs over [B, T, features] without a reset. Its inputs are multiplied outside the scan."""
    limit = (3 / size) ** 0.5
    uniform = hk.initializers.RandomUniform(-limit, limit)
    weights = hk.get_parameter("w", (size, 4 * size), jnp.float32, uniform)

    def step(state: trees.Tree, inputs: jax.Array) -> tuple[trees.Tree, jax.Array]:
        write, new, keep, show = jnp.split(inputs + state[0] @ weights, 4, axis=-1)
        cell = jax.nn.sigmoid(keep + 1) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(new)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return (hidden, cell), hidden

    inputs = Linear(4 * size, gain=1)(features.swapaxes(0, 1))
    state, outputs = jax.lax.scan(step, tuple(state), inputs)
    return outputs.swapaxes(0, 1), state


def dueling(features: jax.Array, num_actions: int, hidden_size: int) -> jax.Array:
    """Action values as a state's value plus centred advantages (Wang et al., 2016)."""
    value, advantages = (
        Linear(size, gain=0.1)(jax.nn.relu(Linear(hidden_size)(features)))
        for size in (1, num_actions)
    )
    return value + advantages - advantages.mean(axis=-1, keepdims=True)
