"""A torso, an optional LSTM, and heads for the policy and the value."""

from collections.abc import Callable

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite import trees
from acmelite.networks.layers import Linear


class ActorCritic(hk.Module):
    """Maps [B, T, ...] observations to [B, T, A] logits and [B, T] values.

    `torso()` makes a function from [N, ...] observations to [N, features]. With `separate_value`
    the value has a torso of its own, which suits small networks without an LSTM.
    """

    def __init__(
        self,
        torso: Callable[[], Callable[[trees.Tree], jax.Array]],
        num_actions: int,
        lstm_size: int = 0,
        separate_value: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._torso, self._num_actions = torso, num_actions
        self._lstm_size, self._separate_value = lstm_size, separate_value

    def initial_state(self, batch_size: int) -> trees.Tree:
        return (jnp.zeros((batch_size, self._lstm_size)),) * 2 if self._lstm_size else ()

    def __call__(
        self, observation: trees.Tree, first: jax.Array, state: trees.Tree
    ) -> tuple[jax.Array, jax.Array, trees.Tree]:
        # The torso sees all steps at once: inside a scan, convolutions are many times slower.
        flat = trees.map_leaves(lambda x: x.reshape(first.size, *x.shape[2:]), observation)
        features = self._torso()(flat).reshape(*first.shape, -1)
        if self._lstm_size:
            features, state = self._remember(features, first, state)
        logits = Linear(self._num_actions, gain=0.01, name="policy")(features)
        if self._separate_value:
            features = self._torso()(flat).reshape(*first.shape, -1)
        return logits, Linear(1, gain=1, name="value")(features)[..., 0], state

    def _remember(
        self, features: jax.Array, first: jax.Array, state: trees.Tree
    ) -> tuple[jax.Array, trees.Tree]:
        core = hk.ResetCore(hk.LSTM(self._lstm_size))
        inputs = features, first
        outputs, state = hk.dynamic_unroll(core, inputs, hk.LSTMState(*state), time_major=False)
        return outputs, tuple(state)
