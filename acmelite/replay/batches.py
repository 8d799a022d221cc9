"""Gathers the stored steps of some items into a `Trajectory` or a `Transition`.

Observations are large, so each one's address stands in for it until the batch has its final form.
Only those that the learner gets are then read, once, and frames on a device never leave it.
"""

from collections.abc import Sequence

import numpy as np

from acmelite import trees
from acmelite.adders import Adder, Transitions
from acmelite.experience import Frames, ObservationActionReward, Trajectory, Transition
from acmelite.replay import columns
from acmelite.replay.pages import Items
from acmelite.replay.steps import Steps
from acmelite.trees import Tree

_MANY_STEPS = 512


class Gatherer:
    """Makes batches that hold a share of each adder's items."""

    def __init__(self, steps: Steps, adders: Sequence[Adder]) -> None:
        self._steps = steps
        self._adders = adders
        self._reads_observations_last = all(adder.only_picks_observations() for adder in adders)

    def gather(self, items: Sequence[Items], batches: int, room: int) -> Tree:
        """That many batches one after another, and then zeros up to `room` batches."""
        parts = list(map(self._finished, self._adders, items))
        data = padded(interleaved(parts, batches), batches, room)
        return self._with_observations(data) if self._reads_observations_last else data

    def _finished(self, adder: Adder, items: Items) -> Tree:
        if self._reads_observations_last and type(adder) is Transitions:
            return self._transition(adder, items)
        trajectory = self._trajectory(adder, items)
        if not self._reads_observations_last:
            trajectory = trees.map_leaves(np.asarray, self._with_observations(trajectory))
        return trees.map_leaves(np.ascontiguousarray, adder.finish(trajectory))

    def _trajectory(self, adder: Adder, items: Items) -> Trajectory:
        """The items, padded to the adder's length, with addresses in place of observations."""
        layout, outcomes = self._steps.layout, self._steps.outcomes
        frame_addresses = np.ascontiguousarray(layout.addresses(items, adder.length).T)
        addresses = frame_addresses[:, layout.history :]
        # The action that is taken on an observation, and its reward, are in the next record.
        following = np.ascontiguousarray(addresses[:, 1:])
        episode_step = outcomes.episode_step[addresses]
        observation: Tree = Frames(frame_addresses, episode_step) if layout.history else addresses
        if adder.observes_last_action_and_reward:
            observation = self._with_last_action_and_reward(observation, addresses, episode_step)
        is_real = np.arange(adder.length + 1) <= items.length[:, None]
        return Trajectory(
            observation=observation,
            first=(episode_step == 0) & is_real,
            action=_at(outcomes.action, following),
            extras=_at(outcomes.extras, following),
            reward=outcomes.reward[following],
            discount=outcomes.discount[following],
            mask=is_real[:, 1:] & ~outcomes.last[addresses[:, :-1]],
            carry=trees.unflatten(self._steps.record.carry, items.carry),
            previous_reward=outcomes.reward[addresses[:, 0]],
        )

    def _with_last_action_and_reward(
        self, observation: Tree, addresses: np.ndarray, episode_step: np.ndarray
    ) -> ObservationActionReward:
        addresses = np.where(episode_step == 0, 0, addresses)  # Address 0 holds zeros.
        outcomes = self._steps.outcomes
        action = _at(outcomes.action, addresses)
        return ObservationActionReward(observation, action, outcomes.reward[addresses])

    def _transition(self, adder: Transitions, items: Items) -> Transition:
        """What `adder.finish` makes of `_trajectory`, with half as many calls of NumPy."""
        layout, outcomes = self._steps.layout, self._steps.outcomes
        addresses = layout.addresses(items, adder.length)
        following = addresses[layout.history + 1 :]
        rewards, discounts = outcomes.reward[following], outcomes.discount[following]
        mask = None
        final_addresses = addresses[1:]
        if adder.length > 1:
            mask = columns.counting((adder.length, 1)) < items.length
            final_steps = columns.counting((layout.history + 1, 1)) + items.length
            final_addresses = addresses[final_steps, columns.counting(items.length.shape)]
        reward, discount = adder.n_step_return(rewards, discounts, mask)
        first_following = following[0]
        return Transition(
            observation=self._single_observations(addresses[: layout.history + 1]),
            action=_at(outcomes.action, first_following),
            extras=_at(outcomes.extras, first_following),
            reward=reward,
            discount=discount,
            next_observation=self._single_observations(final_addresses),
        )

    def _single_observations(self, addresses: np.ndarray) -> Tree:
        """From the [K, N] addresses of the frames in a stack, to what stands in for it."""
        if len(addresses) == 1:
            return addresses[0]
        episode_step = self._steps.outcomes.episode_step[addresses[-1]]
        return Frames(np.ascontiguousarray(addresses.T), episode_step)

    def _with_observations(self, data: Trajectory | Transition) -> Trajectory | Transition:
        """Replaces the addresses with the observations that are stored there."""
        if isinstance(data, Trajectory):
            (leaves,) = self._steps.frames.read([_addresses_in(data.observation)])
            return data._replace(observation=self._filled(data.observation, leaves))
        addresses = [_addresses_in(data.observation), _addresses_in(data.next_observation)]
        leaves, next_leaves = self._steps.frames.read(addresses)
        return Transition(
            observation=self._filled(data.observation, leaves),
            action=data.action,
            extras=data.extras,
            reward=data.reward,
            discount=data.discount,
            next_observation=self._filled(data.next_observation, next_leaves),
        )

    def _filled(self, stand_in: Tree, leaves: list[np.ndarray]) -> Tree:
        if isinstance(stand_in, ObservationActionReward):
            return stand_in._replace(observation=self._filled(stand_in.observation, leaves))
        template = self._steps.record.observation
        is_one_array = isinstance(template, np.ndarray)
        observation = leaves[0] if is_one_array else trees.unflatten(template, leaves)
        if isinstance(stand_in, Frames):
            return Frames(observation, stand_in.episode_step)
        return observation


