"""Checks a population before any member starts, and makes its record or takes up the stored one."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.runner import offline, self_play
from acmelite.runner.settings import RunSettings
from acmelite.runner.steering import before_launch
from acmelite.runner.steering.member import RETURN
from acmelite.runner.storage import (
    builder_settings,
    checkpoints,
    differences,
    identity,
    origin,
    population_files,
    run_directory,
    versions,
)
from acmelite.runner.storage.formats import SWEEP, as_json
from acmelite.runner.storage.population_files import PopulationRecord
from acmelite.sweep.checks import Checker, Task, environment_of
from acmelite.sweep.population import selection
from acmelite.sweep.population.selection import Selection
from acmelite.sweep.population.settings import PopulationSettings

_NOT_FOR_MEMBERS = {
    "stop_at_return": "every member takes the same steps",
    "follow": "selection decides the members' settings",
    "allow_changes": "its history would then describe other runs",
}


class Plan(NamedTuple):
    record: PopulationRecord
    selection: Selection
    member_settings: RunSettings  # But for the seed and the folder.
    play_each_other: bool
    notices: list[str]


def stored_record(folder: Path) -> PopulationRecord | None:
    """None also for a population that failed before any member had begun."""
    for name, content in ((run_directory.CONFIG, "a single run"), (SWEEP, "a sweep")):
        if (folder / name).exists():
            raise ConfigError(f"{folder} holds {content}. Give the population another --run_dir.")
    record = population_files.read(folder)
    first_member = population_files.member_folder(folder, 0)
    if record is None and checkpoints.stored(first_member):
        raise ConfigError(
            f"{folder} holds members, but not their population.json. Put it back, or use a new "
            "--run_dir."
        )
    return record if record and (record["generations"] or _has_begun(folder, record)) else None


def _has_begun(folder: Path, record: PopulationRecord) -> bool:
    members = range(len(record["start"]))
    return any(checkpoints.stored(population_files.member_folder(folder, i)) for i in members)


def _for_members(run: RunSettings, settings: PopulationSettings, period: int) -> RunSettings:
    """A member logs its objective, and saves all that it needs to go on exactly."""
    keys = run.logged_info_keys()
    if settings.info_key() != RETURN:
        keys.append(settings.info_key())
    run = dataclasses.replace(run, info_keys=",".join(keys))
    if run.is_offline:  # It has no returns but those of its evaluations.
        return dataclasses.replace(run, eval_steps=run.eval_steps or period)
    if run.checkpoint_replay == "auto" and run.replay == "embedded":
        return dataclasses.replace(run, checkpoint_replay="always")
    return run


def _check_combinations(task: Task, run: RunSettings, settings: PopulationSettings) -> None:
    for name, reason in _NOT_FOR_MEMBERS.items():
        if getattr(run, name) != getattr(RunSettings, name):
            raise ConfigError(f"A population takes no --{name}, as {reason}. Leave it out.")
    has_opponents = self_play.is_played(environment_of(task), run)
    if settings.opponents != PopulationSettings.opponents and not has_opponents:
        raise ConfigError("--opponents has no effect without a competitive game. Leave it out.")
    if has_opponents and settings.opponents == "members":
        for name in {"pool_size", "pool_steps"} & run.remembered().keys():
            raise ConfigError(
                f"--{name} has no effect, as each member's pool is the other members. Leave it "
                "out, or add --opponents=versions."
            )


def _decisive(record: PopulationRecord) -> dict[str, object]:
    """The environment is one text, so that an argument which comes or goes is a difference."""
    return {
        "agent": record["agent"],
        "seed": record["seed"],
        "hyperparameters": record["hyperparameters"],
        "environment": str(record["environment"]),
        **record["rules"],
    }


def _check_members(folder: Path, size: int, run: RunSettings) -> None:
    """What a member would refuse is refused here, before the population's record changes."""
    for member in range(size):
        run_dir = population_files.member_folder(folder, member)
        if config := identity.stored_config(str(run_dir)):
            before_launch.require_still_member(str(run_dir), config)
            origin.at_resume(run_dir, config, run)
            same_as_members = {"schedule": run.schedule, "precision": run.precision}
            _refuse_changes(folder, differences.between(config, same_as_members))


