"""--num_actors=auto against placements by hand, and the reproducible schedule against the free."""

import argparse
import statistics
import sys

from acmelite.system import host
from benchmarks import watching


def _by_hand() -> list[str]:
    """Actors, threads in each, and learner threads: lean, and enough to fill every core."""
    cores = host.cores()
    shapes = [(1, 1, 1), (1, cores, 1), (1, cores, cores), (2, 1, 1), (2, 1, cores), (4, 1, cores)]
    form = "--num_actors={} --actor_threads={} --learner_threads={}"
    return [form.format(*shape) for shape in dict.fromkeys(shapes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env_name", default="Pong")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=14, help="of each run, after warm-up")
    parser.add_argument("--warm_steps", type=int, default=2048)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)

    def rate(flags: str, seconds: float) -> float:
        every = [f"--env_name={arguments.env_name}", *flags.split()]
        return watching.measure_acmelite(every, arguments.warm_steps, seconds).steps_per_second

    print(f"{watching.hardware()}\n{arguments.env_name}, by hand, one short run each")
    trials = {}
    for flags in _by_hand():
        trials[flags] = rate(flags, arguments.seconds * 0.6)
        print(f"  {trials[flags]:7,.0f} steps/s with {flags}")
    best = max(trials, key=trials.__getitem__)
    contenders = {"auto": "", "best by hand": best, "auto, free schedule": "--schedule=free"}
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for repeat in range(arguments.repeats):
        names = list(contenders)
        first = repeat % len(names)  # Each goes first in turn, as the host's speed drifts.
        for name in names[first:] + names[:first]:
            rates[name].append(rate(f"{contenders[name]} --seed={repeat}", arguments.seconds))
    print(f"Median (range) of {arguments.repeats} runs of {arguments.seconds:g} s, in turn")
    for name, values in rates.items():
        share = statistics.median(rates["auto"]) / statistics.median(values)
        print(f"  {name:20}{watching.spread(values)} steps/s; auto reaches {share:.0%}")


if __name__ == "__main__":
    main()
