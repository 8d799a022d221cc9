"""How the steps of one environment become items.

An adder holds no state. It says where items lie in the stream of steps, and what form a batch of
them takes. Items refer to shared pages of steps, so overlapping ones store nothing twice.

`cut` states an adder's rule for one item. `cut_all` applies it to a whole unroll at once.
"""

import abc
import dataclasses
from typing import NamedTuple

import numpy as np

from acmelite import trees
from acmelite.errors import ConfigError, RunError
from acmelite.experience import Frames, ObservationActionReward, Trajectory, Transition

__all__ = ["Episodes", "Sequences", "Transitions", "Unrolls", "WithLastActionAndReward"]


class Cut(NamedTuple):
    length: int  # Transitions in the item. With 0 there is no item.
    advance: int  # The next item starts this many steps on.


class Cuts(NamedTuple):
    """Items in [E, n] observations, ordered by row and then by start."""

    rows: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    next_starts: np.ndarray  # [E] Where each row's first unfinished item starts.


class Adder(abc.ABC):
    length: int
    """The most transitions in an item. Shorter items are padded to it."""

    observes_last_action_and_reward = False
    """Whether each observation that `finish` gets is an `ObservationActionReward`."""

    def __init_subclass__(cls) -> None:
        if "cut" in vars(cls) and "cut_all" not in vars(cls):
            cls.cut_all = Adder.cut_all  # type: ignore[method-assign]  # It follows the new rule.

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

    def cut_all(self, last: np.ndarray, starts: np.ndarray) -> Cuts:
        """Every item that `cut` finds in [E, n] observations, from each row's start onwards."""
        items, next_starts = [], []
        for row, start in enumerate(starts.tolist()):
            ends = last[row].tolist()
            while len(ends) - start >= 2 and (cut := self.cut(ends[start:][: self.length + 1])):
                if cut.length:
                    items.append((row, start, cut.length))
                start += cut.advance
            next_starts.append(start)
        rows, item_starts, lengths = np.array(items, np.int64).reshape(-1, 3).T
        return Cuts(rows, item_starts, lengths, np.array(next_starts))

    def finish(self, batch: Trajectory) -> trees.Tree:
        """Turns padded items into what the learner gets."""
        return batch

    def only_picks_observations(self) -> bool:
        """Whether `finish` is known to choose among observations without looking into them."""
        return type(self).finish in (Adder.finish, Transitions.finish)


def _steps_to_end(last: np.ndarray, beyond: int) -> np.ndarray:
    """From each observation to its episode's last. It is over `beyond` if that has not come."""
    times = np.arange(last.shape[1])
    ends = np.where(last, times, len(times) + beyond)
    return np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1] - times


def _cuts_at(is_start: np.ndarray, to_end: np.ndarray, length: int) -> Cuts:
    """Items of up to `length` transitions within an episode, wherever they start and are whole."""
    times, lengths = np.arange(is_start.shape[1]), np.minimum(to_end, length)
    is_whole = times + np.maximum(lengths, 1) < len(times)
    rows, starts = (is_item := is_start & is_whole & (lengths > 0)).nonzero()
    return Cuts(rows, starts, lengths[is_item], (is_start & ~is_whole).argmax(axis=1))


@dataclasses.dataclass
class Unrolls(Adder):
    """Back-to-back pieces of `length` transitions, across the ends of episodes."""

    length: int

    def cut(self, last: list[bool]) -> Cut | None:
        return Cut(self.length, self.length) if len(last) > self.length else None

    def cut_all(self, last: np.ndarray, starts: np.ndarray) -> Cuts:
        counts = np.maximum(last.shape[1] - 1 - starts, 0) // self.length
        rows, nth = (np.arange(counts.max()) < counts[:, None]).nonzero()
        lengths = np.full(len(rows), self.length)
        return Cuts(rows, starts[rows] + nth * self.length, lengths, starts + counts * self.length)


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

    def cut_all(self, last: np.ndarray, starts: np.ndarray) -> Cuts:
        times, to_end = np.arange(last.shape[1]), _steps_to_end(last, self.length)
        episode_starts = np.maximum.accumulate(np.where(last, times + 1, 0), axis=1)
        age = times - np.maximum(episode_starts, starts[:, None])
        # A sequence follows another only if that one did not reach the episode's end.
        follows = (age > 0) & (age % self.period == 0) & (to_end + self.period > self.length)
        is_start = (age == 0) | follows | (last & (times >= starts[:, None]))
        return _cuts_at(is_start, to_end, self.length)


