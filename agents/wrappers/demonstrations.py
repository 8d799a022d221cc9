"""Demonstrations, mixed into every batch from a table of their own."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from acmelite import replay, specs, trees
from acmelite.agents.wrappers.base import Wrapper
from acmelite.builder import Feed
from acmelite.config import setting
from acmelite.errors import ConfigError, SpecError
from acmelite.experience import Episode
from acmelite.specs import EnvironmentSpec


def _as_observed(spec: EnvironmentSpec, episode: Episode, name: str) -> Episode:
    """With an action mask beside each observation if the agent goes by them, and else with none."""
    last_step = len(episode.observations) - 1
    observations = []
    for step, observation in enumerate(episode.observations):
        try:
            observations.append(specs.as_observed(spec, observation, is_last=step == last_step))
        except SpecError as error:
            raise SpecError(f"{name}.observations[{step}] cannot be used. {error}") from None
    return episode._replace(observations=observations)


@dataclasses.dataclass(frozen=True)
class Demonstrations(Wrapper):
    """The agent's own adder cuts `episodes` into items, which are then drawn uniformly.

    They come with zero extras, which IMPALA and PPO read as an expert who was certain, and with a
    zero carry. SAD announces the demonstrated move. The batch keeps its size, and the agent's table
    its samples per insert.
    """

    episodes: Sequence[Episode] = dataclasses.field(repr=False)
    ratio: float = setting(0.25, "The share of each batch that they fill.", above=0, maximum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "episodes", tuple(self.episodes))
        if not self.episodes or not all(isinstance(item, Episode) for item in self.episodes):
            raise ConfigError("Demonstrations needs a list of one or more wrappers.Episode.")

    def hyperparameters(self) -> dict[str, Any]:
        digest = hashlib.sha256()
        for leaf in trees.leaves(self.episodes):
            digest.update(np.asarray(leaf).tobytes())
        return super().hyperparameters() | {"episodes": digest.hexdigest()}

    def make_feeds(self, spec: EnvironmentSpec) -> list[Feed]:
        feeds = self.inner.make_feeds(spec)
        own, *others = feeds
        size = sum(feed.batch_size for feed in feeds)
        count = round(self.ratio * size)
        if not 0 < count < own.batch_size:
            raise ConfigError(
                f"ratio={self.ratio} gives {count} demonstrations in a batch of {size}, which "
                f"needs from 1 to {own.batch_size - 1}. Change the ratio, or raise batch_size."
            )
        steps = sum(len(episode.observations) for episode in self.episodes)
        selectors = replay.selectors
        limiter = replay.rate_limiters.MinSize(1)
        capacity = max(steps // own.adder.steps_per_item + len(self.episodes), count)
        table = replay.Table(
            "demonstrations", selectors.Uniform(), selectors.Fifo(), capacity, limiter
        )
        episodes = tuple(
            _as_observed(spec, episode, f"episodes[{index}]")
            for index, episode in enumerate(self.episodes)
        )
        shown = Feed(table, own.adder, count, episodes=episodes)
        return [own._replace(batch_size=own.batch_size - count), *others, shown]
