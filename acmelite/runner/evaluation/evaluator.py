"""Plays whole episodes with the evaluation policy, on environments and keys of their own."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from acmelite import seeding, trees
from acmelite.environments import EnvironmentFactory, normalizers
from acmelite.runner import jax_setup
from acmelite.runner.actors.group import Group, restarted
from acmelite.runner.actors.policy import Acting
from acmelite.runner.experiment import Experiment
from acmelite.system import activity
from acmelite.trees import Tree

AT_ONCE = 10  # Episodes. It is fixed, as the size of a batch decides its rounding.
LONGEST_EPISODE = 100_000  # Steps, for environments that never end one.


class Played(NamedTuple):
    score: float
    length: int
    cut: bool  # At LONGEST_EPISODE.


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
    def start(self) -> None: ...

    def act(self, group: Group, seed: int) -> Tree: ...


class Player:
    """A policy and its parameters in one wave of episodes."""

    def __init__(self, acting: Acting, params: Tree, environments: int, actor_steps: int) -> None:
        self._acting, self._params = acting, acting.load(params)
        # Ladders of exploration see their last rung, and schedules the point that training is at.
        self._place = environments - 1, actor_steps // environments
        self._carry = acting.initial_carry

    def start(self) -> None:
        self._carry = self._acting.initial_carry

    def act(self, group: Group, seed: int) -> Tree:
        return self.act_on(tuple(group.observations), group, seed)

    def act_on(self, observations: Sequence[Tree], group: Group, seed: int) -> Tree:
        """Acts on these observations in place of the group's."""
        action, self._carry = self._decide(observations, group, seed)
        return action

    def consider(self, group: Group, seed: int) -> Tree:
        """What `act` would choose. The policy's state stays as it is."""
        action, _ = self._decide(tuple(group.observations), group, seed)
        return action

    def _decide(self, observations: Sequence[Tree], group: Group, seed: int) -> tuple[Tree, Tree]:
        rows = np.resize(np.arange(len(group.indices)), AT_ONCE)  # A short wave is padded.
        numbers = np.zeros((AT_ONCE, 5), np.uint32)
        numbers[:, 0], numbers[:, 1:3] = group.episode_step[rows], self._place
        episodes = np.array(group.indices)[rows]
        numbers[:, 3:] = seeding.key_data(seed, seeding.Purpose.POLICY, episodes, group.tick)
        seen = trees.map_leaves(lambda x: x[rows], observations)
        carry, first = self._carry, group.episode_step[rows] == 0
        if first.any():  # An episode of several lives starts anew with each, as in training.
            carry = restarted(self._acting.initial_carry, carry, first)
        action, _, carry = self._acting(self._params, carry, seen, numbers, group.reward[rows])
        return trees.map_leaves(lambda x: x[: len(group.indices)], action), carry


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
    for start in range(0, episodes, AT_ONCE):
        indices = range(start, min(start + AT_ONCE, episodes))
        with contextlib.closing(Group(factory, indices, seed, threads=1)) as group:
            group.begin(0)
            player.start()
            played: dict[int, Played] = {}
            while len(played) < len(indices):
                with activity.doing("evaluating"):
                    action = player.act(group, seed)
                    group.step(action)
                if recording is not None and start == 0:
                    recording.add(action, group)
                ended, scores, lengths = group.endings
                is_over = ended | (group.tick > LONGEST_EPISODE)
                for row in set(is_over.nonzero()[0].tolist()) - played.keys():
                    played[row] = Played(float(scores[row]), int(lengths[row]), not ended[row])
        yield from (played[row] for row in range(len(indices)))


class Evaluator:
    """The evaluator node."""

    def __init__(self, experiment: Experiment) -> None:
        jax_setup.start(experiment.compute)
        self._experiment, builder = experiment, experiment.builder.for_evaluation()
        self._acting = Acting(builder, experiment.spec, experiment.compute, AT_ONCE)

    def evaluate(
        self, actor_steps: int, params: Tree, statistics: normalizers.Statistics, episodes: int
    ) -> Sequence[Played]:
        experiment = self._experiment
        environments = experiment.builder.make_rollout().num_environments
        player = Player(self._acting, params, environments, actor_steps)
        factory = experiment.environment.frozen(statistics)
        return list(play(player, factory, episodes, experiment.settings.seed))

    def close(self) -> None:
        pass
