"""Recorded episodes, in the form in which actors send theirs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees, turns
from acmelite.errors import ConfigError
from acmelite.experience import Episode, Records
from acmelite.replay import columns

# A policy's extra of this name is the action that it would have taken without exploring.
GREEDY_ACTION = "greedy"


def _write(
    spec: trees.Tree, values: Sequence[Any], target: trees.Tree, start: int, name: str
) -> None:
    for step, value in enumerate(values):
        specs.write(spec, value, target, start + step, f"{name}[{step}]")


def _announce_moves(records: Records) -> None:
    """A demonstrator does not explore, so the greedy move is the one that was made."""
    if GREEDY_ACTION in records.extras:
        records.extras[GREEDY_ACTION][:] = records.action


def _each_episode(
    episodes: Sequence[Episode], spec: specs.EnvironmentSpec, record: Records
) -> Iterator[Records]:
    for index, (observations, actions, rewards, terminated) in enumerate(episodes):
        length, name = len(observations), f"episodes[{index}]"
        if not length - 1 == len(actions) == len(rewards) >= 1:
            raise ConfigError(
                f"{name} has {length} observations, {len(actions)} actions and {len(rewards)} "
                "rewards. Give one observation more than actions, and a reward for each action."
            )
        records = specs.zeros(record, length)
        _write(spec.observation, observations, records.observation, 0, f"{name}.observations")
        _write(spec.action, actions, records.action, 1, f"{name}.actions")
        _write(dm_specs.Array((), np.float32), rewards, records.reward, 1, f"{name}.rewards")
        if not np.isfinite(records.reward).all():
            raise ConfigError(f"{name} has a reward that is not finite. Correct it, or drop it.")
        if turns.is_turn_based(spec) and isinstance(records.extras, dict):
            _announce_moves(records)
        records.episode_step[:], records.discount[:] = np.arange(length), 1
        records.last[-1], records.discount[-1] = True, not terminated
        yield records


def to_records(
    episodes: Sequence[Episode], spec: specs.EnvironmentSpec, record: Records, unroll_length: int
) -> Iterator[Records]:
    """The episodes as [1, unroll_length] unrolls of one environment. The first may be shorter.

    They have the shapes of `record`. The policy's carry and extras are zero, but for a team's
    greedy move.
    """
    records = columns.joined(list(_each_episode(episodes, spec, record)))
    for stop in reversed(range(len(records.last), 0, -unroll_length)):
        steps = slice(max(stop - unroll_length, 0), stop)
        yield trees.map_leaves(lambda leaf, steps=steps: leaf[None, steps], records)
