"""The parts that every report has: its runs, their curves, and how their configs differ."""

from collections.abc import Mapping, Sequence

import numpy as np

from acmelite.results import curves
from acmelite.results.arms import Arm, differing, flatten
from acmelite.results.report import charts
from acmelite.results.report.charts import Series
from acmelite.results.report.page import AXES, Page
from acmelite.results.runs import RATES, Run
from acmelite.results.tables import Cell
from acmelite.runner.monitoring.csv_logs import SHARES
from acmelite.runner.monitoring.meters import RECENT_EPISODES

SOURCES = {
    "training": f"mean return of the last {RECENT_EPISODES} training episodes",
    "evaluation": "mean return of the latest evaluation",
}
CLOCKS = {"steps": "actor_steps", "frames": "actor_steps", "time": "seconds"}


def _time_unit(longest_seconds: float) -> tuple[str, int]:
    """The name of a unit that suits the axis, and the seconds in it."""
    for unit, seconds in (("hours", 3600), ("minutes", 60)):
        if longest_seconds >= 3 * seconds:
            return unit, seconds
    return "seconds", 1


def draw(
    page: Page, name: str, title: str, axis: str, series: list[Series], frames_per_step: int
) -> None:
    """`series` are against the axis's clock."""
    label = AXES[axis]
    scale = frames_per_step if axis == "frames" else 1.0
    if axis == "time":
        label, seconds = _time_unit(max(each.band.x[-1] for each in series))
        scale = 1 / seconds
    scaled = [each._replace(band=each.band._replace(x=each.band.x * scale)) for each in series]
    page.chart(name, charts.lines(title, label, scaled), axis)


def _last(values: np.ndarray) -> float | None:
    return float(values[-1]) if len(values) else None


def _facts(run: Run) -> dict[str, Cell]:
    steps = run.reached("actor_steps")
    seconds = run.reached("seconds")
    finished = run.summary.get("finished") and run.summary.get("actor_steps") == steps
    return {
        "run": run.name,
        "agent": run.config["agent"],
        "environment": run.environment,
        "seed": str(run.config["seed"]),
        "finished": "yes" if finished else "no",
        "steps": steps,
        "frames": steps * run.frames_per_step,
        "seconds": seconds,
        "episodes": run.episodes,
        "training return": _last(run.training["return"]),
        "evaluation return": _last(run.evaluation["return"]),
        "steps/s": steps / seconds if seconds else None,
        "samples per insert": _last(run.progress["samples_per_insert"]),
        "limited by": run.summary.get("limited_by"),
    }


def overview(page: Page, runs: Sequence[Run]) -> None:
    facts = [_facts(run) for run in runs]
    page.heading("Runs")
    page.table("runs", list(facts[0]), [list(each.values()) for each in facts])


def differences(page: Page, runs: Sequence[Run]) -> None:
    configs = [flatten(run.config) for run in runs]
    keys = differing(configs)
    page.heading("Differences between the configs")
    if keys:
        rows = [
            [run.name, *map(config.get, keys)] for run, config in zip(runs, configs, strict=True)
        ]
        page.table("differences", ["run", *keys], rows)
    else:
        page.paragraph("There are none.")
    page.heading("What all runs share", 3)
    page.paragraph(
        ", ".join(f"{key}={value}" for key, value in configs[0].items() if key not in keys)
    )


def _series(
    members: Mapping[int, Arm], name: str, log: str, clock: str, column: str
) -> list[Series]:
    """One for each arm with something to draw. `members` are the arms by their style."""
    series = []
    for style, arm in members.items():
        runs = arm.runs[name]
        logs = [getattr(run, log) for run in runs]
        ends = [run.reached(clock) for run in runs]
        if band := curves.band(logs, ends, clock, column):
            series.append(Series(arm.label, style, band))
    return series


def _returns(
    page: Page, members: Mapping[int, Arm], name: str, source: str
) -> list[Sequence[Cell]]:
    """Draws the returns in one environment against each axis, and gives their points as rows."""
    frames_per_step = next(iter(members.values())).runs[name][0].frames_per_step
    rows: list[Sequence[Cell]] = []
    for axis, clock in CLOCKS.items():
        series = _series(members, name, source, clock, "return")
        if series:
            title = f"{name}: {source} return"
            draw(page, f"{name} {source}", title, axis, series, frames_per_step)
        if axis == "frames":
            continue  # Its points are those against steps.
        for each in series:
            points = zip(*(column.tolist() for column in each.band), strict=True)
            rows += [(name, each.label, source, clock, *point) for point in points]
    return rows


def _rates(page: Page, members: Mapping[int, Arm], name: str) -> None:
    for rate in RATES:
        if series := _series(members, name, "progress", "actor_steps", rate):
            title = f"{name}: {rate.replace('_', ' ')}"
            page.chart(f"{name} {rate}", charts.lines(title, AXES["steps"], series))


def _time_spent(page: Page, members: Mapping[int, Arm], name: str) -> None:
    bars = {}
    for arm in members.values():
        by_run = [run.seconds_spent() for run in arm.runs[name]]
        totals = {kind: sum(seconds[kind] for seconds in by_run) for kind in SHARES}
        if any(totals.values()):
            bars[arm.label] = totals
    if bars:
        page.chart(f"{name} time spent", charts.shares(f"{name}: where the time went", bars))


def environments(page: Page, arms: Sequence[Arm]) -> None:
    page.heading("Curves")
    page.paragraph(
        f"Training is the {SOURCES['training']}, exploration included, with unclipped rewards. A "
        "line is the mean of the seeds that have come that far, and its band is their range. An "
        "Atari step is 4 frames; any other counts as 1. Where the time went adds up every thread."
    )
    rows: list[Sequence[Cell]] = [("environment", "arm", "curve", "clock", *curves.Band._fields)]
    for name in sorted({name for arm in arms for name in arm.runs}):
        members = {style: arm for style, arm in enumerate(arms) if name in arm.runs}
        page.heading(name, 3)
        for source in SOURCES:
            rows += _returns(page, members, name, source)
        _rates(page, members, name)
        _time_spent(page, members, name)
    page.download("curves", rows)
