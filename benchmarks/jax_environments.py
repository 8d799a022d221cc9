"""Default IMPALA on two JAX CartPoles, beside the last release on Gymnasium's CartPole-v1.

One is gymnax's, and the other is `own_cartpole.py`, through `from_jax`. Each first trains in one
process and in many, which shows its return and its hash. Then all sides take turns, and a rate
counts from after the start. The release runs with --run_distributed, which is its fastest way.

It needs the gymnax extra: `uv run --extra gymnax python -m benchmarks.jax_environments`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from acmelite.system import extras
from benchmarks import release, watching

_ENVIRONMENTS = ("gymnax:CartPole-v1", "benchmarks.own_cartpole:CARTPOLE")
_TRAIN = sys.executable, "-m", "acmelite", "train", "impala"
_MANY_PROCESSES = "--run_distributed", "--num_actors=2"


class _Side(NamedTuple):
    title: str
    folder: Path
    flags: tuple[str, ...]
    warm_steps: int


def _summary_of(*flags: str) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as run_dir:
        command = [*_TRAIN, *flags, "--quiet", f"--run_dir={run_dir}"]
        subprocess.run(command, cwd=release.ROOT, check=True)
        return json.loads(Path(run_dir, "summary.json").read_text())


def _check_learning(steps: int) -> bool:
    """Returns whether each environment gave one hash."""
    print(f"\n| After {steps:,} steps | Processes | Mean return, of 500 | params_sha256 |")
    print("|---|---|---|---|")
    agree = True
    for name in _ENVIRONMENTS:
        hashes = set()
        for processes, flags in (("one", ()), ("many", _MANY_PROCESSES)):
            summary = _summary_of(f"--env_name={name}", f"--num_steps={steps}", *flags)
            digest = str(summary["params_sha256"])
            hashes.add(digest)
            cells = name, processes, f"{summary['mean_return']:.0f}", digest[:16]
            print(f"| {' | '.join(cells)} |", flush=True)
        agree = agree and len(hashes) == 1
    return agree


def _steps_per_second(side: _Side, seconds: float) -> float:
    with tempfile.TemporaryDirectory() as run_dir:
        fixed = "--num_steps=1e9", "--log_seconds=0.5", f"--run_dir={run_dir}"
        command = [*_TRAIN, *fixed, *side.flags]
        return watching.measure(command, side.warm_steps, seconds, side.folder).steps_per_second


def _compare_speed(turns: int, seconds: float) -> None:
    with release.sides() as folders:
        released = _Side(
            title=f"{release.COMMIT}, CartPole-v1",
            folder=folders[release.COMMIT],
            flags=("--env_name=CartPole-v1", "--run_distributed"),
            warm_steps=5000,
        )
        sides = [released]
        for name in _ENVIRONMENTS:
            sides.append(_Side(name, folders["now"], (f"--env_name={name}",), warm_steps=100_000))
        rates: dict[_Side, list[float]] = {side: [] for side in sides}
        for _ in range(turns):
            for side in sides:
                rates[side].append(_steps_per_second(side, seconds))
    print(f"\n| Median of {turns} turns | Steps/s | Times the release |")
    print("|---|---|---|")
    for side in sides:
        ratio = statistics.median(rates[side]) / statistics.median(rates[released])
        print(f"| {side.title} | {watching.spread(rates[side])} | {ratio:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5.0, help="Of each measurement.")
    parser.add_argument("--steps", type=int, default=1_000_000, help="Of each run that learns.")
    arguments = parser.parse_args()
    extras.load("gymnax", "This benchmark", "gymnax")
    print(watching.hardware())
    has_one_hash = _check_learning(arguments.steps)
    _compare_speed(arguments.turns, arguments.seconds)
    if not has_one_hash:
        sys.exit("One process and many gave different hashes.")


if __name__ == "__main__":
    main()
