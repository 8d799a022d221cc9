"""Rates policies of one two-player game, by letting each play every other."""

import dataclasses
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
import tqdm

from acmelite import environments
from acmelite.builder import Builder
from acmelite.environments.games import GameFactory
from acmelite.errors import ConfigError
from acmelite.results import evaluation, matches
from acmelite.results.evaluation import EvaluationSettings
from acmelite.results.matches import Tally
from acmelite.runner.evaluation import evaluator, saved_policy
from acmelite.runner.storage import policy_files
from acmelite.runner.storage.policy_choice import Choice, checked

_ELO_PER_LOGIT = 400 / math.log(10)

Results = Mapping[tuple[int, int], Tally]
"""Of each pair of players, as the first counts them."""


@dataclasses.dataclass(frozen=True)
class Rating:
    """One player's result in `rate`.

    Attributes:
      name: the run's folder, or "random".
      actor_steps: that the run had taken.
      rating: on the Elo scale, with random play at 0. A lead of 400 means odds of 10 to 1.
      standard_error: of its distance from random play, if the games are independent.
      against: its `wins`, `draws` and `losses` against each player, in the order of the list.
      different_games: how many of the games against each had moves or returns of their own.
    """

    name: str
    actor_steps: int
    rating: float
    standard_error: float
    against: list[Tally]
    different_games: list[int]


class Entrant(NamedTuple):
    name: str
    stored: saved_policy.Stored


class _Fit(NamedTuple):
    ratings: np.ndarray
    standard_errors: np.ndarray


def fit(results: Results, players: int) -> _Fit:
    """The likeliest ratings by Bradley and Terry's model, with player 0 at 0.

    A draw is half a win. Each pair gets one more draw, so that a clean sweep has a finite rating.
    """
    signs = np.zeros((len(results), players))
    for row, (first, second) in enumerate(results):
        signs[row, [first, second]] = 1, -1
    signs = signs[:, 1:]
    games = np.array([tally.games + 1 for tally in results.values()])
    points = np.array([tally.wins + (tally.draws + 1) / 2 for tally in results.values()])

    def excess_points(logits: np.ndarray) -> np.ndarray:
        return signs.T @ (games * scipy.special.expit(signs @ logits) - points)

    def information(logits: np.ndarray) -> np.ndarray:
        chances = scipy.special.expit(signs @ logits)
        return (signs.T * games * chances * (1 - chances)) @ signs

    logits = scipy.optimize.root(excess_points, np.zeros(players - 1), jac=information).x
    errors = np.sqrt(np.diag(np.linalg.inv(information(logits))))
    return _Fit(_ELO_PER_LOGIT * np.append(0, logits), _ELO_PER_LOGIT * np.append(0, errors))


def snapshots_of(run_dir: str) -> list[Choice]:
    """Every snapshot, and the last policy."""
    return [*policy_files.by_steps(Path(run_dir).expanduser()), "last"]


def without_repeats(entrants: Sequence[Entrant]) -> list[Entrant]:
    by_policy = {
        (Path(each.name).expanduser().resolve(), each.stored.actor_steps): each for each in entrants
    }
    return list(by_policy.values())


def _players(entrants: Sequence[Entrant], greedy: bool | None) -> list[evaluator.Player]:
    """The snapshots of a run share one compilation."""
    by_run = {name: evaluation.policy_of(stored, greedy) for name, stored in entrants}
    return [by_run[name].player(stored.params, stored.actor_steps) for name, stored in entrants]


def _require_two_players(environment: environments.EnvironmentFactory) -> GameFactory:
    environment.read_spec()
    if not isinstance(environment, GameFactory) or len(environment.players) != 2:
        raise ConfigError(
            f"Ratings are for a competitive game of two players, and {environment.name} is none. "
            "Evaluate one run at a time."
        )
    return environment


def of_entrants(
    entrants: Sequence[Entrant],
    environment: environments.EnvironmentFactory,
    settings: EvaluationSettings,
) -> list[Rating]:
    """Random play comes first. Each pair plays `episodes` games, and changes seats after each."""
    game = _require_two_players(environment)
    for name, stored in dict(entrants).items():
        evaluation.check_player(name, stored, game)
    # By the player's number. Random play is player 0.
    games = {n: evaluation.as_in_the_run(x.stored, game) for n, x in enumerate(entrants, start=1)}
    players = dict(enumerate(_players(entrants, settings.greedy), start=1))
    count = len(entrants) + 1
    results = {}
    different = np.zeros((count, count), int)
    pairs = list(itertools.combinations(range(count), 2))
    for earlier, later in tqdm.tqdm(pairs, "Playing", unit="pair", leave=False, disable=None):
        match = games[later]
        assert isinstance(match, GameFactory)
        if earlier in players:
            match = match.against(players[earlier].as_opponents)
        played = list(evaluator.play(players[later], match, settings.episodes, settings.seed))
        results[later, earlier] = Tally.of(played)
        different[earlier, later] = different[later, earlier] = matches.different_games(played)
    ratings, errors = fit(results, count)
    results |= {(second, first): tally.reversed() for (first, second), tally in results.items()}
    names = [(matches.RANDOM, 0), *((name, stored.actor_steps) for name, stored in entrants)]
    return [
        Rating(
            name=name,
            actor_steps=actor_steps,
            rating=float(ratings[index]),
            standard_error=float(errors[index]),
            against=[results.get((index, other), Tally(0, 0, 0)) for other in range(count)],
            different_games=different[index].tolist(),
        )
        for index, (name, actor_steps) in enumerate(names)
    ]


def rate(
    run_dirs: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
    builder: Builder | str | None = None,
    environment: environments.EnvironmentFactory | str | None = None,
    *,
    snapshots: bool = False,
    episodes: int = 30,
    seed: int = 0,
    checkpoint: Choice = "last",
    greedy: bool | None = None,
) -> list[Rating]:
    """Lets runs of one two-player game, and random play, each play every other.

    Returns a rating for random play, and then for each policy. Each has `name`, `actor_steps`,
    `rating`, `standard_error`, `against` and `different_games`.

    Args:
      run_dirs: one run, or several.
      builder: as for `evaluate`.
      environment: as for `evaluate`.
      snapshots: whether every snapshot of each run takes part, and not one policy of it.
      episodes: games for each pair, who change seats after each.
      seed: decides the games.
      checkpoint: as for `evaluate`.
      greedy: as for `evaluate`.
    """
    settings = EvaluationSettings(episodes, seed, checked(checkpoint), greedy)
    given = [run_dirs] if isinstance(run_dirs, (str, os.PathLike)) else run_dirs
    folders = [os.fspath(folder) for folder in given]
    entrants = [
        Entrant(folder, saved_policy.load(folder, builder, choice))
        for folder in folders
        for choice in (snapshots_of(folder) if snapshots else [checkpoint])
    ]
    if not entrants:
        raise ConfigError("rate() needs a run. Give a list of run directories.")
    game = evaluation.chosen_environment(entrants[0].stored, environment, None)
    return of_entrants(without_repeats(entrants), game, settings)
