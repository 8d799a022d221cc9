"""What `acmelite evaluate` prints of a competitive game."""

import itertools
from collections.abc import Sequence

from acmelite.results.evaluation import Evaluation
from acmelite.results.matches import Tally
from acmelite.results.ratings import Rating

_FEW_DIFFERENT = 0.25  # Of the games. With no more, the counts say less than they seem to.


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column is text, and the others are numbers."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def _counts(tally: Tally) -> list[str]:
    counts = tally.wins, tally.draws, tally.losses
    return [f"{count} ({count / max(tally.games, 1):.1%})" for count in counts]


def _repeats_notice(different: int, games: int, whose: str = "") -> list[str]:
    if different == games or different > _FEW_DIFFERENT * games:
        return []
    return [
        f"Only {different} of {games} games{whose} differ from each other, so the counts are less "
        "certain than they look. With --nogreedy, policies explore as in training."
    ]


def seats(result: Evaluation) -> list[str]:
    rows = [[seat, *_counts(tally)] for seat, tally in result.seats.items()]
    table = _aligned([["seat", "wins", "draws", "losses"], *rows])
    notice = _repeats_notice(int(result.protocol["different_games"] or 0), len(result.returns))
    return [f"Against {result.protocol['opponent']}:", *(f"  {line}" for line in table), *notice]


def ratings(rated: Sequence[Rating], game: str) -> str:
    rows = [["player", "steps", "rating", "+-", "wins", "draws", "losses"]]
    for each in rated:
        columns = zip(*((x.wins, x.draws, x.losses) for x in each.against), strict=True)
        numbers = f"{each.actor_steps:,}", f"{each.rating:.0f}", f"{each.standard_error:.0f}"
        rows.append([each.name, *numbers, *_counts(Tally(*map(sum, columns)))])
    games = rated[0].against[1].games
    pairs = itertools.combinations(range(len(rated)), 2)
    fewest_different = min(rated[first].different_games[second] for first, second in pairs)
    notice = _repeats_notice(fewest_different, games, " of one pair")
    title = (
        f"Ratings on {game}, on the Elo scale, with their standard errors. Games for each pair, "
        f"from both seats in turn: {games}."
    )
    return "\n".join([title, *_aligned(rows), *notice])
