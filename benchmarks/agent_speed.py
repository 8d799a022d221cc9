"""Speed and memory of the agents with replay, on Pong, distributed, with default settings."""

import argparse

from benchmarks import watching

_WARM_STEPS = 12_000  # Learning starts at about 10,000.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", nargs="+", default=["dqn", "r2d2"])
    parser.add_argument("--seconds", type=float, default=20, help="of each run, after warm-up")
    arguments = parser.parse_args()
    print(watching.hardware(), flush=True)
    for agent in arguments.agent:
        run = watching.measure_acmelite(["--env_name=Pong"], _WARM_STEPS, arguments.seconds, agent)
        if not run.first_step_seconds:
            raise SystemExit(f"{agent} took no learner step.")
        print(
            f"{agent}: {run.steps_per_second:,.0f} steps/s, peak memory "
            f"{run.peak_bytes / 2**20:,.0f} MiB with replay still filling",
            flush=True,
        )


if __name__ == "__main__":
    main()
