"""Decides, before a run is launched, whether its settings change and what they are at its start."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from acmelite.builder import Builder
from acmelite.errors import ConfigError, did_you_mean
from acmelite.runner.settings import RunSettings
from acmelite.runner.steering.steerable import Steerable, Values
from acmelite.runner.storage import builder_settings, population_files
from acmelite.runner.storage.checkpoints import Checkpoint
from acmelite.runner.storage.formats import RunConfig, SteeringRecord, as_json
from acmelite.specs import EnvironmentSpec


class Membership(NamedTuple):
    """A run's place in the population whose folder holds the run's own."""

    member: int
    start: Values


def _fixed_parts(builder: Builder, spec: EnvironmentSpec) -> object:
    """What a run builds once, outside the compiled programs."""
    feeds = [
        (feed.adder, vars(feed.table.sampler), feed.table.rate_limiter, feed.table.max_size)
        for feed in builder.make_feeds(spec)
    ]
    return builder.make_rollout(), repr(feeds)


def check_can_change(builder: Builder, spec: EnvironmentSpec, names: Collection[str]) -> None:
    """`builder` is configured. Whether it computes with each setting shows only in its trace."""
    settings = builder_settings.of(builder)
    reals = [name for name, setting in settings.items() if float in setting.types]
    fixed_parts = _fixed_parts(builder, spec)
    for name in names:
        if name not in settings:
            raise ConfigError(
                f"{builder.name} has no setting {name!r}. {did_you_mean(name, reals)}Its real "
                f"numbers are: {', '.join(reals)}."
            )
        if name not in reals:
            raise ConfigError(
                f"{name} cannot change during a run, as it is no real number. Compare its values "
                f"with `acmelite sweep`, or choose among: {', '.join(reals)}."
            )
        value = settings[name].value
        if not isinstance(value, (int, float)):
            raise ConfigError(f"{name} must start as a plain number, and is {value}. Give it one.")
        other = builder_settings.unchecked(builder, {name: value * 1.001})
        if _fixed_parts(other, spec) != fixed_parts:
            raise ConfigError(
                f"{name} cannot change during a run of {builder.name}, as its replay is built with "
                "it. Compare its values with `acmelite sweep`."
            )


def _of_follower(follow: str) -> SteeringRecord:
    population = population_files.read(Path(follow).expanduser())
    if population is None:
        raise ConfigError(f"{follow} holds no population. Give --follow a population's --run_dir.")
    if population["winner"] is None:
        raise ConfigError(
            f"The population in {follow} has no winner yet. Its own command finishes it."
        )
    schedule = population_files.schedule_of(population, population["winner"])
    return SteeringRecord(start=schedule[0].settings, member=None, changes=as_json(schedule[1:]))


def _refuse_member_of_live_population(run_dir: Path) -> None:
    population = population_files.read(run_dir.resolve().parent)
    if population and population["end"] is None:
        raise ConfigError(
            f"{run_dir} is a member of a population that has not ended, and cannot go on by itself "
            "there. Give the population's own command again, or copy this folder elsewhere."
        )


def require_still_member(run_dir: str, stored: RunConfig | None) -> None:
    if stored and "steering" not in stored:
        raise ConfigError(
            f"{run_dir} has been trained by itself, so its population cannot go on. Start a new "
            "one, with --init_from."
        )


def _refuse_other_population(settings: RunSettings, stored: RunConfig) -> None:
    followed = stored["settings"].get("follow")
    if settings.follow is None or settings.follow == followed:
        return
    if _of_follower(settings.follow) != stored["steering"]:
        raise ConfigError(
            f"{settings.run_dir} holds a run that follows another schedule than that of "
            f"{settings.follow}. Use a new --run_dir, or leave out --follow to go on with it."
        )


def record_of(
    settings: RunSettings, membership: Membership | None, stored: RunConfig | None
) -> SteeringRecord | None:
    """For config.json. A resumed run goes by its own record, so the population may be gone."""
    then = stored.get("steering") if stored else None
    if membership is not None:
        require_still_member(str(settings.run_dir), stored)
        return SteeringRecord(start=dict(membership.start), member=membership.member, changes=[])
    was_follower = then is not None and then["member"] is None
    if stored and was_follower:
        _refuse_other_population(settings, stored)
        return then
    if then:
        _refuse_member_of_live_population(Path(str(settings.run_dir)).expanduser())
    if settings.follow is None:
        return None
    if stored:
        raise ConfigError(
            f"{settings.run_dir} holds a run that began without --follow. Use a new --run_dir."
        )
    return _of_follower(settings.follow)


def with_values(config: RunConfig, builder: Steerable, values: Values) -> RunConfig:
    """The config in which the settings that change have these values."""
    changed = config.copy()
    inner = builder_settings.replaced(builder.inner, values)
    changed["hyperparameters"] = as_json(inner.hyperparameters())
    if "builder" in config:
        unlisted = config["builder"]["unlisted_settings"]
        listed = {name: values.get(name, value) for name, value in unlisted.items()}
        changed["builder"] = config["builder"] | {"unlisted_settings": listed}
    return changed


def steerable_builder(
    builder: Builder, record: SteeringRecord, checkpoint: Checkpoint | None
) -> Steerable:
    """The configured builder, with the values from which this run starts or goes on."""
    values = record["start"]
    if checkpoint is not None:
        stored = builder_settings.recorded_in(checkpoint.manifest["config"])
        values = {name: stored[name] for name in values}
    return Steerable(builder_settings.replaced(builder, values), tuple(values))
