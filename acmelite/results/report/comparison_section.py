"""The part of a report that compares the settings of a sweep."""

from collections.abc import Mapping, Sequence

import numpy as np

from acmelite.results import scores, statistics
from acmelite.results.arms import Arm, by_task, in_order
from acmelite.results.report import charts, series
from acmelite.results.report.charts import Dot
from acmelite.results.report.page import Figure, Page, Row
from acmelite.results.report.svg import Key
from acmelite.results.scores import Outcome
from acmelite.results.tables import Cell


def _settings(arm: Arm) -> dict[str, str]:
    return {"agent": arm.title} | arm.settings


def _varied(arms: Sequence[Arm]) -> dict[str, list[str]]:
    """The values of each setting that has several."""
    values: dict[str, set[str]] = {}
    for arm in arms:
        for name, value in _settings(arm).items():
            values.setdefault(name, set()).add(value)
    return {name: sorted(found, key=in_order) for name, found in values.items() if len(found) > 1}


def _ranks(outcomes: Sequence[Outcome], source: str) -> list[int]:
    """Equal scores share a rank."""
    means = np.array([np.mean(outcome.scores(source)) for outcome in outcomes])
    return [1 + int((means > mean).sum()) for mean in means]


def _dots(outcome: Outcome, source: str) -> list[Dot]:
    return [
        Dot(series.key_of(outcome.arm), f"{run.name}: {score:.6g}", score)
        for run in outcome.runs
        if (score := run.score(source)) is not None
    ]


def _by_setting(page: Page, task: str, outcomes: Sequence[Outcome], source: str) -> None:
    figures = []
    in_legend_order = sorted(outcomes, key=lambda outcome: outcome.arm.style)
    for name, values in _varied([outcome.arm for outcome in outcomes]).items():
        rows: dict[str, list[Dot]] = {value: [] for value in values}
        for outcome in in_legend_order:
            if (value := _settings(outcome.arm).get(name)) is not None:
                rows[value] += _dots(outcome, source)
        labelled = {f"{name}={value}": dots for value, dots in rows.items()}
        chart = charts.strips(f"Score by {name}", f"final {source} return", labelled)
        figures.append(Figure(f"{task} by {name}", chart))
    page.gallery(figures)


def _ranking(page: Page, task: str, outcomes: Sequence[Outcome], source: str) -> None:
    rows: list[Row] = []
    for rank, outcome in zip(_ranks(outcomes, source), outcomes, strict=True):
        finals = outcome.scores(source)
        interval: Sequence[Cell] = statistics.mean_interval(finals) or (None, None)
        along_the_way = outcome.mean_along_the_way(source)
        figures = [scores.mean(finals), *interval, along_the_way, len(finals), outcome.steps()]
        rows.append([rank, series.key_of(outcome.arm), *figures])
    titles = ["score", "95% low", "95% high", "mean of the curve", "seeds", "steps"]
    page.table(f"{task} ranking", ["rank", "arm", *titles], rows)


def _caveats(outcomes: Sequence[Outcome], source: str) -> list[str]:
    caveats = []
    if any(len(outcome.scores(source)) == 1 for outcome in outcomes):
        caveats.append("With one seed, a difference between settings cannot be told from chance.")
    steps = [outcome.steps() for outcome in outcomes]
    if min(steps) < 0.9 * max(steps):
        caveats.append(f"The arms are of unequal length: {min(steps):,} to {max(steps):,} steps.")
    return caveats


def _over_tasks(page: Page, contests: Mapping[str, Sequence[Outcome]], source: str) -> None:
    """By ranks, as the returns of different tasks cannot be averaged."""
    ranks: dict[Key, list[int]] = {}
    for outcomes in contests.values():
        for rank, outcome in zip(_ranks(outcomes, source), outcomes, strict=True):
            ranks.setdefault(series.key_of(outcome.arm), []).append(rank)
    best_first = sorted(ranks.items(), key=lambda entry: float(np.mean(entry[1])))
    rows: list[Row] = [[key, scores.mean(own), own.count(1), len(own)] for key, own in best_first]
    page.table("ranks", ["arm", "mean rank", "first places", "tasks"], rows)


def add(page: Page, arms: Sequence[Arm], source: str) -> None:
    contests = {}
    for task, members in by_task(arms).items():
        outcomes = [each for each in scores.ranked(members, task, source) if each.scores(source)]
        if len(outcomes) > 1:
            contests[task] = outcomes
    if not contests:
        return
    with page.section("Settings compared", "Settings"):
        page.paragraph(
            "A dot is one run's final score, and a bar is the mean of the runs with that value, "
            "whatever their other settings. The interval is Student's t over seeds. The mean of "
            "the curve is over all steps, so it favours the arms that learn early."
        )
        if len(contests) > 1:
            _over_tasks(page, contests, source)
        for task, outcomes in contests.items():
            with page.part_on(task, contests):
                page.notes(_caveats(outcomes, source))
                _by_setting(page, task, outcomes, source)
                _ranking(page, task, outcomes, source)
