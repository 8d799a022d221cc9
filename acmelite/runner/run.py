"""Turns a builder, an environment and settings into a program, and launches it."""

import contextlib
import dataclasses
import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acmelite import environments, errors, interrupts, launch
from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.launch import watchdog
from acmelite.replay.store import is_paced
from acmelite.runner import checkpoints, compute, files, run_directory
from acmelite.runner.actor import Actor
from acmelite.runner.display import Display
from acmelite.runner.experiment import Experiment
from acmelite.runner.learner import learn
from acmelite.runner.meters import Summary
from acmelite.runner.settings import RunSettings
from acmelite.specs import EnvironmentSpec

_SLOW_SECONDS = 10.0


def run(
    builder: Builder, environment: environments.EnvironmentFactory | str, **settings: Any
) -> Summary:
    """Trains an agent, or goes on training it if `run_dir` holds a checkpoint.

    Args:
      builder: the agent, such as `IMPALABuilder()`.
      environment: a name that `environments.make` accepts, or a factory from that module.
      **settings: the flags of `acmelite train` that are not the agent's, such as `seed`,
        `num_steps`, `run_distributed` and `run_dir`.

    Raises:
      AcmeliteError: with the cause and the cure.
      Interrupted: after Ctrl-C or SIGTERM, once the run is saved.
    """
    known = [field.name for field in dataclasses.fields(RunSettings)]
    for name in settings.keys() - known:
        nearest = "".join(f"Did you mean {n}? " for n in difflib.get_close_matches(name, known, 1))
        raise ConfigError(
            f"run() has no setting {name!r}. {nearest}Hyperparameters go in the builder's config."
        )
    if isinstance(settings.get("run_dir"), os.PathLike):
        settings["run_dir"] = os.fspath(settings["run_dir"])
    if not isinstance(builder, Builder):
        raise ConfigError(f"run() needs a builder first, such as IMPALABuilder(), not {builder!r}.")
    if isinstance(environment, str):
        environment = environments.make(environment)
    if not isinstance(environment, environments.EnvironmentFactory):
        raise ConfigError(
            f"run() needs an environment's name or a factory, not {environment!r}. Make one with "
            "acmelite.environments.from_gymnasium or from_dm_env."
        )
    return _carry_out(builder, environment, RunSettings(**settings))


def _read_spec(environment: environments.EnvironmentFactory) -> EnvironmentSpec:
    try:
        with interrupts.interruptible():
            return environment.read_spec()
    except errors.AcmeliteError:
        raise
    except Exception as error:
        raise errors.blame("actor/0", error) from error


def _check_feeds(builder: Builder, spec: EnvironmentSpec, settings: RunSettings) -> None:
    feeds = builder.make_feeds(spec)
    for feed in feeds:
        feed.table.check_progress(feed.batch_size)
    if settings.schedule == "reproducible" and not is_paced(feeds):
        raise ConfigError(
            f"{builder.name}'s limiters never stop the learner, so the clock would decide how "
            "often it steps. Use SampleToInsertRatio or Queue, or --schedule=free."
        )


def _program(
    experiment: Experiment,
    run_dir: Path,
    checkpoint: checkpoints.Checkpoint | None,
    changes: list[str],
    display: Display,
) -> launch.Program:
    settings, groups = experiment.settings, experiment.builder.make_rollout().num_groups
    wanted = settings.num_actors
    count = groups if isinstance(wanted, str) else min(wanted, groups)
    if not settings.run_distributed:
        count = 1
        ignored = "" if wanted == "auto" else " --num_actors needs it."
        display.say(f"Running in one process. Add --run_distributed to use every core.{ignored}")
    elif wanted not in ("auto", count):
        display.say(
            f"Using {count} actors, not {wanted}: an actor runs whole groups, and there are "
            f"{groups}. For more, raise --num_groups, which changes the result."
        )
    program = launch.Program()
    actors = [
        launch.Service(
            Actor, experiment, restartable=True, on_demand=wanted == "auto" and index > 0
        )
        for index in range(count)
    ]
    handles = program.add_group("actor", actors)
    learner = launch.Worker(learn, experiment, handles, run_dir.absolute(), checkpoint, changes)
    program.add_node("learner", learner, launch.Resources(accelerator=True))
    return program


def _carry_out(
    builder: Builder,
    environment: environments.EnvironmentFactory,
    settings: RunSettings,
) -> Summary:
    display = Display(settings.num_steps, settings.run_distributed)

    def on_processes(processes: Mapping[str, int]) -> None:
        replay = {"replay": processes["learner"]} if "learner" in processes else {}
        files.replace_json(run_dir / run_directory.NODES, {**processes, **replay})
        display.processes(processes)

    supervision = launch.Supervision(
        slow_seconds=min(_SLOW_SECONDS, settings.timeout_seconds / 4),
        timeout_seconds=settings.timeout_seconds,
        max_restarts=settings.max_restarts,
        on_report=display.report,
        on_notice=display.say,
        on_processes=on_processes,
    )
    with contextlib.ExitStack() as stack:
        stack.callback(display.close)
        with watchdog.watching(lambda: "actor/0", supervision):
            spec = _read_spec(environment)
            builder = builder.configure(spec)
            _check_feeds(builder, spec, settings)
            how = compute.choose(settings, display.say)
            config = run_directory.describe(builder, environment, spec, settings, how)
            run_dir = (
                Path(settings.run_dir).expanduser()
                if settings.run_dir
                else run_directory.new_path(builder.name, environment.name, settings.seed)
            )
            stack.enter_context(run_directory.claimed(run_dir))
            checkpoint, changes = run_directory.resumable(
                run_dir.absolute(), config, settings.allow_changes, display.say
            )
            interrupts.check()
        steps = checkpoint.manifest["actor_steps"] if checkpoint else 0
        display.say(
            f"{builder.name} on {environment.name}, seed {settings.seed}, {settings.schedule} "
            f"schedule, in {run_dir}" + (f", resuming at {steps:,} steps." if checkpoint else ".")
        )
        if checkpoint and steps >= settings.num_steps:
            display.say("It has taken its steps already. Raise --num_steps to go on.")
        experiment = Experiment(builder, environment, spec, settings, how, config)
        program = _program(experiment, run_dir, checkpoint, changes, display)
        launcher = launch.run_local if settings.run_distributed else launch.run_inline
        summary = Summary(**launcher(program, supervision)["learner"])
        display.finish(summary)
        return summary
