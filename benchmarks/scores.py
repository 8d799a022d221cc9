"""Trains with default settings, and writes our scores beside the published ones.

All rows take many hours. A finished run leaves a record and a thinned log in results/, and is never
run again. Any other run goes on from its last checkpoint when the command is given again.
"""

import argparse
import csv
import fnmatch
import itertools
import json
import math
import multiprocessing
import multiprocessing.connection
import os
import shutil
import signal
import statistics
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import acmelite
from acmelite import agents, environments
from acmelite.errors import AcmeliteError, ConfigError
from acmelite.runner.storage import formats, identity
from acmelite.system import host
from benchmarks import score_table
from benchmarks.score_table import LATEST_EPISODES, RECORD, ROOT, ROWS, Record, Row

_THINNED_EPISODES = 400
_EPISODES_PER_POINT = 400  # Of a curve of evaluations. With fewer, their noise hides its slope.


class Setup(NamedTuple):
    """What all the runs of one command share."""

    runs: Path
    results: Path
    cores: int  # Of each run.
    commit: str
    note: str = ""


def _read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _write_thinned(episodes: Sequence[dict[str, str]], path: Path) -> None:
    """Episodes at even intervals, and all of the latest."""
    earlier = episodes[:-LATEST_EPISODES]
    stride = max(math.ceil(len(earlier) / _THINNED_EPISODES), 1)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(episodes[0]), lineterminator="\n")
        writer.writeheader()
        for episode in [*earlier[::stride], *episodes[-LATEST_EPISODES:]]:
            writer.writerow(episode | {"return": round(float(episode["return"]), 2)})


def _curve(run_dir: Path) -> list[list[float]]:
    evaluations = _read_rows(run_dir / "evaluations.csv")
    return [
        [steps, round(statistics.mean(float(episode["return"]) for episode in episodes), 3)]
        for steps, episodes in itertools.groupby(evaluations, lambda x: int(x["actor_steps"]))
    ]


def _require_todays_defaults(row: Row, run_dir: Path) -> None:
    """A resumed run keeps its settings, so its score might not be that of the defaults."""
    stored = identity.stored_config(str(run_dir))
    if stored is None:
        return
    spec = environments.make(row.environment).read_spec()
    builder = agents.named(row.agent).BUILDER().lasting(row.steps).configure(spec)
    defaults = formats.as_json(builder.hyperparameters())
    changed = [name for name in defaults if stored["hyperparameters"].get(name) != defaults[name]]
    if changed:
        raise ConfigError(
            f"{run_dir} was begun with other values of {', '.join(changed)} than today's defaults. "
            "Delete it, or choose another folder with --runs."
        )


def _train(row: Row, seed: int, setup: Setup) -> acmelite.Summary:
    run_dir = row.folder(setup.runs, seed)
    _require_todays_defaults(row, run_dir)
    run_dir.parent.mkdir(parents=True, exist_ok=True)
    with _commits_file(run_dir).open("a") as file:
        print(setup.commit, file=file)

    settings = {}
    if row.eval_steps:
        settings |= {"eval_steps": row.eval_steps, "eval_episodes": _EPISODES_PER_POINT}
    is_in_jax = row.environment.startswith("gymnax:")  # One process then fuses acting and learning.
    return acmelite.run(
        agents.named(row.agent).BUILDER(),
        row.environment,
        seed=seed,
        num_steps=row.steps,
        run_dir=str(run_dir),
        run_distributed=setup.cores > 1 and not is_in_jax,
        tensorboard=False,
        log_seconds=60,
        **settings,
    )


def _commits_file(run_dir: Path) -> Path:
    """It has a line for each start of the run."""
    return run_dir.with_suffix(".commits")


def run(row: Row, seed: int, setup: Setup) -> None:
    """Trains or resumes one run, scores it, and stores its record."""
    summary = _train(row, seed, setup)
    run_dir = Path(summary.run_dir)
    episodes = _read_rows(run_dir / "episodes.csv")
    config = json.loads((run_dir / "config.json").read_text())
    if row.episodes:
        evaluation = acmelite.evaluate(run_dir, episodes=row.episodes, seed=1000 + seed)
        returns = evaluation.returns
        protocol = evaluation.protocol
        scored_by = f"{row.episodes} episodes of the last policy (actions: {protocol['actions']})"
    else:
        returns = [float(episode["return"]) for episode in episodes[-LATEST_EPISODES:]]
        protocol = config["environment"]
        scored_by = f"The last {len(returns)} training episodes"
    returns = [round(each, 2) for each in returns]
    record = Record(
        seed=seed,
        score=round(statistics.mean(returns), 2),
        scored_by=scored_by,
        actor_steps=summary.actor_steps,
        seconds=round(summary.seconds, 1),
        cores=setup.cores,
        processor=host.processor(),
        commits=list(dict.fromkeys(_commits_file(run_dir).read_text().split())),
        note=setup.note,
        params_sha256=summary.params_sha256,
        protocol=protocol,
        returns=returns,
        curve=_curve(run_dir) if row.eval_steps else [],
        device=config["platform"]["device"],
    )
    folder = row.folder(setup.results, seed)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(run_dir / "config.json", folder / "config.json")
    _write_thinned(episodes, folder / "episodes.csv")
    # The record marks the run as done, so it comes last, and whole.
    record.write(folder / "record.partial")
    (folder / "record.partial").replace(folder / RECORD)
    print(f"{row.name}, seed {seed}: {record.score:g}", flush=True)


