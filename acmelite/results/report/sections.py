"""The parts of a report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acmelite.results import arms as arming
from acmelite.results import atari57, curves
from acmelite.results.arms import Arm
from acmelite.results.report import charts
from acmelite.results.report.charts import Series
from acmelite.results.report.page import AXES, Page
from acmelite.results.runs import RATES, Run
from acmelite.runner.monitoring.csv_logs import SHARES
from acmelite.runner.monitoring.meters import RECENT_EPISODES

SOURCES = {
    "training": f"mean return of the last {RECENT_EPISODES} training episodes",
    "evaluation": "mean return of the latest evaluation",
}
_CLOCKS = {"steps": "actor_steps", "frames": "actor_steps", "time": "seconds"}


def _draw(page: Page, name: str, title: str, axis: str, series: list[Series], frames: int) -> None:
    """`series` are against the axis's clock."""
    scale, label = frames if axis == "frames" else 1.0, AXES[axis]
    if axis == "time":
        longest = max(each.band.x[-1] for each in series)
        units = (("hours", 3600, 3), ("minutes", 60, 3), ("seconds", 1, 0))
        label, scale = next(
            (unit, 1 / size) for unit, size, least in units if longest >= least * size
        )
    scaled = [each._replace(band=each.band._replace(x=each.band.x * scale)) for each in series]
    page.chart(name, charts.lines(title, label, scaled), axis)


def _last(values: np.ndarray) -> float | None:
    return float(values[-1]) if len(values) else None


def _facts(run: Run) -> dict[str, Any]:
    steps, seconds = run.reached("actor_steps"), run.reached("seconds")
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
        "limited by": str(run.summary.get("limited_by") or ""),
    }


def overview(page: Page, runs: Sequence[Run]) -> None:
    facts = [_facts(run) for run in runs]
    page.heading("Runs")
    page.table("runs", list(facts[0]), [list(each.values()) for each in facts])


def differences(page: Page, runs: Sequence[Run]) -> None:
    configs = [arming.flatten(run.config) for run in runs]
    keys = arming.differing(configs)
    page.heading("Differences between the configs")
    if keys:
        rows = [
            [run.name, *map(config.get, keys)] for run, config in zip(runs, configs, strict=True)
        ]
        page.table("differences", ["run", *keys], rows)
    else:
        page.paragraph("There are none.")
    page.heading("What all runs share", 3)
    page.paragraph(", ".join(f"{k}={v}" for k, v in configs[0].items() if k not in keys))


def _series(
    members: Mapping[int, Arm], name: str, log: str, clock: str, column: str
) -> list[Series]:
    series = []
    for style, arm in members.items():
        runs = arm.runs[name]
        logs, ends = [getattr(run, log) for run in runs], [run.reached(clock) for run in runs]
        if band := curves.band(logs, ends, clock, column):
            series.append(Series(arm.label, style, band))
    return series


def environments(page: Page, arms: Sequence[Arm]) -> None:
    page.heading("Curves")
    page.paragraph(
        f"Training is the {SOURCES['training']}, exploration included, with unclipped rewards. A "
        "line is the mean of the seeds that have come that far, and its band is their range. An "
        "Atari step is 4 frames; any other counts as 1. Where the time went adds up every thread."
    )
    rows: list[Sequence[Any]] = [("environment", "arm", "curve", "clock", *curves.Band._fields)]
    for name in sorted({name for arm in arms for name in arm.runs}):
        members = {style: arm for style, arm in enumerate(arms) if name in arm.runs}
        frames = next(iter(members.values())).runs[name][0].frames_per_step
        page.heading(name, 3)
        for source in SOURCES:
            for axis, clock in _CLOCKS.items():
                if series := _series(members, name, source, clock, "return"):
                    _draw(
                        page, f"{name} {source}", f"{name}: {source} return", axis, series, frames
                    )
                for label, _, band in series * (axis != "frames"):
                    points = zip(*(part.tolist() for part in band), strict=True)
                    rows += [(name, label, source, clock, *point) for point in points]
        for rate in RATES:
            if series := _series(members, name, "progress", "actor_steps", rate):
                title = f"{name}: {rate.replace('_', ' ')}"
                page.chart(f"{name} {rate}", charts.lines(title, AXES["steps"], series))
        spent = {
            arm.label: [run.seconds_spent() for run in arm.runs[name]] for arm in members.values()
        }
        totals = {x: {kind: sum(s[kind] for s in spent[x]) for kind in SHARES} for x in spent}
        if totals := {label: total for label, total in totals.items() if any(total.values())}:
            page.chart(f"{name} time spent", charts.shares(f"{name}: where the time went", totals))
    page.download("curves", rows)


