"""An agent's checkpoints. They are a run's, with one more part for the episode under way."""

import functools
import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acmelite import specs, trees
from acmelite.errors import ConfigError, RunError
from acmelite.experience import Records
from acmelite.runner.actors.policy import CompiledPolicy, Decision
from acmelite.runner.experiment import Experiment
from acmelite.runner.monitoring.meters import Progress
from acmelite.runner.own_loop.episode import Position
from acmelite.runner.own_loop.training import InlineTrainer
from acmelite.runner.storage import checkpoints, contents, differences, migrations, run_directory
from acmelite.runner.storage.checkpoints import Checkpoint
from acmelite.runner.training import building
from acmelite.trees import Tree

_PART = "agent"
_CHECKPOINTS_KEPT = 2


class Restored(NamedTuple):
    training: InlineTrainer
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


def _refuse_to_replace_another(
    directory: Path, earlier: Checkpoint, seed: int, actor_steps: int
) -> None:
    """A folder keeps only the last saves, so those of another agent would soon be lost."""
    earlier_seed = earlier.manifest["config"]["seed"]
    earlier_steps = earlier.manifest["actor_steps"]
    if earlier_seed != seed or earlier_steps > actor_steps:
        raise ConfigError(
            f"{directory} holds an agent of seed {earlier_seed} at {earlier_steps:,} steps, and "
            f"this one has seed {seed} and {actor_steps:,} steps. Restore that one, or save to "
            "another folder."
        )


def save(
    directory: Path,
    experiment: Experiment,
    training: InlineTrainer,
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
    earlier = _latest(directory, only=_PART)  # A run's folder is refused before it is even locked.
    if earlier:
        _refuse_to_replace_another(directory, earlier, config["seed"], trainer.progress.actor_steps)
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


def _refusal(directory: Path, changes: list[str]) -> ConfigError:
    listing = "".join(f"  {line}\n" for line in changes)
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


def _tolerable(directory: Path, compare: Callable[[bool], list[str]]) -> list[str]:
    """The differences with which a run would resume, such as a library's version.

    `compare(allow_changes)` refuses any other in the words of a run's flags, which an agent lacks.
    """
    try:
        return compare(False)
    except ConfigError:
        raise _refusal(directory, compare(True)) from None


def restore(
    directory: Path, checkpoint: Checkpoint, experiment: Experiment, acting: CompiledPolicy
) -> Restored:
    _check_spec(directory, checkpoint, experiment.spec)
    stored = checkpoint.manifest["config"]
    compare = functools.partial(differences.at_resume, directory, stored, experiment.config)
    changes = _tolerable(directory, compare)

    saved = migrations.run_part(checkpoint)
    progress = Progress(**saved["progress"])
    training = InlineTrainer(experiment, acting, checkpoint.read("learner"), progress)
    config = building.with_learners_facts(experiment, training.trainer).config
    compare = functools.partial(differences.on_learner, directory, stored, config)
    changes += _tolerable(directory, compare)
    if not contents.restore(experiment, training.trainer, checkpoint, saved):
        raise _refusal(directory, ["its tables, its unrolls or its records have other sizes"])
    if changes:
        warnings.warn(
            f"The agent may not go on to the same bits as before: {'; '.join(changes)}.",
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
