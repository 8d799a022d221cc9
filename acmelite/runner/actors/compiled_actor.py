"""The actor node for JAX environments. It answers as `Actor` does, with one call per unroll."""

import dataclasses
import os
import time
from collections.abc import Sequence

import jax
import numpy as np

from acmelite import launch, trees
from acmelite.environments import jax_dynamics
from acmelite.experience import Records
from acmelite.runner import jax_setup
from acmelite.runner.actors import compiled_group
from acmelite.runner.actors.actor import Effort, Unroll
from acmelite.runner.actors.base import BaseActor
from acmelite.runner.actors.compiled_group import Scorekeeper
from acmelite.runner.actors.compiled_unroll import CompiledUnroll, GroupState
from acmelite.runner.actors.journal import Bookmark
from acmelite.runner.experiment import Experiment
from acmelite.system import activity, interrupts
from acmelite.trees import Tree


@dataclasses.dataclass
class _OpenGroup:
    state: GroupState  # In NumPy.
    scorekeeper: Scorekeeper
    is_fresh: bool = False  # Its episodes have just begun, and no unroll has told of that.
    problem: str | None = None


class CompiledActor(BaseActor):
    """By default it acts on the CPU, so that placement changes no bit."""

    def __init__(
        self,
        experiment: Experiment,
        shards: Sequence[launch.Handle] = (),
        device: jax.Device | None = None,
    ) -> None:
        jax_setup.start(experiment.compute)
        super().__init__(experiment, shards)
        device = jax.local_devices(backend="cpu")[0] if device is None else device
        compute = jax_setup.for_acting(experiment.compute, device)
        self._settings = experiment.settings
        self._unroll = CompiledUnroll(experiment)
        self._begin = jax_setup.Compiled("the first reset", self._begun, compute, device)
        self._play = jax_setup.Compiled("the unroll", self._unroll.play, compute, device)
        self._groups: dict[int, _OpenGroup] = {}

    def close(self) -> None:
        """JAX environments hold nothing but arrays."""

    def _begun(self, episode_seeds: jax.Array) -> tuple[GroupState, jax.Array]:
        state = self._unroll.begin(episode_seeds)
        tick = state.environments
        return state, self._unroll.dynamics.faults(tick.observation, tick.reward)

    def open(self, index: int, bookmark: Bookmark) -> None:
        """Brings a group to its bookmark. If it cannot, new episodes begin."""
        indices = self._rollout.environments(index)
        seeds = self._unroll.episode_seeds(np.array(indices), bookmark.tick)
        with activity.doing("resetting environments"):
            begun, faults = jax.device_get(self._begin(seeds))
        cursor = bookmark.cursor
        problem = None
        if cursor is not None:
            if state := compiled_group.state_at(cursor, begun):
                scorekeeper = Scorekeeper(indices, cursor.tick, cursor.episode_return)
                self._groups[index] = _OpenGroup(state, scorekeeper)
                return
            problem = "the environment's state has other arrays than the saved one"
        jax_dynamics.raise_first_fault(faults[:, None], indices, bookmark.tick)
        scorekeeper = Scorekeeper(indices, bookmark.tick + 1, np.zeros(len(indices)))
        self._groups[index] = _OpenGroup(begun, scorekeeper, is_fresh=True, problem=problem)

    def unroll(self, index: int, version: int, params: Tree, compress: bool = False) -> Unroll:
        """Plays the group's next `unroll_length` ticks."""
        version, params = self._newest(version, params)
        group = self._groups[index]
        arguments = params, group.state, self._unroll.counters(index, group.scorekeeper.tick)
        play = self._play.prepare(*arguments)  # This is outside the time that placement goes by.

        start = time.perf_counter()
        cpu_seconds_before = time.process_time()
        with activity.doing("unrolling the compiled environments"), interrupts.interruptible():
            state, records, faults = jax.tree.map(np.asarray, play(*arguments))
        episodes = group.scorekeeper.follow(
            records.reward, records.episode_step, records.last, faults
        )
        if self._settings.info_keys:  # The run then says that none of them has come.
            episodes = episodes._replace(infos=[{}] * len(episodes.scores))
        if group.is_fresh:
            records = self._after_first_record(group.state, records)
        if compress:
            records = records._replace(observation=self._compressed(index, records.observation))
        self._groups[index] = _OpenGroup(state, group.scorekeeper)
        total_cpu_seconds = time.process_time()
        effort = Effort(
            environment_seconds=time.perf_counter() - start,
            policy_seconds=0.0,  # It is part of the same call.
            cpu_seconds=total_cpu_seconds - cpu_seconds_before,
            total_cpu_seconds=total_cpu_seconds,
            process_id=os.getpid(),
            environment_bytes=trees.nbytes(state),
        )
        return Unroll(
            records=records,
            fresh=group.is_fresh,
            problem=group.problem,
            cursor=group.scorekeeper.cursor(state),
            episodes=episodes,
            version=version,
            effort=effort,
            host_difference=self._host_difference,
        )

    def _after_first_record(self, begun: GroupState, records: Records) -> Records:
        """Puts the record that starts the episodes in front. No action led to it."""
        action, extras = trees.map_leaves(
            lambda leaf: np.zeros_like(leaf[:, 0]), (records.action, records.extras)
        )
        first = self._unroll.record(begun.environments, begun.carry, action, extras)
        return trees.map_leaves(
            lambda one, later: np.concatenate([one[:, None], later], axis=1), first, records
        )
