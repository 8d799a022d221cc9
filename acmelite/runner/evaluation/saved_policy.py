"""Reads a policy from a run directory, and finds the code that it needs."""

import os
import warnings
from pathlib import Path
from typing import NamedTuple

from acmelite import agents, environments, specs
from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.runner import jax_setup
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import (
    builder_names,
    builder_settings,
    differences,
    identity,
    policy_choice,
)
from acmelite.runner.storage.formats import RunConfig, as_json
from acmelite.runner.storage.policy_choice import Choice
from acmelite.trees import Tree

_MOST_CHANGES_NAMED = 3


class BuilderNeededError(ConfigError):
    """The run's builder cannot be made from what the run recorded."""


class Stored(NamedTuple):
    """What a checkpoint or a snapshot holds of a policy."""

    builder: Builder
    spec: specs.EnvironmentSpec
    params: Tree
    config: RunConfig
    actor_steps: int
    part: dict[str, Tree]  # The whole policy part.


def environment_of(config: RunConfig, **changes: object) -> environments.EnvironmentFactory:
    """A run's environment, if the run was given it by name. `changes` are to the Atari protocol."""
    described = config["environment"]
    rules = described.get("atari", {}) | changes
    if not ("code" in config and config["code"]["own_environment"]):
        made = environments.make(described["name"], environments.AtariProtocol.from_mapping(rules))
        if made.name == described["name"]:  # Otherwise the name only resembles that of another.
            return made.resuming(described)
    raise ConfigError(
        f"The environment {described['name']} is code of your own, which a run directory does not "
        "store."
    )


def local_compute() -> jax_setup.Compute:
    """How a saved policy computes. It changes none of this process's settings."""
    return jax_setup.choose(RunSettings(), lambda _: None)


def _built_in(config: RunConfig) -> Builder | None:
    """The run's builder, if it is one of acmelite's with nothing but plain settings."""
    has_own_code = "code" in config and config["code"]["own_agent"]
    if has_own_code or config["agent"] not in agents.NAMES:
        return None
    module = agents.named(config["agent"])
    stored = config["hyperparameters"]
    builder: Builder = module.BUILDER(module.CONFIG.from_mapping(stored))
    made = builder.hyperparameters()
    return builder if all(made.get(name) == value for name, value in stored.items()) else None


def _with_stored_settings(builder: Builder, config: RunConfig) -> Builder:
    """A builder that was found by its name, with the values that the run's flags gave it."""
    stored = builder_settings.listed(config["hyperparameters"])
    if "builder" in config:
        stored |= config["builder"]["unlisted_settings"]
    # Code is recorded by its name. A setting that agrees with the record is therefore left alone.
    changed = {
        name: stored[name]
        for name, setting in builder_settings.of(builder).items()
        if name in stored and stored[name] != as_json(setting.value)
    }
    return builder_settings.replaced(builder, changed)


def _by_recorded_name(config: RunConfig, run_dir: Path) -> Builder:
    record = config.get("builder")
    if record is None or record["name"] is None:
        raise BuilderNeededError(
            f"This run of {config['agent']} used code of your own, which a run directory does not "
            "store. Pass the same builder: load_policy(run_dir, builder) or evaluate(run_dir, "
            "builder), in Python."
        )
    name = record["name"]
    environment = config["environment"]["name"]
    try:
        named = builder_names.from_run(name, record["folder"], run_dir, environment)
    except ConfigError as error:
        raise BuilderNeededError(
            f"{run_dir} was trained with {name}. {error}\nOr pass the builder, or a name like "
            "'path/to/file.py:MyBuilder', to load_policy or evaluate in Python."
        ) from None
    return _with_stored_settings(named.builder, config)


def _own_builder(given: Builder | str | None, config: RunConfig, run_dir: Path) -> Builder:
    if given is None:
        return _by_recorded_name(config, run_dir)
    if isinstance(given, str):
        return _with_stored_settings(builder_names.from_user(given).builder, config)
    if not isinstance(given, Builder):
        raise ConfigError(
            f"builder={given!r} is not valid. It must be a builder, such as MyBuilder(), or a name "
            "like 'my_module:MyBuilder'."
        )
    return given


def load(
    run_dir: str | os.PathLike[str],
    builder: Builder | str | None = None,
    checkpoint: Choice = "last",
) -> Stored:
    """A builder that is given by its name, or not at all, gets the run's settings.

    `checkpoint` is "last", "best" or a count of steps, which may be text.
    """
    path = Path(run_dir).expanduser()
    snapshot = policy_choice.as_snapshot(policy_choice.find(path, checkpoint))
    config = snapshot.config
    built_in = _built_in(config) if builder is None else None
    found = built_in if built_in else _own_builder(builder, config, path)

    part = snapshot.policy
    spec = specs.environment_from_data(part["spec"])
    configured = identity.resuming(found, config).lasting(config["num_steps"]).configure(spec)
    changes = [] if built_in else differences.of_builder(config, configured)
    if changes:
        warnings.warn(
            f"This builder is not the one that {path} was trained with "
            f"({'; '.join(changes[:_MOST_CHANGES_NAMED])}), so its policy may act differently.",
            stacklevel=3,
        )
    return Stored(configured, spec, part["params"], config, snapshot.actor_steps, part)
