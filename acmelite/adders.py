"""How the steps of one environment become items.

An adder holds no state. It says where items lie in the stream of steps, and what form a batch of
them takes. Items refer to shared chunks of steps, so overlapping ones store nothing twice.
"""

import abc
import dataclasses
from typing import NamedTuple

import numpy as np

from acmelite import trees
from acmelite.errors import ConfigError, RunError
from acmelite.experience import Frames, Trajectory, Transition

__all__ = ["Episodes", "Sequences", "Transitions", "Unrolls"]


class Cut(NamedTuple):
    length: int  # Transitions in the item. With 0 there is no item.
    advance: int  # The next item starts this many steps on.


class Adder(abc.ABC):
    length: int
    """The most transitions in an item. Shorter items are padded to it."""

    def __post_init__(self) -> None:
        if not 1 <= self.steps_per_item <= self.length:
            raise ConfigError(f"{self} needs a length of 1 or more, and a period from 1 up to it.")

    @property
    def steps_per_item(self) -> int:
        """How many new steps an item brings, at most."""
        return self.length

    @property
    def frames_per_item(self) -> int:
        """How many of an item's observations a loss takes gradients through."""
        return self.length

    @abc.abstractmethod
    def cut(self, last: list[bool]) -> Cut | None:
        """The item that starts at the first of these observations, or None until more arrive.

        `last` says which of them end an episode. It has from 2 to `length + 1` entries.
        """

    def finish(self, batch: Trajectory) -> trees.Tree:
        """Turns padded items into what the learner gets."""
        return batch


@dataclasses.dataclass
class Unrolls(Adder):
    """Back-to-back pieces of `length` transitions, across the ends of episodes."""

    length: int

    def cut(self, last: list[bool]) -> Cut | None:
        return Cut(self.length, self.length) if len(last) > self.length else None


@dataclasses.dataclass
class Sequences(Adder):
    """Pieces of one episode that start every `period` steps. An episode's last one is padded."""

    length: int
    period: int

    @property
    def steps_per_item(self) -> int:
        return self.period

    def cut(self, last: list[bool]) -> Cut | None:
        if True in last:
            end = last.index(True)
            return Cut(end, max(end, 1))
        return Cut(self.length, self.period) if len(last) > self.length else None


@dataclasses.dataclass
class Episodes(Adder):
    """Whole episodes of at most `length` transitions. Padding is added on sampling, not stored."""

    length: int

    def cut(self, last: list[bool]) -> Cut | None:
        if True not in last and len(last) > self.length:
            raise RunError(
                f"An episode outgrew Episodes(length={self.length}). Raise the length, or use "
                "Sequences to store long episodes in pieces."
            )
        return Sequences(self.length, self.length).cut(last)


@dataclasses.dataclass
class Transitions(Adder):
    """A `Transition` from every step, over `length` steps or to the episode's end.

    Rewards are clipped to `max_abs_reward`, unless it is 0, before they are summed.
    """

    length: int
    discount: float
    max_abs_reward: float = 0

    @property
    def steps_per_item(self) -> int:
        return 1

    @property
    def frames_per_item(self) -> int:
        return 1

    def cut(self, last: list[bool]) -> Cut | None:
        if True in last:
            return Cut(last.index(True), 1)
        return Cut(self.length, 1) if len(last) > self.length else None

    def finish(self, batch: Trajectory) -> Transition:
        discounts = np.where(batch.mask, self.discount * batch.discount, 1).cumprod(axis=1)
        limit = self.max_abs_reward or np.inf
        clipped = batch.reward.clip(-limit, limit)
        rewards = clipped[:, 0] + (clipped[:, 1:] * discounts[:, :-1]).sum(axis=1)
        lengths = batch.mask.sum(axis=1)
        action, extras = trees.map_leaves(lambda x: x[:, 0], (batch.action, batch.extras))
        return Transition(
            observation=_observations_at(batch.observation, np.zeros_like(lengths)),
            action=action,
            extras=extras,
            reward=rewards.astype(np.float32),
            discount=discounts[:, -1].astype(np.float32),
            next_observation=_observations_at(batch.observation, lengths),
        )


def _observations_at(observation: trees.Tree, times: np.ndarray) -> trees.Tree:
    rows = np.arange(len(times))
    if not isinstance(observation, Frames):
        return trees.map_leaves(lambda x: x[rows, times], observation)
    frames, episode_step = observation
    stack = np.arange(frames.shape[1] - episode_step.shape[1] + 1)
    return Frames(frames[rows[:, None], times[:, None] + stack], episode_step[rows, times])