@dataclasses.dataclass
class Episodes(Adder):
    """Whole episodes of at most `length` transitions. Padding is added on sampling, not stored."""

    length: int

    def _outgrown(self) -> RunError:
        return RunError(
            f"An episode outgrew Episodes(length={self.length}). Raise the length, or use "
            "Sequences to store long episodes in pieces."
        )

    def cut(self, last: list[bool]) -> Cut | None:
        if True not in last and len(last) > self.length:
            raise self._outgrown()
        return Sequences(self.length, self.length).cut(last)

    def cut_all(self, last: np.ndarray, starts: np.ndarray) -> Cuts:
        cuts = Sequences(self.length, self.length).cut_all(last, starts)
        if not last[cuts.rows, cuts.starts + cuts.lengths].all():
            raise self._outgrown()
        return cuts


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

    def cut_all(self, last: np.ndarray, starts: np.ndarray) -> Cuts:
        is_start = np.arange(last.shape[1]) >= starts[:, None]
        return _cuts_at(is_start, _steps_to_end(last, self.length), self.length)

    def finish(self, batch: Trajectory) -> Transition:
        limit = self.max_abs_reward
        rewards = batch.reward.clip(-limit, limit) if limit else batch.reward
        discounts = np.where(batch.mask, self.discount * batch.discount, 1)
        later_rewards, discount = 0, discounts[:, 0]
        for step in range(1, self.length):
            later_rewards = later_rewards + discount * rewards[:, step]
            discount = discount * discounts[:, step]
        action, extras = trees.map_leaves(lambda x: x[:, 0], (batch.action, batch.extras))
        return Transition(
            observation=_first_observations(batch.observation),
            action=action,
            extras=extras,
            reward=np.asarray(rewards[:, 0] + later_rewards, np.float32),
            discount=np.asarray(discount, np.float32),
            next_observation=_observations_at(batch.observation, batch.mask.sum(axis=1)),
        )


@dataclasses.dataclass
class WithLastActionAndReward(Adder):
    """The items of `inner`, with an `ObservationActionReward` in place of each observation.

    It stores nothing more, as every record holds the action and the reward that led to it.
    """

    inner: Adder
    observes_last_action_and_reward = True

    def __post_init__(self) -> None:
        if not isinstance(self.inner, Adder):
            raise ConfigError(
                f"WithLastActionAndReward wraps an adder, but got {self.inner!r}. Give one such "
                "as adders.Unrolls(20)."
            )
        self.length = self.inner.length

    @property
    def steps_per_item(self) -> int:
        return self.inner.steps_per_item

    @property
    def frames_per_item(self) -> int:
        return self.inner.frames_per_item

    def cut(self, last: list[bool]) -> Cut | None:
        return self.inner.cut(last)

    def cut_all(self, last: np.ndarray, starts: np.ndarray) -> Cuts:
        return self.inner.cut_all(last, starts)

    def finish(self, batch: Trajectory) -> trees.Tree:
        return self.inner.finish(batch)

    def only_picks_observations(self) -> bool:
        is_own_finish = type(self).finish is not WithLastActionAndReward.finish
        return not is_own_finish and self.inner.only_picks_observations()


def _first_observations(observation: trees.Tree) -> trees.Tree:
    if isinstance(observation, ObservationActionReward):
        return ObservationActionReward(*map(_first_observations, observation))
    if not isinstance(observation, Frames):
        return trees.map_leaves(lambda x: x[:, 0], observation)
    frames, episode_step = observation
    return Frames(frames[:, : frames.shape[1] - episode_step.shape[1] + 1], episode_step[:, 0])


def _observations_at(observation: trees.Tree, times: np.ndarray) -> trees.Tree:
    if isinstance(observation, ObservationActionReward):
        return ObservationActionReward(*(_observations_at(part, times) for part in observation))
    rows = np.arange(len(times))
    if not isinstance(observation, Frames):
        return trees.map_leaves(lambda x: x[rows, times], observation)
    frames, episode_step = observation
    stack = np.arange(frames.shape[1] - episode_step.shape[1] + 1)
    return Frames(frames[rows[:, None], times[:, None] + stack], episode_step[rows, times])
