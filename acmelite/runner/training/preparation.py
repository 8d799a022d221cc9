"""Sets the learner node up, from nothing or from a checkpoint, until the loop can start."""

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from acmelite.errors import ConfigError
from acmelite.replay.frames import CompressedFrames
from acmelite.runner import self_play
from acmelite.runner.actors.journal import Bookmark, Journal
from acmelite.runner.actors.policy import CompiledPolicy
from acmelite.runner.actors.pool import ActorPool
from acmelite.runner.evaluation.requests import Evaluations, Unfinished
from acmelite.runner.evaluation.snapshots import Snapshots
from acmelite.runner.experiment import Experiment, Peers, Start
from acmelite.runner.monitoring import events
from acmelite.runner.monitoring.meters import Progress
from acmelite.runner.monitoring.reporter import Reporter
from acmelite.runner.planning import placement
from acmelite.runner.settings import RunSettings
from acmelite.runner.steering import starting
from acmelite.runner.steering.base import Steering
from acmelite.runner.steering.member import Replacement
from acmelite.runner.storage import atomic, contents, differences, run_directory
from acmelite.runner.training import building, fitting, sharding
from acmelite.runner.training.offline_pipeline import OfflinePipeline
from acmelite.runner.training.opponent_pool import OpponentPool
from acmelite.runner.training.pipeline import Pipeline
from acmelite.runner.training.saving import Saver
from acmelite.runner.training.trainer import Trainer
from acmelite.runner.training.upkeep import Upkeep
from acmelite.system import activity, imports, interrupts
from acmelite.trees import Tree

_LONG_REPLAY_STEPS = 10_000  # To replay that many actions takes long enough to be announced.


class Run(NamedTuple):
    """The parts of a run that is ready to train."""

    settings: RunSettings
    trainer: Trainer
    pool: ActorPool
    reporter: Reporter
    evaluations: Evaluations
    saver: Saver
    upkeep: Upkeep
    steering: Steering | None


class _Resumed(NamedTuple):
    """What a checkpoint holds beside the trainer. A new run has none of it."""

    log_rows: Mapping[str, int] = {}
    # These are dropped together with stored experience that no longer fits.
    costs: placement.Costs | None = None
    evaluations: Unfinished | None = None
    snapshots_up_to: int | None = None


def prepare(experiment: Experiment, peers: Peers, start: Start, stack: contextlib.ExitStack) -> Run:
    """`stack` closes what this opens. No file is changed until the run has passed every check."""
    _check_visible(start)
    settings = experiment.settings
    has_actors = not settings.is_offline
    groups = experiment.builder.make_rollout().num_groups if has_actors else 0
    saved = starting.run_part(experiment, start)
    replacement = starting.replacement(experiment, start, saved)
    if replacement:
        bookmark = starting.bookmark_of(replacement, experiment)
    else:
        bookmark = Bookmark(statistics=start.origin.statistics if start.origin else None)
    journals = [Journal(bookmark) for _ in range(groups)]
    pool = ActorPool(peers.unrollers, journals)
    if has_actors and start.checkpoint is None:
        pool.open(0)  # The first environments are built while the learner compiles.
    with activity.doing("building the learner"), interrupts.interruptible():
        if settings.replay != "reverb":  # After Reverb's TensorFlow, distrax cannot be imported.
            import_rlax()
        trainer, resumed = _make_trainer(
            experiment, peers, start, saved, replacement, journals, stack
        )
    pool.compress = isinstance(trainer.store.steps.frames, CompressedFrames)
    if has_actors:
        fitting.advise_on_shape(experiment, trainer)
    experiment = building.with_learners_facts(experiment, trainer)
    changes = _changes_since_checkpoint(experiment, start)
    steering = starting.steering(experiment, start, trainer, saved.get("steering"), replacement)
    if trainer.opponents:
        trainer.opponents.begin_with(trainer.learning.params(), trainer.progress)
    snapshots = Snapshots(experiment, start.run_dir, trainer, resumed.snapshots_up_to)

    costs = placement.NO_ACTORS
    if has_actors:
        costs = fitting.measure(trainer, pool) if resumed.costs is None else resumed.costs
        pool.placement = fitting.place(experiment, peers, trainer, costs)
    setup = fitting.describe(experiment, peers, trainer, pool.placement)
    has_work = trainer.progress.actor_steps < settings.num_steps or trainer.has_batches_left()
    if has_work and has_actors:
        if settings.check_resources:
            fitting.check_resources(experiment, start.run_dir, trainer, costs, setup.actors)
        threads = pool.placement.threads
        events.report(events.ActorsPlaced(setup.actors, threads, groups, setup.central))
    if has_work:
        _announce_caveats(experiment, trainer, changes)
    # Changed settings with which no step will be taken must not be recorded as the run's.
    if has_work or not (changes or starting.has_left_population(experiment, saved)):
        atomic.replace_json(start.run_dir / run_directory.CONFIG, experiment.config)

    reporter = Reporter(trainer, settings, setup, start.run_dir, resumed.log_rows)
    stack.callback(reporter.close)
    evaluations = Evaluations(
        peers.evaluator, trainer, settings, snapshots, resumed.evaluations, steering
    )
    stack.callback(evaluations.close)
    saver = Saver(experiment, start, trainer, reporter, evaluations, snapshots, costs, steering)
    if start.checkpoint is None or replacement:
        saver.write_checkpoint()  # A folder with logs and no checkpoint could not be resumed.
    reporter.open_logs()
    evaluations.open_log(start.run_dir)
    snapshots.cut_back()
    upkeep = Upkeep(trainer, reporter, evaluations, snapshots, saver, start, settings, steering)
    return Run(settings, trainer, pool, reporter, evaluations, saver, upkeep, steering)


