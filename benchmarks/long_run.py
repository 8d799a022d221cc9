"""A long Pong run with default settings: what checkpoints cost, and whether memory stays flat."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks import watching

_PERIODS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--run_dir", help="a new folder, to keep the run")
    arguments, flags = parser.parse_known_args()
    print(watching.hardware(), flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        run_dir = arguments.run_dir or temporary
        command = watching.acmelite_command(run_dir, *flags)
        result = watching.measure(command, 2048, arguments.minutes * 60)
        summary = json.loads(Path(run_dir, "summary.json").read_text())
    steps, score = summary["actor_steps"], summary["mean_return"]
    print(f"{steps:,} steps at {result.steps_per_second:,.0f} steps/s, mean return {score}")
    share = summary["time_shares"]["checkpoints"]
    print(f"The learner spent {share:.3%} of the run on checkpoints, which bounds their cost")
    warm = [sample for sample in result.memory if sample[0] > result.first_step_seconds + 20]
    for index in range(_PERIODS):
        period = warm[len(warm) * index // _PERIODS : len(warm) * (index + 1) // _PERIODS]
        sizes = [size / 2**20 for _, size in period]
        print(
            f"Minutes {period[0][0] / 60:4.1f} to {period[-1][0] / 60:4.1f}: all processes hold "
            f"{statistics.median(sizes):,.0f} MiB (peak {max(sizes):,.0f})"
        )


if __name__ == "__main__":
    main()
