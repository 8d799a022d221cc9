"""Turns a builder, an environment and settings into a program, and launches it."""

import contextlib
import dataclasses
import difflib
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from acmelite import environments, errors, launch, turns
from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.launch.supervision import watchdog
from acmelite.loggers import Logger
from acmelite.replay import reverb_tables
from acmelite.runner import jax_setup, program
from acmelite.runner.experiment import Experiment, Start
from acmelite.runner.monitoring.console import Display
from acmelite.runner.monitoring.logger_threads import Logbook
from acmelite.runner.monitoring.meters import Summary
from acmelite.runner.planning import limits
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import atomic, identity, run_directory
from acmelite.specs import EnvironmentSpec
from acmelite.system import extras, interrupts

_SLOW_SECONDS = 10.0

_running = threading.RLock()


def run(
    builder: Builder,
    environment: environments.EnvironmentFactory | str,
    *,
    loggers: Sequence[Logger] = (),
    **settings: Any,
) -> Summary:
    """Trains an agent, or goes on training it if `run_dir` holds a checkpoint.

    Args:
      builder: the agent, such as `IMPALABuilder()`.
      environment: a name that `environments.make` accepts, or a factory from that module.
      loggers: further services to log to. They stay in this process.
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
    chosen = RunSettings.completed(settings)
    limits.check_settings(builder, chosen)
    limits.check_environment(environment)
    if chosen.replay == "reverb":
        extras.require_reverb("reverb", reverb_tables.USER)
    if chosen.launcher == "launchpad":
        extras.require_reverb("launchpad", "--launcher=launchpad")
    if not _running.acquire(blocking=False):
        raise ConfigError(
            "Another thread of this process is in acmelite.run, and runs would share its signals "
            "and JAX's settings. Start each run in a process of its own, or use `acmelite sweep`."
        )
    try:
        return _carry_out(builder, environment, chosen, loggers)
    finally:
        _running.release()


def _read_spec(environment: environments.EnvironmentFactory) -> EnvironmentSpec:
    try:
        with interrupts.interruptible():
            return environment.read_spec()
    except errors.AcmeliteError:
        raise
    except Exception as error:
        raise errors.blame("actor/0", error) from error


def _carry_out(
    builder: Builder,
    environment: environments.EnvironmentFactory,
    settings: RunSettings,
    loggers: Sequence[Logger],
) -> Summary:
    display = Display(settings.num_steps, settings.run_distributed)
    logbook = Logbook(loggers, settings, display.say)

    def on_report(message: tuple[Any, ...]) -> None:
        display.report(message)
        logbook.report(message)

    def on_processes(processes: Mapping[str, int]) -> None:
        replay = {"replay": processes["learner"]} if "learner" in processes else {}
        atomic.replace_json(run_dir / run_directory.NODES, {**processes, **replay})
        display.processes(processes)

    supervision = launch.Supervision(
        slow_seconds=min(_SLOW_SECONDS, settings.timeout_seconds / 4),
        timeout_seconds=settings.timeout_seconds,
        max_restarts=settings.max_restarts,
        on_report=on_report,
        on_notice=display.say,
        on_processes=on_processes,
        on_traffic=display.traffic,
    )
    with contextlib.ExitStack() as stack:
        stack.callback(display.close)
        with watchdog.watching(lambda: "actor/0", supervision):
            environment = identity.environment_as_stored(environment, settings.run_dir)
            spec = _read_spec(environment)
            builder = identity.as_stored(builder, settings.run_dir)
            builder = limits.check_run(builder, spec, settings)
            display.favours_episodes = turns.is_turn_based(spec)
            how = jax_setup.choose(settings, display.say)
            config = identity.describe(builder, environment, spec, settings, how)
            run_dir = (
                Path(settings.run_dir).expanduser()
                if settings.run_dir
                else run_directory.new_path(builder.name, environment.name, settings.seed)
            )
            stack.enter_context(run_directory.claimed(run_dir))
            checkpoint, changes = run_directory.resumable(
                run_dir.absolute(), config, settings.allow_changes, display.say
            )
            site = stack.enter_context(program.site(settings, builder.make_rollout().num_groups))
            interrupts.check()
        steps = checkpoint.manifest["actor_steps"] if checkpoint else 0
        display.say(
            f"{builder.name} on {environment.name}, seed {settings.seed}, {settings.schedule} "
            f"schedule, in {run_dir}" + (f", resuming at {steps:,} steps." if checkpoint else ".")
        )
        if checkpoint and steps >= settings.num_steps:
            display.say("It has taken its steps already. Raise --num_steps to go on.")
        experiment = Experiment(builder, environment, spec, settings, how, config)
        start = Start(run_dir.absolute(), checkpoint, changes)
        graph = program.build(experiment, start, site, display.say)
        with logbook.opened(run_dir, config, steps):
            summary = Summary(**site.launch(graph, supervision)["learner"])
        display.finish(summary)
        return summary
