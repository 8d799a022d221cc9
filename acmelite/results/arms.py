"""Sorts runs into arms: those that differ only in their seed, their game or their length."""

import collections
import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from acmelite import agents
from acmelite.results.runs import Run
from acmelite.runner.storage import own_code

_DECISIVE = ("agent", "schedule", "precision", "hyperparameters")


@dataclasses.dataclass
class Arm:
    label: str
    runs: dict[str, list[Run]]  # By environment, one per seed.

    @property
    def first(self) -> Run:
        return next(iter(self.runs.values()))[0]


def flatten(tree: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Each value as text, by its dotted path. Hyperparameters go by their own names."""
    flat: dict[str, str] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, "" if key == "hyperparameters" else f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value)
    return flat


def differing(configs: Sequence[Mapping[str, str]]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({config.get(key) for config in configs}) > 1]


class _Identity(NamedTuple):
    """What the runs of one arm share."""

    title: str  # The agent's name, or that of a builder which has inherited a built-in one.
    settings: dict[str, str]
    captured: dict[str, str]  # Values inside code of the user's own, such as an optimiser's rate.


def _builder_name(run: Run) -> str | None:
    """Of a builder of the user's own."""
    record = run.config.get("builder")
    if record is None:
        return None
    if record["name"]:
        return record["name"]
    return " around ".join(name.removeprefix("__main__:") for name in record["classes"])


def _folders_of_namesakes(runs: Sequence[Run]) -> dict[str, str]:
    """By the run's name, for builders that share a name but neither their code nor their folder."""
    first_folders: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for run in runs:
        record = run.config.get("builder")
        if record and record["name"] and record["folder"]:
            first_folders[record["name"]].setdefault(record["source_digest"], record["folder"])
    found = {}
    for run in runs:
        record = run.config.get("builder")
        if record and record["name"] and record["folder"]:
            by_source = first_folders[record["name"]]
            if len(set(by_source.values())) > 1:
                found[run.name] = by_source[record["source_digest"]]
    return found


def _identity(run: Run, builder_folder: str | None) -> _Identity:
    config = run.config
    title = config["agent"]
    settings = flatten({key: config.get(key) for key in _DECISIVE})
    if name := _builder_name(run):
        settings["builder"] = name
        settings |= flatten(config["builder"]["unlisted_settings"])
        if title in agents.NAMES:
            title = name
    if builder_folder:
        settings["folder"] = builder_folder
    if run.protocol:
        settings |= flatten(run.protocol)
    values = config["code"]["values"] if "code" in config else {}
    # Each environment has a registration of its own, and an arm may span many environments.
    captured = {
        key: value for key, value in values.items() if not key.startswith(own_code.REGISTRATION)
    }
    return _Identity(title, settings, flatten(captured))


def _telling_keys(own: Mapping[str, str], group: Sequence[Mapping[str, str]]) -> list[str]:
    """Those of `own` that have another value elsewhere in the group, or else that others lack."""
    varied = [key for key in differing(group) if key in own]
    contested = [
        key for key in varied if any(other.get(key, own[key]) != own[key] for other in group)
    ]
    return contested if contested else varied


def _short_path(path: str) -> str:
    """`builder.optimizer[1].update_fns[2][1].step_size` becomes `optimizer.step_size`."""
    names = re.sub(r"\[\d+\]", "", path).removeprefix("builder.").removeprefix("config.").split(".")
    return ".".join(names if len(names) < 3 else [names[0], names[-1]])


def _label(own: _Identity, everyone: Sequence[_Identity]) -> str:
    """The agent, and what tells this arm from others of it."""
    namesakes = [other for other in everyone if other.title == own.title]
    keys = _telling_keys(own.settings, [other.settings for other in namesakes])
    words = [own.title] + [f"{key}={own.settings[key]}" for key in keys]

    # Code captures many values, so the label names only as many as it takes.
    rivals = [other.captured for other in namesakes if other.settings == own.settings]
    keys = _telling_keys(own.captured, rivals)
    for key in keys + [key for key in own.captured if key not in keys]:
        alike = [rival for rival in rivals if rival.get(key) == own.captured[key]]
        if len(alike) < len(rivals):
            words.append(f"{_short_path(key)}={own.captured[key]}")
            rivals = alike
    return " ".join(words)


def _one_per_seed(runs: Sequence[Run], notes: list[str]) -> dict[str, list[Run]]:
    """By environment. `runs` have the longest first, which is the one that counts."""
    kept: dict[tuple[str, int], Run] = {}
    for run in runs:
        held = kept.setdefault((run.environment, run.config["seed"]), run)
        if held is not run:
            notes.append(
                f"{run.name} is left out of curves and scores: {held.name} has the same settings "
                "and seed, and is at least as long."
            )
    by_environment: dict[str, list[Run]] = {}
    for environment, seed in sorted(kept):
        by_environment.setdefault(environment, []).append(kept[environment, seed])
    return by_environment


def _caveats(arms: Sequence[Arm]) -> list[str]:
    caveats = []
    for arm in arms:
        for environment, seeds in arm.runs.items():
            if len({json.dumps(run.config["code"]) for run in seeds if "code" in run.config}) > 1:
                caveats.append(
                    f"The seeds of {arm.label} on {environment} are pooled, but code of your own "
                    "differs between them: compare `code` in their config.json."
                )
    protocols = [flatten(arm.first.protocol) for arm in arms if arm.first.protocol]
    if keys := differing(protocols):
        caveats.append(
            f"The runs follow different Atari protocols ({', '.join(keys)}). They are not pooled, "
            "and their scores do not compare."
        )
    return caveats


def sort(runs: Sequence[Run], notes: list[str]) -> list[Arm]:
    """What a reader should know about the arms is added to `notes`."""
    folders = _folders_of_namesakes(runs)
    identities: list[_Identity] = []
    members: list[list[Run]] = []
    for run in sorted(runs, key=lambda run: -run.reached("actor_steps")):
        identity = _identity(run, folders.get(run.name))
        if identity not in identities:
            identities.append(identity)
            members.append([])
        members[identities.index(identity)].append(run)

    arms = []
    uses = collections.Counter[str]()
    for identity, own_runs in zip(identities, members, strict=True):
        label = _label(identity, identities)
        uses[label] += 1
        if uses[label] > 1:  # Shortened paths can coincide, and charts go by the label.
            label += f" ({uses[label]})"
        arms.append(Arm(label, _one_per_seed(own_runs, notes)))
    notes += _caveats(arms)
    return sorted(arms, key=lambda arm: arm.label)
