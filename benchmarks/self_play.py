"""Self-play on tic-tac-toe and Connect Four.

The greedy policy plays 1,000 games against random play from each seat. At tic-tac-toe it also meets
every line of play that a perfect opponent could choose. On Connect Four its snapshots are rated.
"""

import argparse
import collections
import functools
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

import acmelite
from acmelite.agents.dqn import DQNBuilder
from acmelite.agents.ppo import PPOBuilder
from acmelite.builder import Builder
from acmelite.runner.evaluation.trained_policy import TrainedPolicy
from benchmarks import watching


class _Recipe(NamedTuple):
    builder: Builder
    steps: int
    opponents: Mapping[str, float]  # Settings of the run.


_RECIPES = {
    "tictactoe": _Recipe(
        # At a constant rate, the noise in the values loses a rare line now and then.
        DQNBuilder().with_settings(learning_rate="linear:1e-3:0"),
        500_000,
        {"self_play_share": 0.25, "opening_moves": 3},
    ),
    "connect_four": _Recipe(PPOBuilder(), 300_000, {"opening_moves": 8}),
}
_LINES = [
    *((start, start + 1, start + 2) for start in (0, 3, 6)),
    *((start, start + 3, start + 6) for start in (0, 1, 2)),
    *((0, 4, 8), (2, 4, 6)),
]

Board = tuple[int, ...]
"""As the mover sees it: 1 for its own marks, -1 for the other's, and 0 for an empty square."""


def _after(board: Board, square: int) -> Board:
    """As the next mover sees it."""
    return tuple(-1 if index == square else -mark for index, mark in enumerate(board))


def _empty_squares(board: Board) -> list[int]:
    return [square for square, mark in enumerate(board) if not mark]


def _ending(board: Board) -> int | None:
    """For the mover: -1 if the other has just won, 0 for a full board, and otherwise None."""
    if any(all(board[square] == -1 for square in line) for line in _LINES):
        return -1
    return None if _empty_squares(board) else 0


@functools.cache
def _value(board: Board) -> int:
    """For the mover, if both play perfectly."""
    ending = _ending(board)
    if ending is not None:
        return ending
    return max(-_value(_after(board, square)) for square in _empty_squares(board))


def _greedy_move(policy: TrainedPolicy, board: Board) -> int:
    marks = np.array(board).reshape(3, 3)
    planes = np.stack([marks == 1, marks == -1], axis=2).astype(np.int8)
    policy.reset()
    return policy.act({"observation": planes, "action_mask": (marks == 0).ravel().astype(np.int8)})


def against_perfect_play(policy: TrainedPolicy, board: Board, is_to_move: bool) -> list[int]:
    """The policy's result in each game that can follow, over all the opponent's best moves."""
    ending = _ending(board)
    if ending is not None:
        return [ending if is_to_move else -ending]
    if is_to_move:
        squares = [_greedy_move(policy, board)]
    else:
        squares = [x for x in _empty_squares(board) if -_value(_after(board, x)) == _value(board)]
    following = (_after(board, square) for square in squares)
    return [x for each in following for x in against_perfect_play(policy, each, not is_to_move)]


def _report(run_dir: Path, game: str) -> None:
    evaluation = acmelite.evaluate(run_dir, episodes=2000, seed=1000, greedy=True)
    for seat, tally in evaluation.seats.items():
        print(f"  against random play, as {seat}: {tally}")
    if game == "tictactoe":
        policy = acmelite.load_policy(run_dir, greedy=True)
        for seat, is_first in (("first", True), ("second", False)):
            results = collections.Counter(against_perfect_play(policy, (0,) * 9, is_first))
            print(
                f"  against perfect play, moving {seat}: {results[0]} draws, {results[-1]} losses"
            )
    else:
        ratings = acmelite.rate(run_dir, snapshots=True, episodes=100, greedy=False)
        for each in ratings[1:]:
            print(
                f"  at {each.actor_steps:,} steps: {each.rating:.0f} +- {each.standard_error:.0f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=[*_RECIPES], choices=_RECIPES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, help="keeps the runs, so that the command resumes")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(watching.hardware())
    with tempfile.TemporaryDirectory() as scratch:
        for game in arguments.games:
            for seed in arguments.seeds:
                builder, steps, opponents = _RECIPES[game]
                run_dir = Path(arguments.folder or scratch, f"{game}-seed{seed}")
                summary = acmelite.run(
                    builder,
                    f"pettingzoo:classic/{game}_v3",
                    num_steps=steps,
                    seed=seed,
                    run_dir=run_dir,
                    snapshot_steps=steps // 5,
                    quiet=True,
                    **opponents,
                )
                print(f"{game}, seed {seed}: {steps:,} steps in {summary.seconds:.0f} s")
                _report(run_dir, game)


if __name__ == "__main__":
    main()