def _at(outcomes: Tree, addresses: np.ndarray) -> Tree:
    """Part of `Steps.outcomes` at these addresses. `take` would first copy those views whole."""
    if not isinstance(outcomes, np.ndarray):
        return trees.map_leaves(lambda leaf: _at(leaf, addresses), outcomes)
    if outcomes.ndim == 1 or outcomes.size == 0 or addresses.size < _MANY_STEPS:
        return outcomes[addresses]
    # NumPy indexes single values several times faster than short rows, so each row becomes one.
    rows = outcomes.reshape(len(outcomes), -1)
    values = rows.view((np.void, rows[0].nbytes))[:, 0]
    found = values[addresses.ravel()].view(outcomes.dtype)
    return found.reshape(addresses.shape + outcomes.shape[1:])


def _addresses_in(stand_in: Tree) -> np.ndarray:
    if isinstance(stand_in, ObservationActionReward):
        stand_in = stand_in.observation
    return stand_in.frames if isinstance(stand_in, Frames) else stand_in


def interleaved(parts: Sequence[Tree], batches: int) -> Tree:
    """From each feed's items for all the batches, to each batch's items from all the feeds."""
    if len(parts) == 1:
        return parts[0]

    def join(*leaves: np.ndarray) -> np.ndarray:
        item_shape = leaves[0].shape[1:]
        shares = [leaf.reshape(batches, len(leaf) // batches, *item_shape) for leaf in leaves]
        return np.concatenate(shares, axis=1).reshape(sum(map(len, leaves)), *item_shape)

    return trees.map_leaves(join, *parts)


def padded(data: Tree, batches: int, room: int) -> Tree:
    """`data` holds that many batches. Zeros follow them, up to `room` batches."""
    if batches == room:
        return data
    return trees.map_leaves(lambda leaf: columns.grown(leaf, len(leaf) // batches * room), data)
