"""Sorts runs into arms: those that differ only in their seed, their game or their length."""

import collections
import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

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


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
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


def _identity(run: Run) -> dict[str, str]:
    decisive = {key: run.config.get(key) for key in _DECISIVE}
    values = run.config.get("code", {}).get("values", {})
    # Each environment has a registration of its own, and an arm may span many environments.
    captured = {key: x for key, x in values.items() if not key.startswith(own_code.REGISTRATION)}
    return flatten(decisive | captured | (run.protocol or {}))


def _label(own: Mapping[str, str], everyone: Sequence[Mapping[str, str]]) -> str:
    """The agent, and what tells this arm from others of it."""
    kin = [other for other in everyone if other["agent"] == own["agent"]]
    keys = [
        key
        for key in differing(kin)
        if key in own and any(key in k and k[key] != own[key] for k in kin)
    ]
    keys = keys or [key for key in differing(kin) if key in own]
    return " ".join([own["agent"], *(f"{key}={own[key]}" for key in keys)])


def sort(runs: Sequence[Run], notes: list[str]) -> list[Arm]:
    members: dict[tuple[Any, ...], dict[tuple[str, int], Run]] = collections.defaultdict(dict)
    for run in sorted(runs, key=lambda run: -run.reached("actor_steps")):
        seats = members[tuple(sorted(_identity(run).items()))]
        held = seats.setdefault((run.environment, run.config["seed"]), run)
        if held is not run:
            notes.append(
                f"{run.name} is left out of curves and scores: {held.name} has the same settings "
                "and seed, and is at least as long."
            )
    identities, arms = [dict(key) for key in members], []
    for identity, seats in zip(identities, members.values(), strict=True):
        arms.append(Arm(_label(identity, identities), {}))
        for environment, seed in sorted(seats):
            arms[-1].runs.setdefault(environment, []).append(seats[environment, seed])
    for arm in arms:
        for environment, seeds in arm.runs.items():
            if len({json.dumps(run.config["code"]) for run in seeds if "code" in run.config}) > 1:
                notes.append(
                    f"The seeds of {arm.label} on {environment} are pooled, but code of your own "
                    "differs between them: compare `code` in their config.json."
                )
    protocols = [flatten(arm.first.protocol) for arm in arms if arm.first.protocol]
    if keys := differing(protocols):
        notes.append(
            f"The runs follow different Atari protocols ({', '.join(keys)}). They are not pooled, "
            "and their scores do not compare."
        )
    return sorted(arms, key=lambda arm: arm.label)
