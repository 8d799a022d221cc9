"""Runs one network for every player of a team, with each player as a row of the batch.

A network sees one row at a time, so no player's values can depend on another player's view.
"""

from collections.abc import Callable

import haiku as hk
import jax
import jax.numpy as jnp

from acmelite import turns
from acmelite.agents.common import previous_step
from acmelite.errors import ConfigError
from acmelite.experience import Array, ObservationActionReward
from acmelite.networks import RecurrentQOutputs, pure
from acmelite.trees import Tree


def to_rows(x: Array) -> Array:
    """From [B, T, players, ...] to [B * players, T, ...]."""
    x = x.swapaxes(1, 2)
    return x.reshape(-1, *x.shape[2:])


def from_rows(x: Array, players: int) -> Array:
    """From [B * players, T, ...] to [B, T, players, ...]."""
    return x.reshape(-1, players, *x.shape[1:]).swapaxes(1, 2)


def state_to_rows(state: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), state)


def state_from_rows(state: Tree, players: int) -> Tree:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, players, *leaf.shape[1:]), state)


def for_team(
    network: pure.Network[RecurrentQOutputs], inputs_of: Callable[[Tree, Array], Array]
) -> hk.Transformed:
    """A user's network for one player, with the call of `IQLBuilder.network`.

    `inputs_of(observation, greedy)` gives the [B, T, players, inputs] that the players see. If the
    network takes the last action, every player is shown the last move, whoever made it.
    """

    def apply(params: Tree, observation: Tree, greedy: Array, state: Tree) -> tuple[Tree, Tree]:
        game = previous_step.plain(observation)
        inputs = inputs_of(game, greedy)
        players = inputs.shape[2]

        def for_everyone(x: Array) -> Array:
            return jnp.repeat(x, players, axis=0)

        seen = to_rows(inputs)
        if isinstance(observation, ObservationActionReward):
            last_move = for_everyone(observation.action)
            seen = ObservationActionReward(seen, last_move, for_everyone(observation.reward))
        first = for_everyone(game[turns.MOVES] == 0)
        outputs = network.apply(params, seen, first, state_to_rows(state))
        if jax.tree.leaves(outputs.extras) and not isinstance(outputs.extras, dict):
            raise ConfigError(
                "The extras of a team's network must be a dict of [B, T, ...] arrays."
            )
        by_name = {**dict(outputs.extras), "q": outputs.q}
        by_player = jax.tree.map(lambda leaf: from_rows(leaf, players), by_name)
        return by_player, state_from_rows(outputs.state, players)

    return hk.Transformed(init=lambda key, *_: network.init(key), apply=apply)
