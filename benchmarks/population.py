"""What a population of 4 gains from a learning rate that is 30 times too low, and what it costs.

`gain` sets it beside one run with a member's budget, and beside a random search with the same steps
in all. Each is scored by 50 episodes of its last policy. The search keeps the run with the best
training return, as the population does. `cost` times it beside a sweep of the same four runs. The
two commands take turns of a second, so that a machine whose speed drifts slows both alike.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import acmelite
from acmelite.agents.impala import IMPALABuilder, IMPALAConfig
from benchmarks import taking_turns, watching

_TASK = "CartPole-v1"
_SIZE = 4
_TOO_LOW = 30
_START = IMPALABuilder.vector_defaults["learning_rate"] / _TOO_LOW


def _builder(learning_rate: float) -> IMPALABuilder:
    return IMPALABuilder(IMPALAConfig(learning_rate=learning_rate))


def _score(run_dir: str) -> float:
    return acmelite.evaluate(run_dir, episodes=50, seed=1000).mean_return


def _gain(folder: Path, seed: int, steps: int) -> None:
    shared = {"num_steps": steps, "quiet": True}
    single = acmelite.run(_builder(_START), _TASK, seed=seed, run_dir=folder / "one", **shared)
    population = acmelite.population(
        _builder(_START), _TASK, size=_SIZE, seed=seed, run_dir=folder / "population", **shared
    )
    # The search knows that the rate may be off by that factor, and not in which direction.
    rates = _START * _TOO_LOW ** np.random.default_rng(seed).uniform(-1, 1, _SIZE)
    searched = [
        acmelite.run(_builder(rate), _TASK, seed=seed, run_dir=folder / f"search{index}", **shared)
        for index, rate in enumerate(rates)
    ]
    best = max(range(_SIZE), key=lambda index: searched[index].mean_return)
    alone, evolved = _score(single.run_dir), _score(population.winner_dir)
    print(
        f"seed {seed}: one run {alone:.0f}; the population {evolved:.0f}, {evolved / alone:.1f} "
        f"times that, ending at a rate of {population.schedule[-1][1]['learning_rate']:.1e}; the "
        f"search {_score(searched[best].run_dir):.0f}, at {rates[best]:.1e}"
    )


def _seconds_of_sweep_and_population(steps: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        program = [sys.executable, "-m", "acmelite"]
        shared = ["impala", "--quiet", f"--env_name={_TASK}", f"--num_steps={steps}"]
        sweep = ["sweep", *shared, f"--seed=0-{_SIZE - 1}", f"--run_dir={folder}/sweep"]
        population = ["population", *shared, f"--size={_SIZE}", f"--run_dir={folder}/population"]
        return taking_turns.seconds_of([program + sweep, program + population])


def _cost(steps: int, repeats: int) -> None:
    _seconds_of_sweep_and_population(steps=1000)  # Warms the compilation cache.
    pairs = [_seconds_of_sweep_and_population(steps) for _ in range(repeats)]
    sweeps, populations = zip(*pairs, strict=True)
    ratios = [population / sweep for sweep, population in pairs]
    print(f"{_SIZE} runs of {steps:,} steps: median (range) of {repeats} repeats")
    print(
        f"  seconds: sweep {watching.spread(sweeps, '.1f')}, population "
        f"{watching.spread(populations, '.1f')}, ratio {watching.spread(ratios, '.2f')}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["gain", "cost"])
    parser.add_argument("--steps", type=int, help="of each run; 100,000 for gain, 1M for cost")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="for gain")
    parser.add_argument("--repeats", type=int, default=3, help="for cost")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(watching.hardware())
    if arguments.part == "cost":
        _cost(arguments.steps or 1_000_000, arguments.repeats)
        return
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            _gain(Path(folder), seed, arguments.steps or 100_000)


if __name__ == "__main__":
    main()
