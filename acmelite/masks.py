"""Action masks: which actions a state allows.

A mask is one flat array of booleans, with an entry for each value of each discrete element of the
action, in order. It travels beside the observation, in a `MaskedObservation`.
"""

import numpy as np
from dm_env import specs as dm_specs

from acmelite import trees
from acmelite.errors import SpecError
from acmelite.experience import Array, MaskedObservation, ObservationActionReward
from acmelite.trees import Tree

KEY = "action_mask"  # In an observation that is a dict, and in an info.
METHOD = "action_masks"

_OR_IGNORE = "To ignore the masks, add --noaction_masks, or use factory.without_action_masks()."


def choice_counts(action: Tree) -> list[int]:
    """How many values each discrete element of an action's spec has."""
    counts: list[int] = []
    for leaf in trees.leaves(action):
        if isinstance(leaf, dm_specs.BoundedArray) and leaf.dtype.kind != "f":
            each = leaf.maximum.astype(np.int64) - leaf.minimum.astype(np.int64) + 1
            counts += np.broadcast_to(each, leaf.shape).ravel().tolist()
    return counts


def of(observation: Tree) -> Array | None:
    """The mask that came with an observation, or with a batch of them."""
    if isinstance(observation, ObservationActionReward):
        observation = observation.observation
    return observation.action_mask if isinstance(observation, MaskedObservation) else None


def without(observation: Tree) -> Tree:
    """The environment's own observation, or its spec."""
    return observation.observation if isinstance(observation, MaskedObservation) else observation


def is_in(observation: Tree) -> bool:
    """Whether an environment's own observation, or its spec, has the mask under `KEY`."""
    return isinstance(observation, dict) and KEY in observation


class Reader:
    """Checks the masks that an environment or a user gives, for the action of this spec."""

    def __init__(self, action: Tree) -> None:
        counts = choice_counts(action)
        self.size = sum(counts)
        self._starts = np.cumsum([0, *counts[:-1]])

    def newest(self, entry: Tree) -> Tree:
        """From an observation's entry. A wrapper that stacks observations stacks their masks."""
        if not isinstance(entry, list):
            parts = [np.asarray(part) for part in trees.leaves(entry)]
        else:
            parts = [np.asarray(entry)]
        if all(part.ndim > 1 for part in parts):
            latest = [part[-1] for part in parts]
            if sum(part.size for part in latest) == self.size:
                return tuple(latest)
        return entry

    def read(self, mask: Tree, is_last: bool = False) -> np.ndarray:
        """As a new bool [size] array. An episode's last state may have no mask, or an empty one.

        Every action then counts as legal there, so that its value is a number.
        """
        if mask is None and is_last:
            return np.ones(self.size, bool)
        legal = self._flat(mask)
        has_choice = np.logical_or.reduceat(legal, self._starts)
        if has_choice.all():
            return legal
        if is_last:
            return np.ones(self.size, bool)
        where = f" for element {has_choice.argmin()} of the action" if len(has_choice) > 1 else ""
        raise SpecError(
            f"The action mask allows no action{where}, and the episode is not over. Every state "
            "needs a legal action: end the episode there, or allow an action that passes."
        )

    def _flat(self, mask: Tree) -> np.ndarray:
        is_list_of_numbers = isinstance(mask, list) and all(map(np.isscalar, mask))
        parts = [mask] if is_list_of_numbers else trees.leaves(mask)
        if not parts:
            raise SpecError(f"The action mask is missing. Give one in every state. {_OR_IGNORE}")
        flat = np.concatenate([np.ravel(part) for part in parts])
        if flat.size != self.size:
            raise SpecError(
                f"The action mask has {flat.size} entries, and needs {self.size}: one for each "
                f"value of the action. {_OR_IGNORE}"
            )
        if flat.dtype == bool:
            return flat
        if flat.dtype.kind not in "iuf" or ((flat != 0) & (flat != 1)).any():
            raise SpecError(
                "The action mask must be 1 or True for a legal action, and 0 or False for any "
                f"other, but it is {np.array2string(flat, threshold=16)}. {_OR_IGNORE}"
            )
        return flat.astype(bool)

    def attach(
        self, observation: Tree, action_mask: Tree = None, is_last: bool = False
    ) -> MaskedObservation:
        """One observation of a user's, with `action_mask`, or else with the mask that it has."""
        own = without(observation)
        if action_mask is None:
            action_mask = of(observation)
        if action_mask is None and is_in(own):
            action_mask = self.newest(own[KEY])
        if action_mask is None and not is_last:
            raise SpecError(
                "This agent goes by action masks, and the observation came without one. Pass "
                "action_mask= to a policy's act(), or else give "
                "acmelite.experience.MaskedObservation(observation, action_mask)."
            )
        return MaskedObservation(own, self.read(action_mask, is_last))
