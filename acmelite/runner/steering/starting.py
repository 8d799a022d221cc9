"""Where the set-up of the learner node differs if the run's settings change."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.runner import jax_setup
from acmelite.runner.actors.journal import Bookmark
from acmelite.runner.experiment import Experiment, Start
from acmelite.runner.monitoring import csv_logs
from acmelite.runner.monitoring.meters import Progress
from acmelite.runner.steering import member, steerable
from acmelite.runner.steering.base import Steering
from acmelite.runner.steering.follower import Follower
from acmelite.runner.steering.member import Member, Replacement
from acmelite.runner.steering.steerable import Steerable
from acmelite.runner.storage import migrations
from acmelite.runner.storage.origin import Origin
from acmelite.runner.training import building, warm_start
from acmelite.runner.training.learner import CompiledLearner
from acmelite.runner.training.trainer import Trainer
from acmelite.system import activity, interrupts
from acmelite.trees import Tree


def has_left_population(experiment: Experiment, saved: Mapping[str, Tree]) -> bool:
    """Whether the checkpoint is a member's, and the run goes on by itself."""
    return bool(saved.get("steering")) and "steering" not in experiment.config


def run_part(experiment: Experiment, start: Start) -> Mapping[str, Tree]:
    """Of the checkpoint, if there is one. A member that goes on by itself has fixed settings."""
    if start.checkpoint is None:
        return {}
    saved = migrations.run_part(start.checkpoint)
    return steerable.without_values(saved) if has_left_population(experiment, saved) else saved


def initialise(learning: CompiledLearner, builder: Builder, origin: Origin | None) -> None:
    """Gives the learner its first state."""
    learning.initialise()
    if isinstance(builder, Steerable):
        restore(learning, builder, steerable.arrays_without_values(learning.save()))
        if origin is not None:
            origin = origin._replace(params=steerable.with_values(origin.params, builder.values()))
    if origin is not None:
        warm_start.apply(origin, learning)


def restore(learning: CompiledLearner, builder: Builder, arrays: dict[str, np.ndarray]) -> None:
    """Gives the learner the state that a checkpoint holds."""
    if isinstance(builder, Steerable):
        arrays = steerable.arrays_with_values(arrays, builder.values())
    learning.restore(arrays)


# A member that has diverged.


def replacement(
    experiment: Experiment, start: Start, saved: Mapping[str, Tree]
) -> Replacement | None:
    record = experiment.config.get("steering")
    if record is None or record["member"] is None or not saved:
        return None
    return member.find_replacement(start.run_dir, record["member"], saved["steering"]["passed"])


def bookmark_of(replacement: Replacement, experiment: Experiment) -> Bookmark:
    tick = replacement.actor_steps // experiment.builder.make_rollout().num_environments
    return Bookmark(tick, statistics=replacement.offer.statistics)


def progress_of(replacement: Replacement, run_dir: Path, saved: Mapping[str, Tree]) -> Progress:
    """Its count of steps jumps to the generation's end, and its logs go on."""
    return Progress(
        actor_steps=replacement.actor_steps,
        learner_steps=replacement.offer.learner_steps,
        episodes=csv_logs.rows_up_to(run_dir / csv_logs.EPISODES, replacement.actor_steps),
        seconds=saved["progress"]["seconds"],
    )


# The steering itself.


def _refuse_unread_settings(experiment: Experiment, builder: Steerable, trainer: Trainer) -> None:
    learning = trainer.learning
    with (
        activity.doing("tracing the agent"),
        interrupts.interruptible(),
        jax_setup.tracing(experiment.compute, learning.device),
    ):
        unread = builder.unread(experiment.spec, learning.state, building.batch_shapes(trainer))
    if unread:
        raise ConfigError(
            f"Neither the learner's step nor the policy of this {builder.name} computes with "
            f"{' or '.join(unread)}, so a change would have no effect. Take it out of --mutate."
        )


def steering(
    experiment: Experiment,
    start: Start,
    trainer: Trainer,
    state: Mapping[str, Tree] | None,
    replacement: Replacement | None,
) -> Steering | None:
    """None if the run's settings are fixed. `state` is from the checkpoint."""
    if not isinstance(experiment.builder, Steerable):
        return None
    number = experiment.config["steering"]["member"]
    if number == 0 and start.checkpoint is None:  # What holds for one member holds for all.
        _refuse_unread_settings(experiment, experiment.builder, trainer)
    made = (Follower if number is None else Member)(experiment, start.run_dir, trainer)
    if replacement and isinstance(made, Member):
        made.start_anew(replacement)
    elif state:
        made.restore(state)
    return made
