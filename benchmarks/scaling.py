"""Steps per second with 1 to 32 actor processes, whose environments sleep instead of computing."""

import argparse
import os

from benchmarks import watching

_UNROLL = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--step_seconds", type=float, default=0.02)
    parser.add_argument("--seconds", type=float, default=20, help="of each run, after warm-up")
    arguments = parser.parse_args()
    os.environ["CARTPOLE_STEP_SECONDS"] = str(arguments.step_seconds)
    print(f"{watching.hardware()}; a step sleeps {arguments.step_seconds * 1000:g} ms", flush=True)
    each = None
    for count in arguments.actors:
        flags = f"--num_actors={count}", f"--num_groups={count}", "--group_size=1"
        task = "--env_name=benchmarks.paced:PacedCartPole-v0", f"--unroll_length={_UNROLL}"
        result = watching.measure_acmelite(
            [*task, *flags], (4 * count + 8) * _UNROLL, arguments.seconds
        )
        processes = sum(line.startswith("actor/") and ": process" in line for line in result.output)
        each = each or result.steps_per_second / count
        print(
            f"{processes:3} actor processes: {result.steps_per_second:7,.1f} steps/s, "
            f"{result.steps_per_second / count / each:.0%} of linear, "
            f"{result.peak_bytes / 2**20:,.0f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
