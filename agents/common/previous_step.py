"""Shows a network the last action and reward, in acting and in learning alike.

Observations then travel as `ObservationActionReward`. The policy remembers its last action in its
carry, and replay has the action and the reward in every record.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acmelite import adders, masks, specs, trees
from acmelite.builder import Feed, Policy, PolicyOutput
from acmelite.experience import (
    Array,
    Batch,
    MaskedObservation,
    ObservationActionReward,
    PolicyInput,
    Trajectory,
)
from acmelite.trees import Tree


class CarryAndAction(NamedTuple):
    inner: Tree
    last_action: Tree


def feed(inner: Feed) -> Feed:
    return inner._replace(adder=adders.WithLastActionAndReward(inner.adder))


def policy(inner: Policy, action_spec: Tree) -> Policy:
    def act(params: Tree, carry: CarryAndAction, inputs: PolicyInput, keys: Array) -> PolicyOutput:
        last_reward = jnp.where(inputs.first, 0, inputs.reward)
        observation = ObservationActionReward(inputs.observation, carry.last_action, last_reward)
        inputs = inputs._replace(observation=observation)
        action, extras, inner_carry = inner.act(params, carry.inner, inputs, keys)
        # The action is remembered in the dtype in which replay stores it.
        stored = trees.map_leaves(lambda old, new: new.astype(old.dtype), carry.last_action, action)
        return action, extras, CarryAndAction(inner_carry, stored)

    def initial_carry(size: int) -> CarryAndAction:
        no_action = jax.tree.map(jnp.asarray, specs.zeros(action_spec, size))
        return CarryAndAction(inner.initial_carry(size), no_action)

    return Policy(act, initial_carry)


def network_state(data: Trajectory) -> Tree:
    """The network's own state at the first observation."""
    return data.carry.inner if isinstance(data.carry, CarryAndAction) else data.carry


def plain(observation: Tree) -> Tree:
    """The environment's own observation."""
    if isinstance(observation, ObservationActionReward):
        observation = observation.observation
    return masks.without(observation)


def map_plain(function: Callable[[Tree], Tree], observation: Tree) -> Tree:
    """Applies `function` to the environment's own observation, and keeps the rest."""
    if isinstance(observation, (ObservationActionReward, MaskedObservation)):
        return observation._replace(observation=map_plain(function, observation.observation))
    return function(observation)


def map_observations(function: Callable[[Tree], Tree], batch: Batch) -> Batch:
    """Applies `function` to the batch's `observation`, and to its `next_observation` if any."""
    data = batch.data
    names = [name for name in data._fields if name.endswith("observation")]
    changed = {name: function(getattr(data, name)) for name in names}
    return batch._replace(data=data._replace(**changed))
