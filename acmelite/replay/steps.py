"""The content of a store's pages, and the batches that are assembled from it."""

from collections.abc import Sequence

import numpy as np

from acmelite import trees
from acmelite.adders import Adder
from acmelite.experience import Frames, ObservationActionReward, Records, Trajectory
from acmelite.replay import columns, pages
from acmelite.replay.frames import Compressed, FrameStorage
from acmelite.replay.pages import Items, Layout
from acmelite.trees import Tree


def _outcomes(records: Records) -> Records:
    """All of a step but its observation, and its carry, which only an item's start needs."""
    return records._replace(carry=None, observation=None)


def _trajectory(records: Records, lengths: np.ndarray, carry: Tree) -> Trajectory:
    """From [B, T + 1] records, of which the first `lengths + 1` are real."""
    is_real = (np.arange(records.last.shape[1])[:, None] <= lengths).T
    action, extras = trees.map_leaves(lambda x: x[:, 1:], (records.action, records.extras))
    return Trajectory(
        observation=records.observation,
        first=(records.episode_step == 0) & is_real,
        action=action,
        extras=extras,
        reward=records.reward[:, 1:],
        discount=records.discount[:, 1:],
        mask=is_real[:, 1:] & ~records.last[:, :-1],
        carry=carry,
        previous_reward=records.reward[:, 0],
    )


def _with_last_action_and_reward(observation: Tree, records: Records) -> ObservationActionReward:
    starts_episode = records.episode_step == 0

    def zero_at_starts(leaf: np.ndarray) -> np.ndarray:
        leaf = leaf.copy()
        leaf[starts_episode] = 0
        return leaf

    action = trees.map_leaves(zero_at_starts, records.action)
    return ObservationActionReward(observation, action, zero_at_starts(records.reward))


def _addresses_in(observation: Tree) -> np.ndarray:
    if isinstance(observation, ObservationActionReward):
        observation = observation.observation
    return observation.frames if isinstance(observation, Frames) else observation


def _replace_addresses(observation: Tree, content: Tree) -> Tree:
    if isinstance(observation, ObservationActionReward):
        return observation._replace(
            observation=_replace_addresses(observation.observation, content)
        )
    return Frames(content, observation.episode_step) if isinstance(observation, Frames) else content


class Steps:
    """`record` is one record, for its shapes. One thread at a time may call."""

    def __init__(self, record: Records, layout: Layout, frames: FrameStorage) -> None:
        self.record, self.layout, self.frames = record, layout, frames
        self._template = _outcomes(record)
        leaves = trees.leaves(self._template)
        # A step's outcomes lie together, so that one read from memory fetches them all.
        self._fields = np.dtype([("", leaf.dtype, leaf.shape) for leaf in leaves], align=True)
        self._outcomes = np.zeros((1, layout.page_steps, self._fields.itemsize), np.uint8)

    def _leaves_of(self, outcomes: np.ndarray) -> list[np.ndarray]:
        """Views of [..., bytes] outcomes."""
        fields = outcomes.view(self._fields)[..., 0]
        return [fields[name] for name in self._fields.names or ()]

    def packed(self, records: Records) -> np.ndarray:
        """The outcomes of [E, T] records, as [pages, page_steps, bytes]."""
        leaves = pages.paginated(_outcomes(records), self.layout.page_steps)
        outcomes = np.zeros((len(leaves[0]), *self._outcomes.shape[1:]), np.uint8)
        for field, leaf in zip(self._leaves_of(outcomes), leaves, strict=True):
            field[...] = leaf
        return outcomes

    def write(self, numbers: np.ndarray, records: Records) -> None:
        """Stores [E, T] records, whose observations may be `Compressed`, in those pages."""
        content = records.observation
        if not isinstance(content, Compressed):
            content = pages.paginated(content, self.layout.page_steps)
        self._write_outcomes(numbers, self.packed(records))
        self.frames.write(numbers, content)

    def _write_outcomes(self, numbers: np.ndarray, outcomes: np.ndarray) -> None:
        if (highest := int(numbers.max())) >= len(self._outcomes):
            self._outcomes = columns.grown(self._outcomes, highest + highest // 2 + 1)
        self._outcomes[numbers] = outcomes

    def export(self, numbers: np.ndarray) -> tuple[np.ndarray, Compressed]:
        return self._outcomes[numbers], self.frames.export(numbers)

    def load(self, numbers: np.ndarray, outcomes: np.ndarray, frames: Compressed) -> None:
        """Undoes `export`."""
        self._write_outcomes(numbers, outcomes.reshape(len(numbers), *self._outcomes.shape[1:]))
        self.frames.write(numbers, frames)

    def _addressed(self, items: Items, adder: Adder) -> Trajectory:
        """The items, padded to the adder's length, with addresses in place of observations."""
        addresses, history = self.layout.addresses(items, adder.length), self.layout.history
        steps = self._outcomes.reshape(-1, self._fields.itemsize)
        # In memory, time comes first. NumPy is slow along a short last axis.
        by_time = self._leaves_of(steps.take(addresses.T[history:], axis=0))
        records = trees.unflatten(self._template, [leaf.swapaxes(0, 1) for leaf in by_time])
        observation: Tree = Frames(addresses, records.episode_step) if history else addresses
        if adder.observes_last_action_and_reward:
            observation = _with_last_action_and_reward(observation, records)
        carry = trees.unflatten(self.record.carry, items.carry)
        return _trajectory(records._replace(observation=observation), items.length, carry)

    def _observed(self, data: Tree) -> Tree:
        """Replaces the addresses in a `Trajectory` or a `Transition` with what is stored there."""
        fields = {n: getattr(data, n) for n in data._fields if n.endswith("observation")}
        addresses = [_addresses_in(observation) for observation in fields.values()]
        for (name, old), leaves in zip(fields.items(), self.frames.read(addresses), strict=True):
            new = trees.unflatten(self.record.observation, leaves)
            fields[name] = _replace_addresses(old, new)
        return data._replace(**fields)

    def assemble(
        self, adders: Sequence[Adder], items: Sequence[Items], batches: int, room: int
    ) -> Tree:
        """Batches one after another, each with its share of every adder's items.

        The result has the rows of `room` batches. Those past the real ones are zeros.
        """
        # Adders choose among addresses, so only the observations that they keep are copied.
        by_address = all(adder.only_picks_observations() for adder in adders)
        parts = []
        for adder, own in zip(adders, items, strict=True):
            trajectory = self._addressed(own, adder)
            if not by_address:
                trajectory = trees.map_leaves(np.asarray, self._observed(trajectory))
            parts.append(adder.finish(trajectory))
        data = padded(interleaved(parts, batches), batches, room)
        data = trees.map_leaves(np.ascontiguousarray, data)
        return self._observed(data) if by_address else data


def interleaved(parts: Sequence[Tree], batches: int) -> Tree:
    """From each feed's rows for all the batches, to each batch's rows from all the feeds."""

    def join(*leaves: np.ndarray) -> np.ndarray:
        shape = leaves[0].shape[1:]
        shares = [leaf.reshape(batches, len(leaf) // batches, *shape) for leaf in leaves]
        return np.concatenate(shares, axis=1).reshape(sum(map(len, leaves)), *shape)

    return parts[0] if len(parts) == 1 else trees.map_leaves(join, *parts)


def padded(data: Tree, batches: int, room: int) -> Tree:
    if batches == room:
        return data
    return trees.map_leaves(lambda leaf: columns.grown(leaf, len(leaf) // batches * room), data)
