"""The part of a report that lists every run, and how their configs differ."""

from collections.abc import Sequence

import numpy as np

from acmelite.results.arms import differing, flatten
from acmelite.results.report.page import Page
from acmelite.results.runs import Run
from acmelite.results.tables import Cell


def _last(values: np.ndarray) -> float | None:
    return float(values[-1]) if len(values) else None


def _facts(run: Run) -> dict[str, Cell]:
    steps = run.reached("actor_steps")
    seconds = run.reached("seconds")
    finished = run.summary.get("finished") and run.summary.get("actor_steps") == steps
    return {
        "run": run.name,
        "agent": run.config["agent"],
        "environment": run.task,
        "seed": str(run.config["seed"]),
        "finished": "yes" if finished else "no",
        "steps": steps,
        "frames": steps * run.frames_per_step,
        "seconds": seconds,
        "episodes": run.episodes["training"].total,
        "training return": run.score("training"),
        "evaluation return": run.score("evaluation"),
        "steps/s": steps / seconds if seconds else None,
        "samples per insert": _last(run.progress.columns["samples_per_insert"]),
        "limited by": run.summary.get("limited_by"),
    }


def _configs(page: Page, runs: Sequence[Run]) -> None:
    configs = [flatten(run.config) for run in runs]
    keys = differing(configs)
    if keys:
        rows = [
            [run.name, *map(config.get, keys)] for run, config in zip(runs, configs, strict=True)
        ]
        with page.fold("Differences between the configs", is_open=True):
            page.table("differences", ["run", *keys], rows)
    shared = [(key, value) for key, value in configs[0].items() if key not in keys]
    with page.fold("What all runs share" if len(runs) > 1 else "Its config"):
        page.table("shared settings", ["setting", "value"], shared)


def add(page: Page, runs: Sequence[Run]) -> None:
    facts = [_facts(run) for run in runs]
    header = list(facts[0])
    has_frames = any(run.protocol for run in runs)
    file_only = [] if has_frames else [header.index("frames")]
    with page.section("Runs"):
        page.table("runs", header, [list(each.values()) for each in facts], file_only)
        _configs(page, runs)
