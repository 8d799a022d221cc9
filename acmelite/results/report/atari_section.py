"""The part of a report on human-normalised Atari scores."""

from collections.abc import Sequence

import numpy as np

from acmelite.results import atari57, curves, published
from acmelite.results.arms import Arm, flatten
from acmelite.results.atari57 import Standing
from acmelite.results.report import published_section, series
from acmelite.results.report.charts import Series
from acmelite.results.report.page import Figure, Page, Row
from acmelite.results.report.svg import Pen
from acmelite.results.scores import SOURCES
from acmelite.results.tables import Cell

_NO_FIGURES: list[Cell] = [None] * 9
_YARDSTICKS = ("IMPALA shallow", "IMPALA deep")  # The published results that stand in each table.


def _standings(arms: Sequence[Arm], source: str) -> list[Standing]:
    """Of the arms that have a score in any of the 57 games."""
    standings = [Standing.of(arm, source) for arm in arms if arm.first.protocol]
    return [standing for standing in standings if standing.logs]


def _games_of(standings: Sequence[Standing]) -> list[str]:
    return sorted({game for standing in standings for game in standing.logs})


def _caveats(standing: Standing) -> list[str]:
    label = standing.arm.label
    caveats = []
    lacking = standing.lacking()
    if len(lacking) > len(standing.logs):
        caveats.append(
            f"{label} has only {len(standing.logs)} of 57 games: {', '.join(standing.logs)}. Its "
            "aggregates do not compare with those over all 57."
        )
    elif lacking:
        caveats.append(f"{label} lacks {len(lacking)} of 57 games: {', '.join(lacking)}.")
    seed_counts = {len(logs) for logs in standing.logs.values()}
    if 1 in seed_counts:
        caveats.append(f"{label} has games with one seed, whose spread no interval can show.")
    if len(seed_counts) > 1:
        caveats.append(
            f"{label} has more seeds in some games, which weigh more in the interquartile mean."
        )
    steps = [
        run.reached("actor_steps") for game in standing.logs for run in standing.arm.runs[game]
    ]
    if min(steps) < 0.9 * max(steps):
        caveats.append(f"{label} pools runs of {min(steps):,.0f} to {max(steps):,.0f} steps.")
    return caveats


def _figures(standing: Standing, target: float) -> list[Cell]:
    """Each aggregate with its interval, and the steps, frames and seconds to the target."""
    figures: list[Cell] = []
    for estimate in standing.aggregates():
        figures.append(estimate.value)
        figures += estimate.interval if estimate.interval else (None, None)
    steps = standing.time_to(target, "actor_steps")
    frames = None if steps is None else steps * standing.arm.first.frames_per_step
    return [*figures, steps, frames, standing.time_to(target, "seconds")]


def _aggregates(
    page: Page, standings: Sequence[Standing], target: float, yardsticks: Sequence[published.Result]
) -> None:
    rows: list[Row] = []
    for standing in standings:
        figures = _figures(standing, target)
        lacking = " ".join(standing.lacking())
        rows.append([series.key_of(standing.arm), len(standing.logs), *figures, lacking])
    all_games = list(atari57.references())
    for result in yardsticks:
        median = float(atari57.published_medians(result, all_games).scores[-1])
        rows.append([f"{result.name}, published", len(all_games), round(median, 1), *_NO_FIGURES])
    titles = [f"{name} {part}" for name in ("median", "IQM") for part in ("%", "low", "high")]
    titles += [f"{unit} to a median of {target:g}%" for unit in ("steps", "frames", "seconds")]
    header = ["arm", "games", *titles, "lacks"]
    page.table("atari aggregates", header, rows, file_only=[header.index("lacks")])


def _games(
    page: Page, standings: Sequence[Standing], yardsticks: Sequence[published.Result]
) -> None:
    header = ["game", "random", "human"]
    for standing in standings:
        header += [f"{standing.arm.label}: {part}" for part in ("seeds", "score", "normalised %")]
    header += [f"{result.name}, published" for result in yardsticks]
    rows = []
    for game in _games_of(standings):
        row: list[Cell] = [game, *atari57.references()[game]]
        for standing in standings:
            scores = standing.scores(game)
            mean = np.array(scores.mean() if len(scores) else np.nan)
            row += [len(scores), float(mean), float(atari57.normalised(game, mean))]
        rows.append(row + [result.scores[game][-1] for result in yardsticks])
    page.table("atari games", header, rows)


def median_figures(arms: Sequence[Arm], source: str, with_published: bool) -> list[Figure]:
    """None unless an arm has several games: the median of one is that game's own curve."""
    standings = [standing for standing in _standings(arms, source) if len(standing.logs) > 1]
    if not standings:
        return []
    games = _games_of(standings)
    frames_per_step = standings[0].arm.first.frames_per_step
    figures = []
    for axis, clock in series.CLOCKS.items():
        lines = []
        for standing in standings:
            label = standing.arm.label
            if len(standing.logs) < len(games):
                label += f" ({len(standing.logs)} games in the median)"
            band = curves.line(*standing.medians(clock))
            lines.append(Series(label, Pen.of_arm(standing.arm.style), band))
        if with_published and axis != "time":
            lines += published_section.median_curves(games)
        title = f"Median of {len(games)} games, human-normalised %"
        figures.append(series.figure_against(axis, "atari median", title, lines, frames_per_step))
    return figures


def add(page: Page, arms: Sequence[Arm], source: str, target: float, with_published: bool) -> None:
    """`source` is a key of `SOURCES`, and `target` the median to give the time to."""
    standings = _standings(arms, source)
    if not standings:
        return
    yardsticks = [each for each in published.results() if each.name in _YARDSTICKS]
    if not with_published:
        yardsticks = []
    with page.section("Human-normalised Atari scores", "Atari"):
        page.paragraph(
            f"A run's score is the {SOURCES[source]}. Normalised, random play is 0% and a human "
            "100%, by the scores in DeepMind's DQN Zoo, which had no sticky actions and a cap of "
            "108,000 frames."
        )
        _games(page, standings, yardsticks)
        if yardsticks:
            page.paragraph("The published scores (Espeholt et al., 2018) took 200 million frames.")
        with page.fold("Aggregates over games", is_open=len(_games_of(standings)) > 1):
            page.paragraph(
                "The median is over games, of the mean over seeds; the interquartile mean (IQM) is "
                "over runs. Low and high bound a 95% stratified bootstrap interval. The time to a "
                "median is per run, and is left out if it was not reached."
            )
            page.notes([caveat for standing in standings for caveat in _caveats(standing)])
            _aggregates(page, standings, target, yardsticks)
        for standing in standings:
            protocol = flatten(standing.arm.first.config["environment"]["atari"])
            rules = " ".join(f"{name}={value}" for name, value in protocol.items())
            page.paragraph(f"{standing.arm.label} played by: {rules}.")