def _caveats(standing: atari57.Standing) -> list[str]:
    label, lacking = standing.arm.label, standing.lacking()
    caveats = [f"{label} lacks {len(lacking)} of 57 games: {', '.join(lacking)}."] * bool(lacking)
    seeds = {len(logs) for logs in standing.logs.values()}
    if 1 in seeds:
        caveats.append(f"{label} has games with one seed, whose spread no interval can show.")
    if len(seeds) > 1:
        caveats.append(
            f"{label} has more seeds in some games, which weigh more in the interquartile mean."
        )
    steps = [
        run.reached("actor_steps") for game in standing.logs for run in standing.arm.runs[game]
    ]
    if steps and min(steps) < 0.9 * max(steps):
        caveats.append(f"{label} pools runs of {min(steps):,.0f} to {max(steps):,.0f} steps.")
    return caveats


def _aggregates(page: Page, standings: Sequence[atari57.Standing], target: float) -> None:
    rows: list[Sequence[Any]] = []
    for standing in standings:
        figures: list[float | None] = [None] * 9
        if standing.logs:
            figures = [
                x for e in standing.aggregates() for x in (e.value, *(e.interval or (None, None)))
            ]
            steps, seconds = (
                standing.time_to(target, clock) for clock in ("actor_steps", "seconds")
            )
            figures += [steps, steps and steps * standing.arm.first.frames_per_step, seconds]
        protocol = " ".join(
            f"{k}={v}" for k, v in arming.flatten(standing.arm.first.protocol or {}).items()
        )
        page.paragraph(f"{standing.arm.label} played by: {protocol}.")
        rows.append(
            [standing.arm.label, len(standing.logs), *figures, " ".join(standing.lacking())]
        )
    for network, median in zip(("shallow", "deep"), atari57.PUBLISHED_MEDIANS, strict=True):
        rows.append([f"IMPALA {network}, published", 57, median, *[None] * 9])
    titles = [f"{name}{part}" for name in ("median", "IQM") for part in (" %", " low", " high")]
    titles += [f"{unit} to a median of {target:g}%" for unit in ("steps", "frames", "seconds")]
    page.table("atari aggregates", ["arm", "games", *titles, "lacks"], rows)


def _games(page: Page, standings: Sequence[atari57.Standing]) -> None:
    header, rows = ["game", "random", "human"], []
    header += [
        f"{s.arm.label}: {part}" for s in standings for part in ("seeds", "score", "normalised %")
    ]
    for game, reference in atari57.references().items():
        row: list[Any] = [game, *reference]
        for scores in (standing.scores(game) for standing in standings):
            mean = np.array(scores.mean() if len(scores) else np.nan)
            row += [len(scores), float(mean), float(atari57.normalised(game, mean))]
        rows.append([*row, *atari57.PUBLISHED_SCORES.get(game, (None, None))])
    page.table(
        "atari games", [*header, "IMPALA shallow, published", "IMPALA deep, published"], rows
    )


def atari(page: Page, arms: Sequence[Arm], source: str, target: float) -> None:
    standings = {
        i: atari57.Standing.of(arm, source) for i, arm in enumerate(arms) if arm.first.protocol
    }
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
    page.notes([caveat for standing in standings.values() for caveat in _caveats(standing)])
    _aggregates(page, list(standings.values()), target)
    for axis, clock in _CLOCKS.items():
        series, frames = [], 1
        for style, standing in standings.items():
            if standing.logs:
                (x, y), frames = standing.medians(clock), standing.arm.first.frames_per_step
                label = f"{standing.arm.label} ({len(standing.logs)} of 57 games)"
                series.append(Series(label, style, curves.Band(x, y, y, y, np.zeros(len(x), int))))
        if series:
            _draw(page, "atari median", "Median human-normalised score, %", axis, series, frames)
    _games(page, list(standings.values()))