def _stop_with_parent() -> None:
    multiprocessing.parent_process().join()
    os.kill(os.getpid(), signal.SIGTERM)  # The run saves itself.


def _run_in_child(row: Row, seed: int, setup: Setup, cores: Sequence[int] | None) -> None:
    if cores:
        os.sched_setaffinity(0, cores)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        run(row, seed, setup)
    except (AcmeliteError, acmelite.Interrupted) as error:
        sys.exit(f"{row.name}, seed {seed}: {error}")


def _shares_of_cores(jobs: int, cores: int) -> list[Sequence[int] | None]:
    """A single job is left to the operating system, which also places all of them on macOS."""
    if jobs == 1 or not hasattr(os, "sched_getaffinity"):
        return [None] * jobs
    allowed = sorted(os.sched_getaffinity(0))
    return [allowed[job * cores : (job + 1) * cores] for job in range(jobs)]


def missing(rows: Sequence[Row], results: Path) -> list[tuple[Row, int]]:
    """The runs that have no record."""
    runs = [(row, seed) for row in rows for seed in row.seeds]
    return [(row, seed) for row, seed in runs if not (row.folder(results, seed) / RECORD).exists()]


def run_all(runs: Sequence[tuple[Row, int]], setup: Setup, jobs: int) -> None:
    """Each in a process of its own. One that fails does not stop the others."""
    context = multiprocessing.get_context("spawn")
    free = _shares_of_cores(jobs, setup.cores)
    waiting = list(runs)
    running = {}
    while waiting or running:
        while waiting and free:
            cores = free.pop()
            child = context.Process(target=_run_in_child, args=(*waiting.pop(0), setup, cores))
            child.start()
            running[child.sentinel] = child, cores
        for sentinel in multiprocessing.connection.wait(list(running)):
            child, cores = running.pop(sentinel)
            child.join()
            free.append(cores)


def _commit() -> str | None:
    """Of the clone that holds this file, with `+edits` if the library differs from it."""
    git = ["git", "-C", str(ROOT)]
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        return None
    head = subprocess.check_output([*git, "rev-parse", "--short", "HEAD"], text=True).strip()
    edits = subprocess.check_output([*git, "status", "--porcelain", "acmelite", "agents", "launch"])
    return f"{head}+edits" if edits else head


def _parser() -> argparse.ArgumentParser:
    names = " ".join(row.name for row in ROWS)
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The rows are: {names}")
    parser.add_argument("--rows", nargs="+", default=["*"], help="names, or patterns like 'ppo-*'")
    parser.add_argument("--seeds", nargs="+", type=int, help="only these of each row's seeds")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, on separate cores")
    parser.add_argument("--cores", type=int, help="of each run; default: an equal share of all")
    parser.add_argument("--runs", type=Path, default=ROOT / "runs/scores", help="for checkpoints")
    parser.add_argument("--results", type=Path, default=ROOT / "results", help="for the records")
    parser.add_argument("--commit", help="of the code, if this is a copy without its history")
    parser.add_argument("--note", default="", help="for the table, such as what else was running")
    parser.add_argument("--table", action="store_true", help="write the table, and run nothing")
    return parser


def _chosen_runs(arguments: argparse.Namespace) -> list[tuple[Row, int]]:
    names = [row.name for row in ROWS]
    chosen = set()
    for pattern in arguments.rows:
        matches = fnmatch.filter(names, pattern)
        if not matches:
            raise ConfigError(f"No row matches {pattern!r}. The rows are: {', '.join(names)}.")
        chosen.update(matches)
    rows = [row for row in ROWS if row.name in chosen]
    for seed in arguments.seeds or ():
        if not any(seed in row.seeds for row in rows):
            raise ConfigError(f"None of these rows has seed {seed}. Their seeds count from 0.")
    runs = missing(rows, arguments.results)
    return [(row, seed) for row, seed in runs if seed in (arguments.seeds or row.seeds)]


def _setup(arguments: argparse.Namespace) -> Setup:
    if not 1 <= arguments.jobs <= host.cores():
        raise ConfigError(f"--jobs must be from 1 to {host.cores()}, the number of cores.")
    share = host.cores() // arguments.jobs
    cores = share if arguments.cores is None else arguments.cores
    if not 1 <= cores <= share:
        raise ConfigError(f"--cores must be from 1 to {share}, so that each job has its own.")
    commit = arguments.commit or _commit()
    if commit is None:
        raise ConfigError("This is no git clone. Say which code it is, with --commit.")
    return Setup(arguments.runs, arguments.results, cores, commit, arguments.note)


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    arguments = parser.parse_args(argv)
    runs = []
    if not arguments.table:
        try:
            runs = _chosen_runs(arguments)
            setup = _setup(arguments)
        except ConfigError as error:
            parser.error(str(error))
        try:
            run_all(runs, setup, arguments.jobs)
        except KeyboardInterrupt:
            sys.exit("Stopped. The same command goes on.")
    print(score_table.table(arguments.results))
    if arguments.results.resolve() == (ROOT / "results").resolve():
        readme = ROOT / "README.md"
        readme.write_text(score_table.with_table(readme.read_text(), arguments.results))
    failed = [run for run in missing(ROWS, arguments.results) if run in runs]
    if failed:
        sys.exit(f"Unfinished: {', '.join(f'{row.name} seed {seed}' for row, seed in failed)}.")


if __name__ == "__main__":
    main()
