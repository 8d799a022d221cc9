"""`acmelite.population`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from acmelite import launch
from acmelite.builder import Builder
from acmelite.environments import EnvironmentFactory
from acmelite.errors import ConfigError, Interrupted, did_you_mean
from acmelite.runner import arguments, jax_setup, offline
from acmelite.runner.monitoring.meters import Summary
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import identity, population_files, run_directory
from acmelite.runner.storage.formats import read_json
from acmelite.runner.storage.population_files import PopulationRecord
from acmelite.sweep import slots
from acmelite.sweep.checks import Task, environment_of
from acmelite.sweep.population import coordinator, planning, wording
from acmelite.sweep.population.member_process import Recipe
from acmelite.sweep.population.settings import PopulationSettings
from acmelite.sweep.population.slot import Slot

_MOST_RESTARTS = 10  # Of each slot.


@dataclasses.dataclass(frozen=True)
class PopulationSummary:
    """What `population` returns.

    Attributes:
      run_dir: where the population is stored.
      winner: the number of the member with the best score at the end.
      winner_dir: its run directory, for `evaluate` or `load_policy`.
      schedule: the settings with which its state was trained, as (from which step, values).
      scores: each member's at the end. None for one that diverged, or that ended no episode.
      members: each one's `Summary`. None for one that diverged in the last generation.
    """

    run_dir: str
    winner: int
    winner_dir: str
    schedule: list[tuple[int, dict[str, float]]]
    scores: list[float | None]
    members: list[Summary | None]


def population(
    builder: Builder,
    environment: EnvironmentFactory | str | None = None,
    *,
    size: int = PopulationSettings.size,
    mutate: Sequence[str] | str = PopulationSettings.mutate,
    dataset: offline.GivenDataset | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    **settings: Any,
) -> PopulationSummary:
    """Trains several runs, of which the worst copy the best, or goes on with them.

    Args:
      builder: the agent, with the settings from which the members start.
      environment: as for `run`.
      size: how many members.
      mutate: the names of the builder's real-valued settings that change.
      dataset: as for `run`.
      env_kwargs: as for `run`.
      **settings: the flags of `acmelite population` that are not the agent's, such as `run_dir`,
        `seed`, `objective`, `generation_steps`, `parallel` and `launcher`. `num_steps` is each
        member's budget.

    Raises:
      AcmeliteError: with the cause and the cure.
      Interrupted: after Ctrl-C or SIGTERM, once the members are saved.
    """
    arguments.check_builder(builder, "population()")
    own_names = [field.name for field in dataclasses.fields(PopulationSettings)]
    known = own_names + [field.name for field in dataclasses.fields(RunSettings)]
    for name in settings.keys() - set(known):
        raise ConfigError(
            f"population() has no setting {name!r}. {did_you_mean(name, known)}Hyperparameters go "
            "in the builder's config."
        )
    own = {name: settings.pop(name) for name in own_names if name in settings}
    if isinstance(own.get("run_dir"), os.PathLike):
        own["run_dir"] = os.fspath(own["run_dir"])
    chosen = PopulationSettings.from_mapping({"size": size, "mutate": mutate, **own})
    task, run = arguments.task_and_settings(builder, environment, env_kwargs, dataset, settings)
    return _train(builder, task, run, chosen)


def _train(
    builder: Builder, task: Task, run: RunSettings, settings: PopulationSettings
) -> PopulationSummary:
    say = settings.say
    given = None if settings.run_dir is None else Path(settings.run_dir).expanduser()
    stored = planning.stored_record(given) if given else None
    plan = planning.plan(builder, task, run, settings, stored)
    recipe = _packed(builder, task, plan)
    folder = given or run_directory.new_path(
        f"population-{builder.name}", environment_of(task).name, run.seed
    )
    with run_directory.claimed(folder, for_sweep=True):
        if given and planning.stored_record(given) != stored:
            raise ConfigError(f"Another command has just changed {folder}. Give this one again.")
        record = plan.record
        for line in [*wording.opening(record, folder), *plan.notices]:
            say(line)
        if record["end"] is None:
            population_files.write(folder, record)
            try:
                _launch(folder.absolute(), plan, recipe, settings)
            except Interrupted:
                say("Stopped, and every member is saved. The same command goes on.")
                raise
            record = population_files.read(folder) or record
    for line in wording.closing(record, folder):
        say(line)
    return _summary(record, folder)


def _packed(builder: Builder, task: Task, plan: planning.Plan) -> bytes:
    seeds = [plan.selection.seed_of(member) for member in range(len(plan.record["start"]))]
    options = jax_setup.inherited_options()
    recipe = Recipe(builder, task, plan.member_settings, seeds, identity.current_name(), options)
    try:
        return bytes(cloudpickle.dumps(recipe))
    except Exception as error:
        raise ConfigError(
            f"The agent and its environment cannot be sent to the members' processes: {error}. "
            "Create files, locks and connections inside the environment or the network."
        ) from error


def _launch(
    folder: Path,
    plan: planning.Plan,
    recipe: bytes,
    settings: PopulationSettings,
) -> None:
    say = settings.say
    slot = launch.Service(Slot, str(folder), recipe, settings.keep_members, restartable=True)

    def worker(handles: Sequence[launch.Handle]) -> launch.Worker:
        arguments = str(folder), plan.record, plan.selection, plan.play_each_other
        return launch.Worker(coordinator.coordinate, handles, *arguments)

    supervision = launch.Supervision(
        max_restarts=_MOST_RESTARTS,
        on_report=lambda decided: say(wording.generation(decided.generation, plan.record)),
        on_notice=say,
    )
    needs = slots.Needs.of([plan.member_settings])
    slots.run_program(settings, needs, settings.size, slot, "population", worker, supervision)


def _summary(record: PopulationRecord, folder: Path) -> PopulationSummary:
    winner = record["winner"]
    assert winner is not None and record["end"] is not None
    members: list[Summary | None] = []
    for member, standing in enumerate(record["end"]):
        stored = read_json(population_files.member_folder(folder, member) / run_directory.SUMMARY)
        members.append(Summary(**stored) if stored and not standing["diverged"] else None)
    return PopulationSummary(
        run_dir=str(folder),
        winner=winner,
        winner_dir=str(population_files.member_folder(folder, winner)),
        schedule=list(population_files.schedule_of(record, winner)),
        scores=[standing["score"] for standing in record["end"]],
        members=members,
    )
