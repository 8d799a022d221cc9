"""`acmelite sweep`: the flags of `acmelite train`, where a list of values is an axis."""

import collections
import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from acmelite.cli import train
from acmelite.cli.flags import Flags
from acmelite.errors import ConfigError, RunError
from acmelite.results import atari57
from acmelite.runner.settings import RunSettings
from acmelite.sweep import coordinator, slots
from acmelite.sweep.settings import SweepSettings

_USAGE = """\
usage: acmelite sweep <agent> --run_dir=DIR [flags of `acmelite train <agent>`]
Trains every combination of the values that are separated by commas. For example:
  acmelite sweep impala --run_dir=sweeps/a --env_name=atari57 --seed=0-2 --lstm_size=0,256"""
_OWN = {field.name for field in dataclasses.fields(SweepSettings)}
_MOST_RUNS = 100_000


def _pairs(arguments: Sequence[str], *known: Flags) -> Iterator[tuple[str, str | None]]:
    """Each flag's name, with its value if it has one."""
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("-"):
            raise ConfigError(
                f"Unexpected argument {argument!r}. Write a list without spaces: --seed=0,1,2."
            )
        name, has_value, value = argument.lstrip("-").partition("=")
        if has_value:
            yield name, value
        else:
            yield name, next(remaining, "") if any(f.takes_value(name) for f in known) else None


def _values(name: str, text: str) -> list[str]:
    values: list[str] = []
    for value in map(str.strip, text.split(",")):
        span = re.fullmatch(r"(\d+)-(\d+)", value) if name == "seed" else None
        if span and 0 <= int(span[2]) - int(span[1]) < _MOST_RUNS:
            values += map(str, range(int(span[1]), int(span[2]) + 1))
        elif name == "env_name" and value.lower() == "atari57":
            values += atari57.references()
        else:
            values.append(value)
    return list(dict.fromkeys(values))


def _folder(*parts: str) -> str:
    return "/".join(re.sub(r"[^\w.,=+-]+|^\.", "_", part) for part in parts if part)


def _plan(agent: Any, given: dict[str, str | None]) -> tuple[list[coordinator.Job], slots.Needs]:
    """Checks every run's flags before any starts. Also says what the runs need."""
    switches = [f"--{name}" for name, value in given.items() if value is None]
    axes = {name: _values(name, value) for name, value in given.items() if value is not None}
    axes = {"seed": axes.pop("seed", ["0"]), **axes}  # Every game gets its first seed first.
    varied = [name for name in axes if len(axes[name]) > 1 and name not in ("seed", "env_name")]
    jobs, runs = [], []
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        arguments = sorted([*switches, *(f"--{name}={value}" for name, value in chosen.items())])
        environment, _, settings = train.read(agent, arguments)
        completed = RunSettings.completed(settings)
        runs.append(completed)
        arm = ",".join(f"{name}={chosen[name]}" for name in varied)
        folder = _folder(arm, environment.name, f"seed{completed.seed}")
        jobs.append(coordinator.Job(folder, [agent.BUILDER.name, *arguments]))
    ((folder, count),) = collections.Counter(job.folder for job in jobs).most_common(1)
    if count > 1:
        raise ConfigError(f"The sweep names the run {folder} twice. List each value once.")
    return jobs, slots.Needs.of(runs)


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # A closed pipe must not end a sweep.
        print(text, flush=True)


def main(agent: Any, arguments: Sequence[str]) -> None:
    flags = Flags()
    flags.add("Sweep", SweepSettings)
    given = dict(_pairs(arguments, flags, train.flags_of(agent)))
    own = [name for name in given if name in _OWN or name in ("h", "help")]
    flags.parse([f"--{n}={given.pop(n)}" if n in _OWN else "--help" for n in own], _USAGE)
    settings = SweepSettings(**flags.given(SweepSettings))
    jobs, needs = _plan(agent, given)
    if failed := coordinator.run(jobs, settings, needs, _say):
        raise RunError(
            f"{len(failed)} of {len(jobs)} runs failed: {', '.join(failed)}. Each one's "
            f"{coordinator.OUTPUT} says why. The same command tries them again."
        )
    _say(f"All runs have finished. Next: acmelite report {settings.run_dir}")