def import_rlax() -> None:
    """Losses import rlax when they are traced, and few of its functions need distrax.

    With TensorFlow Probability, distrax takes nine tenths of the time of rlax's import.
    """
    imports.import_deferring("rlax", "distrax", annotations=["DistributionLike"])


def _check_visible(start: Start) -> None:
    if not (start.run_dir / run_directory.LOCK).exists():
        raise ConfigError(
            f"The learner's host cannot see {start.run_dir}. Put --run_dir on a file system that "
            "the hosts share, or start acmelite on a host that has the learner's CPUs and GPUs."
        )


def _make_trainer(
    experiment: Experiment,
    peers: Peers,
    start: Start,
    saved: Mapping[str, Tree],
    replacement: Replacement | None,
    journals: list[Journal],
    stack: contextlib.ExitStack,
) -> tuple[Trainer, _Resumed]:
    builder = experiment.builder
    rollout = builder.make_rollout()
    checkpoint = None if replacement else start.checkpoint
    inputs = builder.describe_inputs(experiment.spec)
    if inputs:
        events.notify(f"Inputs: {'; '.join(inputs)}.")
    for sentence in builder.describe_schedules():
        events.notify(sentence)

    learning = sharding.start_learning(experiment, building.batch_size(experiment), peers.followers)
    stack.callback(learning.close)
    if checkpoint is None:
        starting.initialise(learning, builder, start.origin)
        progress = Progress()
        if replacement:
            progress = starting.progress_of(replacement, start.run_dir, saved)
    else:
        starting.restore(learning, builder, checkpoint.read("learner"))
        progress = Progress(**saved["progress"])
    acting = CompiledPolicy(builder, experiment.spec, experiment.compute, rollout.group_size)
    record = acting.record(learning.params())
    store = building.make_store(experiment, record, learning, peers.replay, stack)
    depth = placement.prefetch_depth(experiment.settings, learning.on_cpu)
    kind = OfflinePipeline if experiment.settings.is_offline else Pipeline
    pipeline = kind(rollout, learning, store, progress, experiment.settings.seed, depth)
    stack.callback(pipeline.close)
    trainer = Trainer(rollout, pipeline, journals, events.notify)
    if self_play.is_played(experiment.environment, experiment.settings):
        trainer.opponents = OpponentPool(experiment.settings, rollout)

    resumed = _Resumed()
    if checkpoint is not None:
        activity.switch("loading the checkpoint")
        log_rows = saved.get("log_rows", {})
        if contents.restore(experiment, trainer, checkpoint, saved):
            costs = placement.Costs(*saved["costs"])
            evaluations = saved.get("evaluations")
            resumed = _Resumed(log_rows, costs, evaluations, saved.get("snapshots_up_to"))
        else:
            resumed = _Resumed(log_rows)
    storage = "reverb" if peers.replay.reverb else store.steps.frames.name
    events.report(events.LearnerBuilt(learning.describe(), os.getpid(), storage))
    return trainer, resumed


def _changes_since_checkpoint(experiment: Experiment, start: Start) -> list[str]:
    """Adds those that only the learner can see. Raises if they need `allow_changes`."""
    if start.checkpoint is None:
        return list(start.changes)
    stored_config = start.checkpoint.manifest["config"]
    on_learner = differences.on_learner(
        start.run_dir, stored_config, experiment.config, experiment.settings.allow_changes
    )
    return start.changes + on_learner


def _announce_caveats(experiment: Experiment, trainer: Trainer, changes: list[str]) -> None:
    if experiment.environment.notice:
        events.notify(experiment.environment.notice)
    replayed_steps = sum(journal.steps_to_replay() for journal in trainer.journals)
    if replayed_steps >= _LONG_REPLAY_STEPS:
        events.notify(f"Restoring the environments by replaying {replayed_steps:,} steps.")
    if changes:
        trainer.lose_reproducibility(f"The run was resumed with changes ({'; '.join(changes)})")
    reasons = trainer.progress.not_reproducible_because
    if experiment.settings.schedule == "free" and not reasons:
        reasons.append("The schedule is free")
    if not experiment.compute.deterministic_ops:
        trainer.lose_reproducibility("Deterministic operations are off")
