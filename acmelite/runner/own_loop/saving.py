"""An agent's checkpoints. They are a run's, with one more part for the episode under way."""

import itertools
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acmelite import specs, trees
from acmelite.errors import ConfigError, RunError
from acmelite.experience import Records
from acmelite.runner.actors.policy import Acting, Decision
from acmelite.runner.experiment import Experiment
from acmelite.runner.monitoring.meters import Progress
from acmelite.runner.own_loop.episode import Position
from acmelite.runner.own_loop.training import Training
from acmelite.runner.storage import checkpoints, contents, identity, migrations, run_directory
from acmelite.runner.storage.checkpoints import Checkpoint
from acmelite.runner.training import building
from acmelite.trees import Tree

_PART = "agent"
_CHECKPOINTS_KEPT = 2


class Restored(NamedTuple):
    training: Training
    position: Position | None
    episodes_begun: int


def _latest(directory: Path, only: str | None = None) -> Checkpoint | None:
    checkpoint = checkpoints.latest(directory, warnings.warn, only)
    if checkpoint is not None and _PART not in checkpoint.manifest["parts"]:
        raise ConfigError(
            f"{directory} holds a run of acmelite.run, not a saved Agent. Use another folder. To "
            "play that run's policy, use acmelite.load_policy."
        )
    return checkpoint


def save(
    directory: Path,
    experiment: Experiment,
    training: Training,
    position: Position | None,
    episodes_begun: int,
) -> None:
    trainer = training.trainer
    if not trainer.is_whole:
        raise RunError(
            "An error came half-way through a change to replay, so this agent cannot be saved. "
            "Restore it from an earlier save."
        )
    config = building.with_learners_facts(experiment, trainer).config
    _latest(directory, only=_PART)  # A run's folder is refused before it is even locked.
    with run_directory.claimed(directory), trainer.pipeline.standing_still():
        own_part = {
            "records": training.records,
            "position": position,
            "episodes_begun": episodes_begun,
            "metrics": trainer.pipeline.metrics,
        }
        parts = itertools.chain(contents.parts(experiment, trainer, {}), [(_PART, own_part)])
        writer = checkpoints.Writer(directory, _CHECKPOINTS_KEPT, _latest(directory, only=_PART))
        writer.write({"actor_steps": trainer.progress.actor_steps, "config": config}, parts)


def find(directory: Path) -> Checkpoint:
    checkpoint = _latest(directory)
    if checkpoint is None:
        raise ConfigError(f"{directory} holds no saved agent. Give a folder that save() wrote to.")
    return checkpoint


def _refusal(directory: Path, differences: list[str]) -> ConfigError:
    listing = "".join(f"  {line}\n" for line in differences)
    return ConfigError(
        f"{directory} holds another agent than this one:\n{listing}Make the Agent with the "
        "builder, the spec and the num_steps of the one that was saved."
    )


def _comparable(spec_data: Tree) -> Tree:
    return trees.map_leaves(lambda leaf: np.asarray(leaf).tolist(), spec_data)


def _check_spec(directory: Path, checkpoint: Checkpoint, spec: specs.EnvironmentSpec) -> None:
    stored = checkpoint.read("policy")["spec"]
    if _comparable(stored) != _comparable(specs.environment_to_data(spec)):
        raise _refusal(directory, [f"spec: was {specs.environment_from_data(stored)}, now {spec}"])


def _check_builder(directory: Path, checkpoint: Checkpoint, experiment: Experiment) -> list[str]:
    """Returns the differences with which a run would go on, such as a library's version."""
    try:
        return identity.changes(directory, checkpoint, experiment.config, allow_changes=False)
    except ConfigError:
        differences = identity.changes(directory, checkpoint, experiment.config, allow_changes=True)
        raise _refusal(directory, differences) from None


def _check_programs(
    directory: Path, checkpoint: Checkpoint, experiment: Experiment, training: Training
) -> list[str]:
    """Like `_check_builder`, for what only the built learner shows."""
    then = checkpoint.manifest["config"]
    now = building.with_learners_facts(experiment, training.trainer).config
    try:
        return identity.changes_on_learner(directory, then, now, allow_changes=False)
    except ConfigError:
        differences = identity.changes_on_learner(directory, then, now, allow_changes=True)
        raise _refusal(directory, differences) from None


def restore(
    directory: Path, checkpoint: Checkpoint, experiment: Experiment, acting: Acting
) -> Restored:
    _check_spec(directory, checkpoint, experiment.spec)
    differences = _check_builder(directory, checkpoint, experiment)
    saved = migrations.run_part(checkpoint)
    progress = Progress(**saved["progress"])
    training = Training(experiment, acting, checkpoint.read("learner"), progress)
    differences += _check_programs(directory, checkpoint, experiment, training)
    if not contents.restore(experiment, training.trainer, checkpoint, saved):
        raise _refusal(directory, ["its tables, its unrolls or its records have other sizes"])
    if differences:
        warnings.warn(
            f"The agent may not go on to the same bits as before: {'; '.join(differences)}.",
            stacklevel=3,
        )
    own_part = checkpoint.read(_PART)
    training.records = [Records(*record) for record in own_part["records"]]
    training.trainer.pipeline.metrics = own_part["metrics"]
    return Restored(training, _position(own_part["position"]), own_part["episodes_begun"])


def _position(stored: Tree) -> Position | None:
    if stored is None:
        return None
    position = Position(*stored)
    if position.decision is None:
        return position
    return position._replace(decision=Decision(*position.decision))
