"""Plays whole episodes with the evaluation policy, on environments and keys of their own."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from acmelite import seeding, trees
from acmelite.environments import EnvironmentFactory
from acmelite.runner import jax_setup
from acmelite.runner.actors.group import Group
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
        rows = np.resize(np.arange(len(group.indices)), AT_ONCE)  # A short wave is padded.
        numbers = np.zeros((AT_ONCE, 5), np.uint32)
        numbers[:, 0], numbers[:, 1:3] = group.episode_step[rows], self._place
        episodes = np.array(group.indices)[rows]
        numbers[:, 3:] = seeding.key_data(seed, seeding.Purpose.POLICY, episodes, group.tick)
        seen = trees.map_leaves(lambda x: x[rows], tuple(group.observations))
        action, _, self._carry = self._acting(
            self._params, self._carry, seen, numbers, group.reward[rows]
        )
        return trees.map_leaves(lambda x: x[: len(group.indices)], action)


def _own_seed(seed: int) -> int:
    return seeding.integer(seed, seeding.Purpose.EVALUATION)


def first_episode_seed(seed: int) -> int:
    return seeding.integer(_own_seed(seed), seeding.Purpose.ENVIRONMENT)


def play(
    player: Playing,
    factory: EnvironmentFactory,
    episodes: int,
    seed: int,
    first_actions: list[Tree] | None = None,
) -> Iterator[Played]:
    """Episode i depends on the seed and on i alone, so short episodes get no more weight.

    The actions of episode 0 are appended to `first_actions`.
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
                if first_actions is not None and start == 0 and 0 not in played:
                    first_actions.append(trees.map_leaves(lambda x: x[0], action))
                is_over = group.last | (group.episode_step >= LONGEST_EPISODE)
                for row in set(is_over.nonzero()[0].tolist()) - played.keys():
                    score, length = group.episode_return[row], group.episode_step[row]
                    played[row] = Played(float(score), int(length), not group.last[row])
        yield from (played[row] for row in range(len(indices)))


class Evaluator:
    """The evaluator node."""

    def __init__(self, experiment: Experiment) -> None:
        jax_setup.start(experiment.compute)
        self._experiment, builder = experiment, experiment.builder.for_evaluation()
        self._acting = Acting(builder, experiment.spec, experiment.compute, AT_ONCE)

    def evaluate(self, actor_steps: int, params: Tree) -> Sequence[Played]:
        experiment, settings = self._experiment, self._experiment.settings
        environments = experiment.builder.make_rollout().num_environments
        player = Player(self._acting, params, environments, actor_steps)
        return list(play(player, experiment.environment, settings.eval_episodes, settings.seed))

    def close(self) -> None:
        pass
