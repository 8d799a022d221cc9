"""`acmelite sweep`: the flags of `acmelite train`, where a list of values is an axis."""

import collections
import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from acmelite import environments
from acmelite.builder import Builder
from acmelite.cli import axes, train
from acmelite.cli.flags import Flags, fields_of
from acmelite.errors import ConfigError, RunError, SpecError
from acmelite.runner.settings import RunSettings
from acmelite.sweep import coordinator, ledger, slots
from acmelite.sweep.checks import Checker
from acmelite.sweep.settings import SweepSettings

_USAGE = f"""\
usage: acmelite sweep <agent> --run_dir=DIR [flags of `acmelite train <agent>`]
Trains every combination of the values that are separated by commas, up to {axes.MOST_RUNS:,} runs:
  acmelite sweep impala --run_dir=sweeps/a --env_name=atari57 --seed=0-2 --lstm_size=0,256"""
_OWN = {field.name for field in dataclasses.fields(SweepSettings)}


class _Variant(NamedTuple):
    """The runs that differ only in their seed."""

    texts: dict[str, str]
    label: str  # The varied flags other than the environment, as in a folder's name.
    builder: Builder
    environment: environments.EnvironmentFactory
    settings: RunSettings


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # A closed pipe must not end a sweep.
        print(text, flush=True)


def _folder(*parts: str) -> str:
    return "/".join(re.sub(r"[^\w.,=+-]+|^\.", "_", part) for part in parts if part)


@contextlib.contextmanager
def _naming(texts: Mapping[str, str], lists: Mapping[str, Sequence[str]]) -> Iterator[None]:
    """Adds to an error which of the runs it is about."""
    try:
        yield
    except (ConfigError, SpecError) as error:
        varied = " ".join(f"--{name}={texts[name]}" for name in texts if len(lists[name]) > 1)
        if not varied:
            raise
        raise type(error)(f"With {varied}: {error} No run was started.") from error


def _variants(agent: Any, flags: Flags, lists: Mapping[str, Sequence[str]]) -> list[_Variant]:
    names = [name for name in lists if name != "seed"]
    varied = [name for name in names if len(lists[name]) > 1 and name != "env_name"]
    variants = []
    for combination in itertools.product(*(lists[name] for name in names)):
        texts = dict(zip(names, combination, strict=True))
        label = ",".join(f"{name}={texts[name]}" for name in varied)
        with _naming(texts, lists):
            values = flags.values(texts)
            builder = agent.BUILDER(train.config_of(agent, values))
            environment = train.environment_of(agent, values)
            settings = RunSettings.completed(fields_of(RunSettings, values))
        variants.append(_Variant(texts, label, builder, environment, settings))
    return variants


def _expected(variant: _Variant, configured: Builder) -> dict[str, Any]:
    """What the config.json of each of its runs must say."""
    config = {
        **dataclasses.asdict(variant.settings),
        "agent": configured.name,
        "hyperparameters": configured.hyperparameters(),
        "environment": variant.environment.describe(),
    }
    recorded = ledger.recorded_flags(json.loads(json.dumps(config)))
    names = ["agent", "env_name", *variant.texts]
    return {name: recorded[name] for name in names if name in recorded}


def _plan(
    agent: Any, flags: Flags, lists: Mapping[str, Sequence[str]], sweep: SweepSettings
) -> tuple[list[ledger.Job], slots.Needs]:
    """Checks every run before any starts, the cheapest checks first. Also says what they need."""
    seeds = {text: RunSettings(seed=flags.value("seed", text)).seed for text in lists["seed"]}
    variants = _variants(agent, flags, lists)
    folders = [_folder(variant.label, variant.environment.name) for variant in variants]
    ((folder, count),) = collections.Counter(folders).most_common(1)
    if count > 1:
        raise ConfigError(f"The sweep names the runs in {folder} twice. List each value once.")

    checker, expected = Checker(sweep), []
    for variant in variants:
        with _naming(variant.texts, lists):
            configured = checker.check(variant.builder, variant.environment, variant.settings)
        expected.append(_expected(variant, configured))

    jobs = []
    for text, seed in seeds.items():  # Every game gets its first seed first.
        for variant, folder, recorded in zip(variants, folders, expected, strict=True):
            texts = variant.texts | {"seed": text}
            arguments = [agent.BUILDER.name, *sorted(flags.argument(*t) for t in texts.items())]
            jobs.append(ledger.Job(f"{folder}/seed{seed}", arguments, recorded | {"seed": seed}))
    return jobs, slots.Needs.of([variant.settings for variant in variants])


def main(agent: Any, arguments: Sequence[str]) -> None:
    flags = train.flags_of(agent, without=_OWN)
    flags.add("Sweep", SweepSettings)
    texts = flags.parse(arguments, _USAGE).texts
    settings = SweepSettings(**flags.values(fields_of(SweepSettings, texts)))
    lists = axes.of(flags, {name: text for name, text in texts.items() if name not in _OWN})
    jobs, needs = _plan(agent, flags, lists, settings)

    def read_flags(stored: Sequence[str]) -> dict[str, Any]:
        return flags.values(flags.parse(stored).texts)

    if failed := coordinator.run(jobs, settings, needs, read_flags, _say):
        raise RunError(
            f"{len(failed)} of {len(jobs)} runs failed: {', '.join(failed)}. Each one's "
            f"{coordinator.OUTPUT} says why. The same command tries them again."
        )
    _say(f"All runs have finished. Next: acmelite report {settings.run_dir}")
