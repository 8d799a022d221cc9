"""Recorded episodes, in the form in which actors send theirs."""

from collections.abc import Iterator, Sequence

import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees
from acmelite.errors import ConfigError
from acmelite.experience import Episode, Records

_CHUNK_STEPS = 20


def _write(values: Sequence[trees.Tree], target: trees.Tree, start: int, name: str) -> None:
    spec = trees.map_leaves(lambda x: dm_specs.Array(x.shape[1:], x.dtype), target)
    for step, value in enumerate(values):
        specs.write(spec, value, target, start + step, f"{name}[{step}]")


def to_records(episodes: Sequence[Episode], record: Records) -> Iterator[Records]:
    """Pieces with the shapes of `record`. The policy's carry and extras are zero."""
    for index, (observations, actions, rewards, terminated) in enumerate(episodes):
        length, name = len(observations), f"episodes[{index}]"
        if not length - 1 == len(actions) == len(rewards) >= 1:
            raise ConfigError(
                f"{name} has {length} observations, {len(actions)} actions and {len(rewards)} "
                "rewards. Give one observation more than actions, and a reward for each action."
            )
        records = specs.zeros(record, length)
        _write(observations, records.observation, 0, f"{name}.observations")
        _write(actions, records.action, 1, f"{name}.actions")
        _write(rewards, records.reward, 1, f"{name}.rewards")
        records.episode_step[:], records.discount[:] = np.arange(length), 1
        records.last[-1], records.discount[-1] = True, not terminated
        for start in range(0, length, _CHUNK_STEPS):
            yield trees.map_leaves(lambda x, start=start: x[start : start + _CHUNK_STEPS], records)
