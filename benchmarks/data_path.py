"""The data path beside the last release's: whole distributed runs, in turn, measured from outside.

`thread`: CPU time per item with Atari frames, when networks and emulator are free.
`small`: steps/s with a vector environment that is free, and networks of 8 hidden units.
`pong`: steps/s and CPU time of the README's command.
"""

import argparse
import dataclasses
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import playing, release, watching
from benchmarks.stand_ins import Job

_SMALL = {"num_groups": 4, "group_size": 256, "hidden_size": 8}


class Case(NamedTuple):
    job: Job
    warm_steps: int  # Learning has begun by then.
    steps_per_item: int = 1
    storages: tuple[str, ...] = ()  # To try beside the automatic one.


def _thread_cases(tape: str) -> list[Case]:
    def paper(agent: str, **config: int) -> Job:
        return Job(agent, tape, "paper", config, {"num_actors": 1}, with_networks=False)

    return [
        # Learning starts sooner than in the presets. That changes no item's cost.
        Case(paper("dqn", min_replay_size=10_000), 25_000, storages=("raw",)),
        Case(paper("r2d2", min_replay_size=250), 45_000, steps_per_item=40),
        Case(paper("impala", num_groups=32), 20_000, steps_per_item=20),
    ]


def _measure(case: Case, job: Job, folder: Path, seconds: float) -> watching.Measurement:
    with tempfile.TemporaryDirectory() as run_dir:
        run = watching.measure(job.command(run_dir), case.warm_steps, seconds, folder)
    if not run.first_step_seconds:
        raise SystemExit(f"{job.agent} took no learner step.")
    return run


def _in_turn(
    case: Case, sides: dict[str, Path], turns: int, seconds: float
) -> dict[str, list[watching.Measurement]]:
    jobs = {name: (case.job, folder) for name, folder in sides.items()}
    for storage in case.storages:
        settings = case.job.settings | {"frame_storage": storage}
        jobs[f"now, {storage}"] = dataclasses.replace(case.job, settings=settings), sides["now"]
    runs: dict[str, list[watching.Measurement]] = {name: [] for name in jobs}
    for _ in range(turns):
        for name, (job, folder) in jobs.items():
            runs[name].append(_measure(case, job, folder, seconds))
    return runs


def _print_row(name: str, values: list[float], of_release: list[float], form: str) -> None:
    ratio = statistics.median(values) / statistics.median(of_release)
    print(
        f"    {name:10}{watching.spread(values, form):>34}{ratio:8.3f} of the release", flush=True
    )


def _report_thread(case: Case, runs: dict[str, list[watching.Measurement]]) -> None:
    print(f"{case.job.agent}, paper preset {case.job.config or ''}: CPU µs per item")
    titles = (
        "the learner's own thread",
        "the loop's thread",
        "all threads of that process",
        "all processes",
    )
    for column, title in enumerate(titles):
        print(f"  {title}")
        times = {
            name: [run.cpu_per_step[column] * case.steps_per_item * 1e6 for run in own]
            for name, own in runs.items()
        }
        for name in times:
            _print_row(name, times[name], times[release.COMMIT], ",.1f")


def _report_speed(case: Case, runs: dict[str, list[watching.Measurement]]) -> None:
    print(f"{case.job.agent}, {case.job.config or 'defaults'}: steps/s")
    rates = {name: [run.steps_per_second for run in own] for name, own in runs.items()}
    for name in rates:
        _print_row(name, rates[name], rates[release.COMMIT], ",.0f")


def _pong(sides: dict[str, Path], turns: int) -> None:
    # The window is long, because a count of steps may run a few unrolls ahead of the learner.
    case = Case(Job("impala", None), warm_steps=4000)
    runs = _in_turn(case, sides, turns, seconds=35)
    _report_speed(case, runs)
    print("  CPU µs per step, of all processes")
    times = {
        name: [run.cpu_per_step.all_processes * 1e6 for run in own] for name, own in runs.items()
    }
    for name in times:
        _print_row(name, times[name], times[release.COMMIT], ",.0f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", default=["thread", "small", "pong"])
    parser.add_argument("--agent", nargs="+", default=["dqn", "r2d2", "impala"])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=8, help="of each run, after warm-up")
    arguments = parser.parse_args()
    print(watching.hardware(), flush=True)
    with release.sides() as sides, tempfile.TemporaryDirectory() as folder:
        vectors = f"{folder}/vectors.npy"
        np.save(vectors, np.random.default_rng(0).standard_normal((200, 4), np.float32))
        small = [Case(Job(agent, vectors, config=_SMALL), 45_000) for agent in ("dqn", "impala")]
        parts = {
            "thread": (_thread_cases(playing.atari_tape(folder)), _report_thread),
            "small": (small, _report_speed),
        }
        for cases, report in (parts[name] for name in arguments.part if name in parts):
            for case in (case for case in cases if case.job.agent in arguments.agent):
                report(case, _in_turn(case, sides, arguments.turns, arguments.seconds))
        if "pong" in arguments.part:
            _pong(sides, arguments.turns)


if __name__ == "__main__":
    main()
