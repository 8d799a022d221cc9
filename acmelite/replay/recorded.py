"""Recorded episodes, in the form in which actors send theirs."""

from collections.abc import Iterator, Sequence

import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees, turns
from acmelite.errors import ConfigError
from acmelite.experience import Episode, Records
from acmelite.replay import columns
from acmelite.trees import Tree

# A policy's extra of this name is the action that it would have taken without exploring.
GREEDY_ACTION = "greedy"


def _write(spec: Tree, values: Sequence[Tree], target: Tree, start: int, name: str) -> None:
    for step, value in enumerate(values):
        specs.write(spec, value, target, start + step, f"{name}[{step}]")


def _as_records(
    episode: Episode, name: str, spec: specs.EnvironmentSpec, record: Records
) -> Records:
    """A record holds an observation with what led to it, so the first has no action or reward."""
    observations, actions, rewards, terminated = episode
    length = len(observations)
    if length < 2 or len(actions) != length - 1 or len(rewards) != length - 1:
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
    has_greedy_action = isinstance(records.extras, dict) and GREEDY_ACTION in records.extras
    if turns.is_turn_based(spec) and has_greedy_action:
        # A demonstrator does not explore, so the greedy move is the one that was made.
        records.extras[GREEDY_ACTION][:] = records.action
    records.episode_step[:] = np.arange(length)
    records.discount[:] = 1
    records.last[-1] = True
    if terminated:
        records.discount[-1] = 0
    return records


def to_records(
    episodes: Sequence[Episode], spec: specs.EnvironmentSpec, record: Records, unroll_length: int
) -> Iterator[Records]:
    """The episodes as [1, unroll_length] unrolls of one environment. The first may be shorter.

    They have the shapes of `record`. The policy's carry and extras are zero, but for a team's
    greedy move.
    """
    each_episode = [
        _as_records(episode, f"episodes[{index}]", spec, record)
        for index, episode in enumerate(episodes)
    ]
    records = columns.joined(each_episode)
    del each_episode  # Demonstrations can be large, and this generator would keep both copies.
    for stop in reversed(range(len(records.last), 0, -unroll_length)):
        unroll = columns.rows_of(records, slice(max(stop - unroll_length, 0), stop))
        yield trees.map_leaves(lambda leaf: leaf[None], unroll)