def _refuse_changes(folder: Path, changes: list[str]) -> None:
    if changes:
        listing = "".join(f"  {line}\n" for line in changes)
        raise ConfigError(
            f"{folder} holds a population with other settings:\n{listing}Use the earlier settings, "
            "or a new --run_dir."
        )


def _continued(folder: Path, stored: PopulationRecord, now: PopulationRecord) -> PopulationRecord:
    """The stored record, with the length that is asked for now."""
    _refuse_changes(folder, differences.between(_decisive(stored), _decisive(now)))
    if now["num_steps"] == stored["num_steps"]:
        return stored
    begun_up_to = population_files.furthest_turn(stored)
    if now["num_steps"] <= begun_up_to:
        raise ConfigError(
            f"The members in {folder} may have trained for up to {begun_up_to:,} steps, and the "
            "length counts from their start. Give more than that, or the earlier "
            f"{stored['num_steps']:,}."
        )
    return stored | {"num_steps": now["num_steps"], "end": None, "winner": None}


def plan(
    builder: Builder,
    task: Task,
    run: RunSettings,
    settings: PopulationSettings,
    stored: PopulationRecord | None,
) -> Plan:
    _check_combinations(task, run, settings)
    checker = Checker(settings)
    if isinstance(task, offline.Task):
        task = task.suited_to(builder, run)
    if stored:
        builder = identity.with_stored_defaults(builder, stored["agent"], stored["hyperparameters"])
    else:
        checker.check_origin(builder, task, run)
        builder = origin.with_its_width(builder, origin.read(run))
    configured = checker.check(builder, task, run)
    spec = checker.spec(builder, task, run)
    names = settings.mutated_names()
    before_launch.check_can_change(configured, spec, names)

    rollout = configured.make_rollout()
    steps_per_round = 1 if run.is_offline else rollout.num_environments * rollout.unroll_length
    if stored and settings.generation_steps == "auto":
        settings = dataclasses.replace(
            settings, generation_steps=stored["rules"]["generation_steps"]
        )
    period = settings.steps_per_generation(run, steps_per_round)
    settings = dataclasses.replace(settings, generation_steps=period)
    member_settings = _for_members(run, settings, period)
    try:
        checker.spec(builder, task, member_settings)
    except ConfigError as error:  # Only now does an offline run need its environment.
        raise ConfigError(f"Offline members are ranked by evaluations. {error}") from None

    chosen = Selection(settings, selection.ranges_of(configured, names), run.seed)
    environment = environment_of(task)
    rules = settings.rules() | {"eval_steps": member_settings.eval_steps}
    has_opponents = self_play.is_played(environment, run)
    if has_opponents:
        rules |= self_play.record(run)
    record = PopulationRecord(
        format_version=versions.POPULATION_FORMAT,
        agent=configured.name,
        hyperparameters=as_json(configured.hyperparameters()),
        environment=as_json(environment.describe()),
        seed=run.seed,
        num_steps=run.num_steps,
        rules=rules,
        start=chosen.start(builder_settings.numbers(configured, names)),
        generations=[],
        end=None,
        winner=None,
    )
    if stored:
        folder = Path(str(settings.run_dir)).expanduser()
        record = _continued(folder, stored, record)
        if record["end"] is None:
            _check_members(folder, settings.size, run)
    notices = []
    if period >= run.num_steps:
        notices.append(
            f"A generation of {period:,} steps is as long as the whole budget, so no member copies "
            f"another. Raise --{run.length_name}."
        )
    play_each_other = has_opponents and settings.opponents == "members"
    return Plan(record, chosen, member_settings, play_each_other, notices)
