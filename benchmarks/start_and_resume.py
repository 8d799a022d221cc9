"""Seconds until the learner's first step on Pong: of the README's command, and of a resume.

    python -m benchmarks.start_and_resume --part start
    python -m benchmarks.start_and_resume --part resume --run_dir runs/million

The start is timed with a warm compilation cache, in turn with the last release. For the resume, one
run is trained without interruption. Each turn goes on from its checkpoint before the last, and must
end with the same parameters. The release takes minutes for that, and needs `--release_run_dir`.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from acmelite.runner.storage import checkpoints
from benchmarks import release, watching

_FIRST_STEP = "The learner has taken its first step"
# Each phase ends with the first line of the run's output that holds its text.
_PHASES = {
    "The launching process imports and checks": " schedule, in ",
    "The nodes import, and the learner is built": "learner: process",
    "Tracing, the trial step and the first unroll": " groups on ",
    "The first checkpoint, the other groups and the step": _FIRST_STEP,
}
_CHECKPOINT_SECONDS = 10
_LEAST_STEPS_LEFT = 1_000  # After the checkpoint, so that the learner has steps to take.


class Start(NamedTuple):
    seconds: float  # Until the first learner step.
    seconds_by_phase: dict[str, float]
    cpu_seconds: float  # Of all the run's processes, until the first learner step.


def _cpu_seconds(pid: int) -> float:
    launching = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in [launching, *launching.children(True)])


def _launch(code: Path, flags: Sequence[str]) -> subprocess.Popen[str]:
    """Starts the README's command, with the acmelite that is in the folder `code`."""
    variables = os.environ | {"PYTHONPATH": str(code)}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    script = release.ROOT / "examples" / "run_impala.py"
    return subprocess.Popen(
        [sys.executable, str(script), "--run_distributed", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=variables,
    )


def time_start(code: Path, flags: Sequence[str], to_the_end: bool = False) -> Start:
    """Stops the run after its first learner step, unless it is to go `to_the_end`."""
    began = time.monotonic()
    phase_began = began
    seconds_by_phase: dict[str, float] = {}
    output = []
    start = None
    with _launch(code, flags) as process:
        for line in process.stdout or ():
            now = time.monotonic()
            output.append(line)
            for phase, text in _PHASES.items():
                if text in line and phase not in seconds_by_phase:
                    seconds_by_phase[phase] = now - phase_began
                    phase_began = now
            if _FIRST_STEP in line:
                start = Start(now - began, seconds_by_phase, _cpu_seconds(process.pid))
                if not to_the_end:
                    process.send_signal(signal.SIGINT)
    if start is None or (to_the_end and process.returncode):
        sys.exit(f"The run with {' '.join(flags)} failed:\n{''.join(output[-20:])}")
    return start


def show(starts_by_side: Mapping[str, Sequence[Start]]) -> None:
    """Prints the median and the range of the turns, with a column for each side."""

    def row(title: str, values_by_side: Sequence[Sequence[float]]) -> None:
        cells = [watching.spread(values, ".1f") for values in values_by_side]
        print(f"| {title} | {' | '.join(cells)} |")

    sides = starts_by_side.values()
    print(f"| Seconds | {' | '.join(starts_by_side)} |\n|---|{'---|' * len(sides)}")
    for phase in _PHASES:
        row(phase, [[start.seconds_by_phase.get(phase, 0) for start in side] for side in sides])
    row("Until the first learner step", [[start.seconds for start in side] for side in sides])
    row("CPU time until then", [[start.cpu_seconds for start in side] for side in sides])


def compare_starts(code_by_side: Mapping[str, Path], turns: int) -> None:
    def new_run(code: Path) -> Start:
        with tempfile.TemporaryDirectory() as run_dir:
            return time_start(code, [f"--run_dir={run_dir}"])

    for code in code_by_side.values():
        new_run(code)  # This fills the compilation cache.
    starts: dict[str, list[Start]] = {side: [] for side in code_by_side}
    for _ in range(turns):
        for side, code in code_by_side.items():
            starts[side].append(new_run(code))
    print("\nA new run, with a warm cache\n")
    show(starts)


def _read(path: Path) -> dict[str, object]:
    return json.loads(path.read_text())


def _train(code: Path, run_dir: Path, steps: int) -> None:
    """Makes the uninterrupted run, unless the folder holds one."""
    if (run_dir / "summary.json").exists():
        if not _read(run_dir / "summary.json")["finished"]:
            sys.exit(f"The run in {run_dir} has not finished. Name another folder.")
        return
    # With 4% more, the checkpoint before the last of a million steps is past the million.
    flags = [f"--num_steps={round(1.04 * steps)}", f"--checkpoint_seconds={_CHECKPOINT_SECONDS}"]
    time_start(code, [*flags, f"--run_dir={run_dir}"], to_the_end=True)


def _cut_back(run_dir: Path) -> int:
    """Removes the last checkpoints, as if a kill had come before. Returns the steps it is at."""
    last_steps = _read(run_dir / "summary.json")["actor_steps"]
    for folder in reversed(checkpoints.stored(run_dir)):
        steps = _read(folder / "manifest.json")["actor_steps"]
        if steps <= last_steps - _LEAST_STEPS_LEFT:
            return steps
        shutil.rmtree(folder)
    sys.exit(f"The run has no checkpoint {_LEAST_STEPS_LEFT:,} steps or more before its end.")


def time_resume(side: str, code: Path, finished: Path) -> Start:
    """Resumes a copy of the finished run, and says whether it comes to the same end."""
    config = _read(finished / "config.json")
    with tempfile.TemporaryDirectory() as scratch:
        run_dir = shutil.copytree(finished, Path(scratch, "run"))
        steps = _cut_back(run_dir)
        flags = [f"--{name}={config[name]}" for name in ("num_steps", "seed")]
        start = time_start(code, [*flags, f"--run_dir={run_dir}"], to_the_end=True)
        resumed = _read(run_dir / "summary.json")["params_sha256"]
    whole = _read(finished / "summary.json")["params_sha256"]
    verdict = "the same as" if resumed == whole else "DIFFERENT from"
    print(
        f"{side}: resumed at {steps:,} steps in {start.seconds:.1f} s. Its params_sha256, "
        f"{resumed[:16]}, is {verdict} the uninterrupted run's."
    )
    return start


def compare_resumes(
    code_by_side: Mapping[str, Path], run_dirs: Mapping[str, Path], steps: int, turns: int
) -> None:
    for side, run_dir in run_dirs.items():
        _train(code_by_side[side], run_dir, steps)
    print("\nA resume\n")
    starts: dict[str, list[Start]] = {side: [] for side in run_dirs}
    for _ in range(turns):
        for side, run_dir in run_dirs.items():
            starts[side].append(time_resume(side, code_by_side[side], run_dir))
    print()
    show(starts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--part", choices=["start", "resume"], help="By default, both.")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1_000_000, help="Of the run to resume.")
    parser.add_argument(
        "--run_dir", type=Path, help="Holds a finished run with default settings, or gets one."
    )
    parser.add_argument("--release_run_dir", type=Path, help="The same, for the release.")
    arguments = parser.parse_args()
    print(watching.hardware())
    with contextlib.ExitStack() as stack:
        code_by_side = stack.enter_context(release.sides())
        if arguments.part != "resume":
            compare_starts(code_by_side, arguments.turns)
        if arguments.part != "start":
            run_dirs = {}
            if arguments.release_run_dir:
                run_dirs[release.COMMIT] = arguments.release_run_dir
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            run_dirs["now"] = arguments.run_dir if arguments.run_dir else scratch
            compare_resumes(code_by_side, run_dirs, arguments.steps, arguments.turns)


if __name__ == "__main__":
    main()
