"""Gives the schedules that are written as text their length, from the run or from a stored one."""

import dataclasses
from collections.abc import Mapping

from acmelite import schedules
from acmelite.config import Config, ConfigT
from acmelite.errors import ConfigError


def _of(config: Config) -> dict[str, schedules.Ramp]:
    settings = config.scheduled_settings().items()
    return {name: schedules.parse(text) for name, text in settings if isinstance(text, str)}


def _without_length(config: Config) -> dict[str, schedules.Ramp]:
    return {name: ramp for name, ramp in _of(config).items() if ramp.actor_steps is None}


def lasting(config: ConfigT, actor_steps: int) -> ConfigT:
    """The config in which the ramps without a length have this one."""
    length = max(actor_steps, 1)
    changes = {name: str(ramp.lasting(length)) for name, ramp in _without_length(config).items()}
    return dataclasses.replace(config, **changes) if changes else config


def as_stored(config: ConfigT, stored: Mapping[str, object]) -> ConfigT:
    """The config in which the ramps without a length have the one that a stored run gave them."""
    changes = {}
    for name, ramp in _without_length(config).items():
        stored_ramp = schedules.ramp_in(stored.get(name))
        if stored_ramp:
            changes[name] = str(ramp.lasting(stored_ramp.actor_steps))
    return dataclasses.replace(config, **changes) if changes else config


def require_lengths(config: Config) -> None:
    unfinished = _without_length(config)
    if unfinished:
        name, ramp = unfinished.popitem()
        raise ConfigError(
            f"{name}='{ramp}' lasts as long as the run, whose length is not known here. "
            f"Give num_steps, or add the actor steps, as in '{ramp}:100000'."
        )


def describe(config: Config) -> list[str]:
    """A sentence for each ramp, so that a user who extends a run sees that it has ended."""
    return [
        f"{name} goes from {ramp.start:g} to {ramp.end:g} over the first "
        f"{ramp.actor_steps:,} steps ({ramp.kind}), and then stays at {ramp.end:g}."
        for name, ramp in _of(config).items()
    ]
