"""The actor node: unrolls groups of environments with the parameters that it is sent."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import psutil

from acmelite import seeding, trees
from acmelite.environments import EnvironmentFactory, probe
from acmelite.errors import RunError
from acmelite.experience import Records
from acmelite.replay import frames, pages
from acmelite.runner import jax_setup
from acmelite.runner.actors.group import Endings, Group, restarted
from acmelite.runner.actors.journal import Bookmark, Cursor
from acmelite.runner.actors.policy import Acting
from acmelite.runner.actors.stepper import RemoteFactory
from acmelite.runner.experiment import Experiment
from acmelite.runner.storage import identity
from acmelite.system import activity, host
from acmelite.trees import Tree


class Episodes(NamedTuple):
    """The episodes that ended in an unroll, in the order in which they did."""

    scores: np.ndarray
    lengths: np.ndarray


class Effort(NamedTuple):
    """What an unroll cost. Times are in seconds."""

    environment: float
    policy: float
    cpu: float  # Of the whole process, during the unroll.
    total_cpu: float  # Of the whole process, since it started.
    process: int
    environment_bytes: int  # What the process grew by when the group was built.


class Unroll(NamedTuple):
    records: Records  # [environments, ticks]. The observations may be `frames.Compressed`.
    fresh: bool  # The records start with new episodes, and are one tick longer.
    problem: str | None  # Why the group could not go on from its bookmark.
    cursor: Cursor
    episodes: Episodes
    version: int  # The learner steps behind the parameters.
    effort: Effort
    foreign: str | None = None  # How this host differs from the launching one, if it does.
    findings: probe.Findings | None = None  # With the first unroll after group 0 was built.


@dataclasses.dataclass
class _Playing:
    group: Group
    carry: Tree
    fresh: bool
    problem: str | None
    memory: int
    findings: probe.Findings | None = None
    warm: bool = False


class Actor:
    def __init__(self, experiment: Experiment) -> None:
        jax_setup.start(experiment.compute)
        self._experiment, self._rollout = experiment, experiment.builder.make_rollout()
        self._acting = Acting(
            experiment.builder, experiment.spec, experiment.compute, self._rollout.group_size
        )
        self._groups: dict[int, _Playing] = {}
        self._newest: tuple[int, Tree] = (-1, None)
        self._foreign = identity.foreign(experiment.config) if experiment.cluster_cores else None

    def _environments(self, index: int) -> EnvironmentFactory:
        return self._experiment.environment

    def _policy(
        self, index: int, version: int, params: Tree
    ) -> contextlib.AbstractContextManager[Callable[..., Any]]:
        """Gives `Acting` with its parameters, for one unroll."""
        return contextlib.nullcontext(functools.partial(self._acting, self._acting.load(params)))

    def _cpu_seconds(self) -> float:
        return time.process_time()

    def close(self) -> None:
        for playing in list(self._groups.values()):
            playing.group.close()

    def open(self, index: int, bookmark: Bookmark) -> None:
        """Builds a group, and brings it to its bookmark if it can."""
        settings, process = self._experiment.settings, psutil.Process()
        at_once = self._rollout.num_groups if settings.run_distributed else 1
        threads, before = max(host.cores() // at_once, 1), process.memory_info().rss
        indices, factory = self._rollout.environments(index), self._environments(index)
        findings = _examine(factory) if index == 0 else None
        group = Group(factory, indices, settings.seed, threads)
        memory = max(process.memory_info().rss - before, 0)
        problem = group.restore(bookmark) if bookmark.cursor else None
        if bookmark.cursor and not problem:
            carry, fresh = bookmark.cursor.carry, False
        else:
            if problem:
                group.close()
                group = Group(factory, indices, settings.seed, threads)
            group.begin_anew(bookmark)
            carry, fresh = self._acting.initial_carry, True
        self._groups[index] = _Playing(group, carry, fresh, problem, memory, findings)

    def offer(self, version: int, params: Tree) -> None:
        """Newer parameters for the unrolls that have not started. Only the free schedule does."""
        self._newest = version, params

    def _numbers(self, group: Group) -> np.ndarray:
        """The policy's `numbers` for each tick of an unroll, without the episode's step."""
        length, seed = self._rollout.unroll_length, self._experiment.settings.seed
        index, tick = np.array(group.indices), group.tick + np.arange(length)[:, None]
        numbers = np.zeros((length, len(index), 5), np.uint32)
        numbers[..., 1], numbers[..., 2] = index, tick - 1
        numbers[..., 3:] = seeding.key_data(seed, seeding.Purpose.POLICY, index, tick)
        return numbers

    def unroll(self, index: int, version: int, params: Tree, compress: bool = False) -> Unroll:
        version, params = max((version, params), self._newest, key=lambda pair: pair[0])
        with self._policy(index, version, params) as act:
            unroll = self._unroll(index, version, act)
        if not compress:
            return unroll
        leaves = pages.paginated(unroll.records.observation, self._rollout.unroll_length)
        return unroll._replace(records=unroll.records._replace(observation=frames.compress(leaves)))

    def _unroll(self, index: int, version: int, act: Callable[..., Any]) -> Unroll:
        playing = self._groups[index]
        group, carry, kept = playing.group, playing.carry, self._acting.recorded
        ticks, endings, numbers = [], [], self._numbers(group)
        if not playing.warm:  # Compiles outside the time that placement goes by.
            _, extras, _ = act(carry, group.observations, numbers[0], group.reward)
            if playing.fresh:
                ticks.append(_record(group, kept(carry), group.no_action, _zeroed(extras)))
        policy_seconds, start, start_cpu = 0.0, time.perf_counter(), self._cpu_seconds()
        with activity.doing("choosing actions"):
            for row in numbers:
                row[:, 0], before = group.episode_step, time.perf_counter()
                action, extras, new_carry = act(carry, group.observations, row, group.reward)
                policy_seconds += time.perf_counter() - before
                restarting = group.last
                group.step(action)
                ticks.append(_record(group, kept(carry), action, extras))
                carry = new_carry
                if restarting.any():
                    carry = restarted(self._acting.initial_carry, carry, restarting)
                endings.append(group.endings)
            records = trees.map_leaves(lambda *x: np.stack(x, axis=1), *ticks)
            _check_rewards(group, records.reward)
            episodes = _episodes(endings)
            cursor = group.cursor(carry)
        stepping, cpu = time.perf_counter() - start - policy_seconds, self._cpu_seconds()
        effort = Effort(stepping, policy_seconds, cpu - start_cpu, cpu, os.getpid(), playing.memory)
        self._groups[index] = _Playing(group, carry, False, None, playing.memory, warm=True)
        facts = playing.fresh, playing.problem, cursor, episodes, version, effort, self._foreign
        return Unroll(records, *facts, playing.findings)


def _examine(factory: EnvironmentFactory) -> probe.Findings:
    return factory.examine() if isinstance(factory, RemoteFactory) else probe.examine(factory)


def _episodes(endings: list[Endings]) -> Episodes:
    ended, scores, lengths = (np.array(column) for column in zip(*endings, strict=True))
    return Episodes(scores[ended], lengths[ended])


def _zeroed(tree: Tree) -> Tree:
    return trees.map_leaves(np.zeros_like, tree)


def _record(group: Group, carry: Tree, action: Tree, extras: Tree) -> Records:
    outcome = group.observations[-1], group.reward, group.discount, group.episode_step, group.last
    return Records(carry, action, extras, *outcome)


def _check_rewards(group: Group, rewards: np.ndarray) -> None:
    if not np.isfinite(rewards).all():
        tick, row = np.argwhere(~np.isfinite(rewards.T))[0]
        raise RunError(
            f"The reward of environment {group.indices[row]} was {rewards[row, tick]} at its step "
            f"{group.tick - rewards.shape[1] + tick}. Correct the environment; the same command "
            "then goes on from the last good checkpoint."
        )
