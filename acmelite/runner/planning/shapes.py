"""Says when a run's shape cannot fill its machine. Shapes decide results, so it changes none."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from acmelite import agents
from acmelite.agents.base import AgentBuilder, AgentConfig
from acmelite.agents.wrappers import Wrapper
from acmelite.builder import Builder
from acmelite.specs import EnvironmentSpec

_FEWEST_CORES_TO_MENTION = 8  # On a smaller machine, little is lost by any shape.
_FEWEST_CORES_OF_A_CLUSTER = 64  # The workstation presets suit a smaller one.
_FEWEST_OBSERVATIONS_ON_AN_ACCELERATOR = 512  # In a batch. A rule of thumb, not a measurement.


class Shape(NamedTuple):
    num_groups: int
    batch_size: int
    observations_per_batch: int  # Those that the loss takes gradients through.

    @classmethod
    def of(cls, builder: Builder, spec: EnvironmentSpec) -> "Shape":
        """The builder must be configured."""
        feeds = builder.make_feeds(spec)
        return cls(
            num_groups=builder.make_rollout().num_groups,
            batch_size=sum(feed.batch_size for feed in feeds),
            observations_per_batch=sum(
                feed.batch_size * feed.adder.frames_per_item for feed in feeds
            ),
        )


class Machine(NamedTuple):
    cores: int  # All that the run could have. On a cluster, those of every host.
    accelerator: bool  # Whether the learner is on one.
    cluster: bool


class _Shortfall(NamedTuple):
    setting: str
    evidence: str


def _shortfalls(shape: Shape, machine: Machine) -> list[_Shortfall]:
    found = []
    # A group keeps one core busy. A learner on the CPU takes about as many cores as its actors.
    learner_cores = 1 if machine.accelerator else shape.num_groups
    busy_cores = shape.num_groups + learner_cores
    if machine.cores >= max(2 * busy_cores, _FEWEST_CORES_TO_MENTION):
        evidence = (
            f"num_groups={shape.num_groups} keeps only about {busy_cores} of the "
            f"{machine.cores} cores busy"
        )
        found.append(_Shortfall("num_groups", evidence))
    is_small = shape.observations_per_batch < _FEWEST_OBSERVATIONS_ON_AN_ACCELERATOR
    if machine.accelerator and is_small:
        evidence = (
            f"batch_size={shape.batch_size} gives the accelerator only "
            f"{shape.observations_per_batch} observations at a time"
        )
        found.append(_Shortfall("batch_size", evidence))
    return found


def _presets(builder: Builder) -> Mapping[str, AgentConfig]:
    """A user's own builder has none, even if it derives from one of ours."""
    if builder.name not in agents.NAMES:
        return {}
    module = agents.named(builder.name)
    return module.PRESETS if type(builder) is module.BUILDER else {}


def _is_in_use(preset: AgentConfig, config: AgentConfig) -> bool:
    """Flags go on top of a preset, so it is enough that half of what it sets is in force."""
    defaults = type(preset)()
    changed = [
        name
        for name, value in dataclasses.asdict(preset).items()
        if value != getattr(defaults, name)
    ]
    in_force = [name for name in changed if getattr(config, name) == getattr(preset, name)]
    return 2 * len(in_force) >= len(changed)


def _helpful_preset(builder: Builder, machine: Machine, settings: list[str]) -> str | None:
    """The preset for this machine, if it would raise each of `settings`."""
    while isinstance(builder, Wrapper):
        builder = builder.inner
    is_large = machine.cluster and machine.cores >= _FEWEST_CORES_OF_A_CLUSTER
    name = "cluster" if is_large else "workstation"
    preset = _presets(builder).get(name)
    if preset is None or not isinstance(builder, AgentBuilder):
        return None
    if _is_in_use(preset, builder.config):
        return None
    if all(getattr(preset, each) > getattr(builder.config, each) for each in settings):
        return name
    return None


def advice(builder: Builder, shape: Shape, machine: Machine, *, distributed: bool) -> str | None:
    """What to tell the user at the start, or None if the shape suits the machine."""
    shortfalls = _shortfalls(shape, machine)
    if not shortfalls:
        return None
    evidence = ", and ".join(shortfall.evidence for shortfall in shortfalls)
    settings = [shortfall.setting for shortfall in shortfalls]
    preset = _helpful_preset(builder, machine, settings)
    cure = f"use --preset={preset}" if preset else f"raise {' and '.join(settings)}"
    place = "cluster" if machine.cluster else "machine"
    text = (
        f"This run cannot fill its {place}: {evidence}. "
        f"For a new run, {cure}, which changes the result."
    )
    if not distributed:
        text += " Add --run_distributed too, which does not."
    return text
