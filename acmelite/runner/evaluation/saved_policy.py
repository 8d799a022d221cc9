"""Reads a policy from a run directory, and finds the code that it needs."""

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from acmelite import agents, environments, specs
from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.runner import jax_setup
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import checkpoints, identity
from acmelite.trees import Tree


class Stored(NamedTuple):
    """What a checkpoint holds of a policy."""

    builder: Builder
    spec: specs.EnvironmentSpec
    params: Tree
    config: dict[str, Any]
    actor_steps: int
    part: dict[str, Any]  # The checkpoint's whole policy part.


def environment_of(config: dict[str, Any], **changes: Any) -> environments.EnvironmentFactory:
    """A run's environment, if the run was given it by name. `changes` are to the Atari protocol."""
    described = config["environment"]
    rules = described.get("atari", {}) | changes
    if not config.get("code", {}).get("own_environment"):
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


def _rebuilt(config: dict[str, Any]) -> Builder:
    if config["agent"] in agents.NAMES and not config.get("code", {}).get("own_agent"):
        module = agents.named(config["agent"])
        builder = module.BUILDER(module.CONFIG.from_mapping(config["hyperparameters"]))
        made = builder.hyperparameters()
        if all(made.get(name) == value for name, value in config["hyperparameters"].items()):
            return builder
    raise ConfigError(
        f"This run of {config['agent']} used code of your own, which a run directory does not "
        "store. Pass the same builder: load_policy(run_dir, builder) or evaluate(run_dir, "
        "builder), in Python."
    )


def load(run_dir: str | os.PathLike[str], builder: Builder | None = None) -> Stored:
    path = Path(run_dir).expanduser()
    checkpoint = checkpoints.latest(path, warnings.warn, only="policy")
    if checkpoint is None:
        raise ConfigError(f"{path} holds no checkpoint. Give the --run_dir of a run.")
    stored, config = checkpoint.read("policy"), checkpoint.manifest["config"]
    spec = specs.environment_from_data(stored["spec"])
    is_given = builder is not None
    builder = identity.as_stored(builder or _rebuilt(config), str(path)).configure(spec)
    if is_given and (changes := identity.builder_changes(config, builder)):
        warnings.warn(
            f"This builder is not the one that {path} was trained with "
            f"({'; '.join(changes[:3])}), so its policy may act differently.",
            stacklevel=3,
        )
    return Stored(
        builder, spec, stored["params"], config, checkpoint.manifest["actor_steps"], stored
    )
