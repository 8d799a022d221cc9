"""Plays whole episodes with the evaluation policy, on environments and keys of their own."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from acmelite import seeding, trees
from acmelite.builder import Builder
from acmelite.environments import EnvironmentFactory, normalizers
from acmelite.environments.games import GameFactory
from acmelite.environments.infos import Info
from acmelite.errors import RunError
from acmelite.runner import jax_setup
from acmelite.runner.actors.group import Group, restarted
from acmelite.runner.actors.opponents import Cast, PolicyOpponents, Version
from acmelite.runner.actors.policy import CompiledPolicy, Decision, pack_counters
from acmelite.runner.experiment import Experiment
from acmelite.specs import EnvironmentSpec
from acmelite.system import activity
from acmelite.trees import Tree

AT_ONCE = 10  # Episodes played together. It is fixed, as the size of a batch decides its rounding.
LONGEST_EPISODE = 100_000  # Steps, for environments that never end one.


class Played(NamedTuple):
    score: float
    length: int
    cut: bool  # At LONGEST_EPISODE.
    info: Info  # Of its last step. Empty if it was cut.


@dataclasses.dataclass
class Recording:
    """An episode's actions up to its first reset, and the sum of the rewards that they got."""

    actions: list[Tree] = dataclasses.field(default_factory=list)
    reward: float = 0.0
    is_complete: bool = False

    def add(self, action: Tree, group: Group) -> None:
        """Follows a step of the group, and takes its first row."""
        if not self.is_complete:
            self.actions.append(trees.map_leaves(lambda x: x[0], action))
            self.reward = float(group.episode_return[0])
            self.is_complete = bool(group.last[0])


class Playing(Protocol):
    """Acts in a group of up to `AT_ONCE` episodes. `start` comes before each such group."""

    def start(self) -> None: ...

    def act(self, group: Group, seed: int) -> Tree: ...


class Player:
    """A policy with its parameters. The run had `environments`, and had taken `actor_steps`."""

    def __init__(
        self, acting: CompiledPolicy, params: Tree, environments: int, actor_steps: int
    ) -> None:
        self._acting = acting
        self._params = acting.load(params)
        self._environment_index = environments - 1  # On a ladder of rates, it explores least.
        self._environment_step = actor_steps // environments  # Schedules stand where training does.
        self._carry = acting.initial_carry

    def as_opponents(self, spec: EnvironmentSpec, games: int, seats: int) -> PolicyOpponents:
        """For `GameFactory.against`: this player in all the other seats."""
        index = np.array(self._environment_index)
        cast = Cast(Version(self._acting, self._params), [], 1.0, index, self._environment_step)
        return PolicyOpponents(self._acting, lambda: cast, spec, games, seats)

    def start(self) -> None:
        self._carry = self._acting.initial_carry

    def act(self, group: Group, seed: int) -> Tree:
        return self.act_on(tuple(group.observations), group, seed)

    def act_on(self, observations: Sequence[Tree], group: Group, seed: int) -> Tree:
        """Acts on these observations in place of the group's."""
        decision = self._decide(observations, group, seed)
        self._carry = decision.carry
        return decision.action

    def consider(self, group: Group, seed: int) -> Tree:
        """What `act` would choose. The policy's state stays as it is."""
        return self._decide(tuple(group.observations), group, seed).action

    def _decide(self, observations: Sequence[Tree], group: Group, seed: int) -> Decision:
        size = len(group.indices)
        rows = np.resize(np.arange(size), AT_ONCE)  # A smaller group is repeated to fill the batch.
        episode_step = group.episode_step[rows]
        episodes = np.array(group.indices)[rows]
        keys = seeding.key_data(seed, seeding.Purpose.POLICY, episodes, group.tick)
        counters = pack_counters(
            episode_step, self._environment_index, self._environment_step, keys
        )
        carry = self._carry
        first = episode_step == 0
        if first.any():  # An episode of several lives starts anew with each, as in training.
            carry = restarted(self._acting.initial_carry, carry, first)
        seen = trees.map_leaves(lambda leaf: leaf[rows], observations)
        decision = self._acting(self._params, carry, seen, counters, group.reward[rows])
        return decision._replace(action=trees.map_leaves(lambda leaf: leaf[:size], decision.action))


class EvaluationPolicy:
    """Makes players of a builder's policy, in a run and after it. They share one compilation."""

    def __init__(self, builder: Builder, spec: EnvironmentSpec, compute: jax_setup.Compute) -> None:
        jax_setup.start(compute)
        self._acting = CompiledPolicy(builder, spec, compute, AT_ONCE)
        self._environments = builder.make_rollout().num_environments

    def player(self, params: Tree, actor_steps: int) -> Player:
        return Player(self._acting, params, self._environments, actor_steps)


def _own_seed(seed: int) -> int:
    return seeding.integer(seed, seeding.Purpose.EVALUATION)


def first_episode_seed(seed: int) -> int:
    return seeding.integer(_own_seed(seed), seeding.Purpose.ENVIRONMENT)


def play(
    player: Playing,
    factory: EnvironmentFactory,
    episodes: int,
    seed: int,
    recording: Recording | None = None,
) -> Iterator[Played]:
    """Episode i depends on the seed and on i alone, so short episodes get no more weight.

    Episode 0 is added to `recording`.
    """
    seed = _own_seed(seed)
    if isinstance(factory, GameFactory):
        factory = factory.with_seats_in_turn()
    for start in range(0, episodes, AT_ONCE):
        indices = range(start, min(start + AT_ONCE, episodes))
        with contextlib.closing(Group(factory, indices, seed, threads=1)) as group:
            played = _play_group(player, group, seed, recording if start == 0 else None)
        yield from played


def _check_return(episode: int, score: float) -> None:
    if not math.isfinite(score):
        raise RunError(
            f"The return of evaluation episode {episode} was {score}. Correct the environment's "
            "rewards, and give the same command again."
        )


def _play_group(
    player: Playing, group: Group, seed: int, recording: Recording | None
) -> list[Played]:
    """Each environment's first episode. Those that are done play on, and are ignored."""
    group.begin(0)
    player.start()
    played: dict[int, Played] = {}
    while len(played) < len(group.indices):
        with activity.doing("evaluating"):
            action = player.act(group, seed)
            group.step(action)
        if recording is not None:
            recording.add(action, group)
        ended, scores, lengths = group.endings
        is_over = ended | (group.tick > LONGEST_EPISODE)
        for row in is_over.nonzero()[0].tolist():
            if row not in played:
                _check_return(group.indices[row], scores[row])
                info = group.ended_infos().get(row, {})
                played[row] = Played(float(scores[row]), int(lengths[row]), not ended[row], info)
    return [played[row] for row in sorted(played)]


class Evaluator:
    """The evaluator node."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        builder = experiment.builder.for_evaluation()
        self._policy = EvaluationPolicy(builder, experiment.spec, experiment.compute)

    def evaluate(
        self, actor_steps: int, params: Tree, statistics: normalizers.Statistics, episodes: int
    ) -> list[Played]:
        player = self._policy.player(params, actor_steps)
        factory = self._experiment.environment.frozen(statistics)
        return list(play(player, factory, episodes, self._experiment.settings.seed))

    def close(self) -> None:
        """It holds no environments between evaluations."""
