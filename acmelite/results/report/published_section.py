"""Published curves for a report's charts, and the part that gives their protocols and credits."""

from collections.abc import Sequence

import numpy as np

from acmelite.results import atari57, curves, published
from acmelite.results.arms import Arm, by_task
from acmelite.results.report.charts import Series
from acmelite.results.report.page import Page, Row
from acmelite.results.report.svg import Key, Pen
from acmelite.results.runs import Run
from acmelite.results.tables import Cell


def _pens() -> dict[published.Result, Pen]:
    """Of the results that have curves."""
    with_curves = [result for result in published.results() if result.is_curve]
    return {result: Pen.of_published(index) for index, result in enumerate(with_curves)}


def curves_on(run: Run) -> list[Series]:
    return [
        Series(result.name, pen, curves.line(*points), result.credit)
        for result, pen in _pens().items()
        if (points := result.points(run))
    ]


def median_curves(games: Sequence[str]) -> list[Series]:
    """Over those of the games that each result has."""
    lines = []
    for result, pen in _pens().items():
        own = [game for game in games if game in result.scores]
        if len(own) > 1:
            label = result.name
            if len(own) < len(games):
                label += f" ({len(own)} games in the median)"
            medians = curves.line(*atari57.published_medians(result, own))
            lines.append(Series(label, pen, medians, result.credit))
    return lines


def _name(result: published.Result) -> Key | str:
    return Key(result.name, _pens()[result]) if result.is_curve else result.name


def _nearest(points: published.Points, steps: float) -> list[Cell]:
    """The score and the steps of the point that is nearest, unless `steps` lie off the curve."""
    if len(points.steps) == 1 or not points.steps[0] <= steps <= 1.1 * points.steps[-1]:
        return [None, None]
    index = np.abs(points.steps - steps).argmin()
    return [float(points.scores[index]), float(points.steps[index])]


def add(page: Page, arms: Sequence[Arm]) -> None:
    rows: list[Row] = []
    cited: dict[published.Result, None] = {}
    for task, members in by_task(arms).items():
        runs = [run for arm in members for run in arm.runs[task]]
        longest = max(run.reached("actor_steps") for run in runs)
        for result in published.results():
            if points := result.points(runs[0]):
                cited[result] = None
                final = float(points.scores[-1]), float(points.steps[-1])
                differences = sorted({each for run in runs for each in result.differences(run)})
                nearest = _nearest(points, longest)
                rows.append([task, _name(result), *nearest, *final, ", ".join(differences)])
    if not rows:
        return
    with page.section("Published results", "Published"):
        page.paragraph(
            "These are others' figures, each under its own protocol. The last column names the "
            "rules that are known to differ from this report's runs. Others may differ too."
        )
        figures = ["score near our length", "at steps", "final score", "after steps"]
        page.table("published", ["environment", "result", *figures, "differs in"], rows)
        with page.fold("Protocols and credits", is_open=True):
            sources: list[Row] = [[_name(each), each.protocol, each.credit] for each in cited]
            page.table("published sources", ["result", "protocol", "source"], sources)
