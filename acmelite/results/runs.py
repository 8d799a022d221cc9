"""Finds run directories, and reads what a report needs from them. It never writes to one."""

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acmelite.errors import ConfigError
from acmelite.results import tables
from acmelite.runner.monitoring import csv_logs
from acmelite.runner.monitoring.csv_logs import SHARES
from acmelite.runner.monitoring.meters import RECENT_EPISODES
from acmelite.runner.storage import versions
from acmelite.runner.storage.run_directory import CONFIG, LOCK, SUMMARY

SWEEP = "sweep.json"
RATES = ("steps_per_second", "samples_per_insert", "policy_lag")

_CLOCKS = ("actor_steps", "seconds")
_NEEDED = {"agent": str, "seed": int, "hyperparameters": dict, "environment": dict}
_MOST_POINTS = 2000  # Of a run's curve that are kept in memory.


@dataclasses.dataclass
class Run:
    """`training` and `evaluation` have the columns actor_steps, seconds and return."""

    name: str
    config: dict[str, Any]
    summary: dict[str, Any]
    episodes: int
    training: tables.Columns  # The mean of the latest episodes.
    evaluation: tables.Columns  # The mean of each evaluation.
    progress: tables.Columns

    @property
    def environment(self) -> str:
        return str(self.config["environment"]["name"])

    @property
    def protocol(self) -> dict[str, Any] | None:
        """Of an Atari game."""
        return self.config["environment"].get("atari")

    @property
    def frames_per_step(self) -> int:
        return int((self.protocol or {}).get("frame_skip", 1))

    def reached(self, clock: str) -> float:
        logged = [log[clock][-1:] for log in (self.training, self.evaluation, self.progress)]
        return float(np.concatenate([*logged, [self.summary.get(clock) or 0]]).max())

    def seconds_spent(self) -> dict[str, float]:
        periods = np.diff(self.progress["seconds"], prepend=0)
        return {kind: float(np.nansum(periods * self.progress[f"{kind}_share"])) for kind in SHARES}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it holds no object")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {error}. Put the original back.") from error
    return content


def _ends(steps: np.ndarray) -> np.ndarray:
    """The last row of each count of steps."""
    return np.flatnonzero(np.diff(steps, append=np.inf))


def _recent_means(log: tables.Columns) -> tables.Columns:
    ends, sums = _ends(log["actor_steps"]) + 1, np.concatenate([[0], log["return"].cumsum()])
    if len(ends) > _MOST_POINTS:
        ends = ends[np.linspace(0, len(ends) - 1, _MOST_POINTS).round().astype(int)]
    starts = np.maximum(ends - RECENT_EPISODES, 0)
    means = (sums[ends] - sums[starts]) / (ends - starts)
    return {clock: log[clock][ends - 1] for clock in _CLOCKS} | {"return": means}


def _batch_means(log: tables.Columns) -> tables.Columns:
    ends = _ends(log["actor_steps"])
    means = np.diff(log["return"].cumsum()[ends], prepend=0) / np.diff(ends, prepend=-1)
    return {clock: log[clock][ends] for clock in _CLOCKS} | {"return": means}


def _read(folder: Path, name: str, notes: list[str]) -> Run | None:
    # The summary comes first: the logs of a live run are then at least as far as it is.
    summary, config = read_json(folder / SUMMARY), read_json(folder / CONFIG)
    if not config:
        notes.append(f"{name} is left out: it has no {CONFIG}. Has its run started?")
        return None
    versions.refuse_newer(folder / CONFIG, config.get("format_version"), versions.RUN_FORMAT)
    fits = all(isinstance(config.get(key), kind) for key, kind in _NEEDED.items())
    if not (fits and "name" in config["environment"]):
        raise ConfigError(f"{folder / CONFIG} is not as acmelite wrote it. Put the original back.")
    episodes, evaluations = (
        tables.read(folder / log, (*_CLOCKS, "return"))
        for log in (csv_logs.EPISODES, csv_logs.EVALUATIONS)
    )
    shares = (f"{kind}_share" for kind in SHARES)
    progress = tables.read(folder / csv_logs.PROGRESS, (*_CLOCKS, *RATES, *shares), gaps=True)
    count, expected = len(episodes["return"]), summary.get("episodes") or 0
    if count < expected or (count > expected and summary.get("finished")):
        notes.append(
            f"{name} has {count:,} episodes in its log, and {expected:,} by its summary. Unless it "
            "is being extended, rows were lost or added: a spreadsheet keeps 1,048,575 at most."
        )
    elif not count:
        notes.append(f"{name} has not finished an episode.")
    curves = _recent_means(episodes), _batch_means(evaluations)
    return Run(name, versions.upgraded_config(config), summary, count, *curves, progress)


def _folders(root: Path, seen: set[Path], notes: list[str]) -> Iterator[Path]:
    for parent, children, files in os.walk(root, followlinks=True):
        folder = Path(parent)
        children[:] = sorted(child for child in children if not child.startswith("."))
        is_run = csv_logs.EPISODES in files or (
            SWEEP not in files and (LOCK in files or (CONFIG in files and folder == root))
        )
        if folder.resolve() in seen or is_run:
            children.clear()
        if folder.resolve() not in seen:
            seen.add(folder.resolve())
            if SWEEP in files:
                for name, entry in read_json(folder / SWEEP).get("runs", {}).items():
                    if entry.get("error"):
                        notes.append(f"{folder.name}/{name} failed: {entry['error']}")
            yield from [folder] * is_run


def find(roots: Sequence[str], notes: list[str]) -> list[Run]:
    """The runs in and below `roots`, each once. What a reader should know is added to `notes`."""
    folders, seen = list[Path](), set[Path]()
    for root in (Path(os.path.abspath(Path(root).expanduser())) for root in roots):
        if not root.is_dir():
            raise ConfigError(f"{root} is not a folder. Give run directories, or folders of them.")
        is_new, found = root.resolve() not in seen, list(_folders(root, seen, notes))
        if is_new and not found:
            notes.append(
                f"No further run was found in {root.name}."
                if folders
                else f"{root.name} holds no run yet."
            )
        folders += found
    base = os.path.commonpath([folder.parent for folder in folders]) if folders else ""
    runs = [_read(folder, os.path.relpath(folder, base), notes) for folder in folders]
    return [run for run in runs if run]
