"""The part of a report on human-normalised Atari scores."""

from collections.abc import Mapping, Sequence

import numpy as np

from acmelite.results import atari57, curves
from acmelite.results.arms import Arm, flatten
from acmelite.results.atari57 import Standing
from acmelite.results.report.charts import Series
from acmelite.results.report.page import Page
from acmelite.results.report.sections import CLOCKS, SOURCES, draw
from acmelite.results.tables import Cell

_NO_FIGURES: list[Cell] = [None] * 9


def _caveats(standing: Standing) -> list[str]:
    label = standing.arm.label
    caveats = []
    if lacking := standing.lacking():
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
    if steps and min(steps) < 0.9 * max(steps):
        caveats.append(f"{label} pools runs of {min(steps):,.0f} to {max(steps):,.0f} steps.")
    return caveats


def _figures(standing: Standing, target: float) -> list[Cell]:
    """Each aggregate with its interval, and the steps, frames and seconds to the target."""
    if not standing.logs:
        return _NO_FIGURES
    figures: list[Cell] = []
    for estimate in standing.aggregates():
        figures.append(estimate.value)
        figures += estimate.interval if estimate.interval else (None, None)
    steps = standing.time_to(target, "actor_steps")
    frames = None if steps is None else steps * standing.arm.first.frames_per_step
    return [*figures, steps, frames, standing.time_to(target, "seconds")]


def _aggregates(page: Page, standings: Sequence[Standing], target: float) -> None:
    rows: list[Sequence[Cell]] = []
    for standing in standings:
        label = standing.arm.label
        protocol = flatten(standing.arm.first.config["environment"]["atari"])
        rules = " ".join(f"{name}={value}" for name, value in protocol.items())
        page.paragraph(f"{label} played by: {rules}.")
        lacking = " ".join(standing.lacking())
        rows.append([label, len(standing.logs), *_figures(standing, target), lacking])
    for network, median in atari57.PUBLISHED_MEDIANS._asdict().items():
        rows.append([f"IMPALA {network}, published", 57, median, *_NO_FIGURES])
    titles = [f"{name} {part}" for name in ("median", "IQM") for part in ("%", "low", "high")]
    titles += [f"{unit} to a median of {target:g}%" for unit in ("steps", "frames", "seconds")]
    page.table("atari aggregates", ["arm", "games", *titles, "lacks"], rows)


def _medians(page: Page, standings: Mapping[int, Standing]) -> None:
    """`standings` are by their style."""
    scored = {style: standing for style, standing in standings.items() if standing.logs}
    if not scored:
        return
    frames_per_step = next(iter(scored.values())).arm.first.frames_per_step
    for axis, clock in CLOCKS.items():
        series = []
        for style, standing in scored.items():
            x, median = standing.medians(clock)
            band = curves.Band(x, median, low=median, high=median, seeds=np.zeros(len(x), int))
            label = f"{standing.arm.label} ({len(standing.logs)} of 57 games)"
            series.append(Series(label, style, band))
        title = "Median human-normalised score, %"
        draw(page, "atari median", title, axis, series, frames_per_step)


def _games(page: Page, standings: Sequence[Standing]) -> None:
    header = ["game", "random", "human"]
    for standing in standings:
        header += [f"{standing.arm.label}: {part}" for part in ("seeds", "score", "normalised %")]
    header += ["IMPALA shallow, published", "IMPALA deep, published"]
    rows = []
    for game, reference in atari57.references().items():
        row: list[Cell] = [game, reference.random, reference.human]
        for standing in standings:
            scores = standing.scores(game)
            mean = np.array(scores.mean() if len(scores) else np.nan)
            row += [len(scores), float(mean), float(atari57.normalised(game, mean))]
        row += atari57.PUBLISHED_SCORES.get(game, (None, None))
        rows.append(row)
    page.table("atari games", header, rows)


def add(page: Page, arms: Sequence[Arm], source: str, target: float) -> None:
    """`source` is a key of `SOURCES`, and `target` the median to give the time to."""
    by_style = {
        style: Standing.of(arm, source) for style, arm in enumerate(arms) if arm.first.protocol
    }
    standings = list(by_style.values())
    if not standings:
        return
    page.heading("Atari-57")
    page.paragraph(
        f"A run's score is the {SOURCES[source]}. Normalised, random play is 0% and a human 100%, "
        "by the scores in DeepMind's DQN Zoo. The median is over games, of the mean over seeds; "
        "the interquartile mean (IQM) is over runs. Low and high bound a 95% stratified bootstrap "
        "interval. The time to a median is per run, and empty if it was not reached. The published "
        "scores (Espeholt et al., 2018) took 200 million frames. They and the human ones had no "
        "sticky actions, and a cap of 108,000 frames."
    )
    page.notes([caveat for standing in standings for caveat in _caveats(standing)])
    _aggregates(page, standings, target)
    _medians(page, by_style)
    _games(page, standings)
