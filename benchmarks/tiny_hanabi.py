"""The four methods on tiny_hanabi, with their defaults: the greedy score of each seed."""

import argparse
import contextlib
import io
import statistics
import tempfile

import acmelite
from acmelite import agents
from benchmarks import watching


def _score(method: str, seed: int, steps: int) -> float:
    with tempfile.TemporaryDirectory() as run_dir, contextlib.redirect_stdout(io.StringIO()):
        builder = agents.named(method).BUILDER()
        acmelite.run(builder, "tiny_hanabi", num_steps=steps, seed=seed, run_dir=run_dir)
        return acmelite.evaluate(run_dir, episodes=1000).mean_return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=agents.TEAM_NAMES)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--num_steps", type=int, default=60_000)
    arguments = parser.parse_args()
    print(watching.hardware(), flush=True)
    for method in arguments.methods:
        print(f"{method:8}", end="", flush=True)
        scores = []
        for seed in arguments.seeds:
            scores.append(_score(method, seed, arguments.num_steps))
            print(f"{scores[-1]:6.2f}", end="", flush=True)
        print(f"   mean {statistics.mean(scores):.2f}", flush=True)


if __name__ == "__main__":
    main()
