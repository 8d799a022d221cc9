"""Seats the policies of different runs at one turn-based game."""

from collections.abc import Sequence

import numpy as np

from acmelite import environments, turns
from acmelite.errors import ConfigError
from acmelite.results import evaluation
from acmelite.results.evaluation import Evaluation, EvaluationSettings
from acmelite.runner.actors.group import Group
from acmelite.runner.evaluation import evaluator, saved_policy
from acmelite.trees import Tree


class _Pair:
    """Both policies follow the whole game, and the one whose seat is to move is heeded.

    A policy may remember its choice, as SAD does to announce it. A choice made from the partner's
    seat depends on the partner's view, and so on the policy's own cards. On the partner's turn, a
    policy is therefore offered only the move that the partner makes.
    """

    def __init__(self, first: evaluator.Player, others: evaluator.Player) -> None:
        self._first = first
        self._others = others

    def start(self) -> None:
        self._first.start()
        self._others.start()

    def act(self, group: Group, seed: int) -> Tree:
        observation = group.observations[-1]
        legal = observation[turns.LEGAL]
        first_moves = observation[turns.MOVER] == 0
        move = np.where(
            first_moves, self._first.consider(group, seed), self._others.consider(group, seed)
        )
        only_the_move = np.arange(legal.shape[1]) == move[:, None]
        for player, has_turn in ((self._first, first_moves), (self._others, ~first_moves)):
            offered = np.where(has_turn[:, None], legal, only_the_move)
            player.act_on((observation | {turns.LEGAL: offered},), group, seed)
        return move


def table(
    runs: Sequence[saved_policy.Stored],
    environment: environments.EnvironmentFactory,
    settings: EvaluationSettings,
) -> list[list[Evaluation]]:
    """The row's run has the first seat, and the column's run has the others."""
    names = sorted({run.config["environment"]["name"] for run in runs})
    if len(names) > 1 or not turns.is_turn_based(runs[0].spec):
        raise ConfigError(
            f"Cross-play needs runs of one turn-based game, and these are of {', '.join(names)}. "
            "Evaluate one at a time, or compare them with `acmelite report`."
        )
    evaluation.check_fit(runs[0], environment)
    players = [evaluation.player(run, settings.greedy) for run in runs]

    def play(row: int, column: int) -> Evaluation:
        pair = players[row] if row == column else _Pair(players[row], players[column])
        episodes = evaluator.play(pair, environment, settings.episodes, settings.seed)
        return evaluation.summarise(episodes, runs[row], environment, settings)

    return [[play(row, column) for column in range(len(runs))] for row in range(len(runs))]
