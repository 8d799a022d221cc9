"""Builds a run's trainer, then measures it, places its actors and checks that it fits."""

import contextlib
import os
from typing import Any

from acmelite import launch, trees
from acmelite.errors import ConfigError
from acmelite.replay import reverb_tables
from acmelite.replay.store import Store
from acmelite.runner.actors.journal import Journal
from acmelite.runner.actors.policy import Acting
from acmelite.runner.actors.pool import ActorPool
from acmelite.runner.experiment import Experiment, Peers, Start
from acmelite.runner.monitoring import bottleneck
from acmelite.runner.monitoring.reporter import notify
from acmelite.runner.planning import placement, resource_checks
from acmelite.runner.storage import contents, run_directory
from acmelite.runner.training import sharding
from acmelite.runner.training.trainer import Trainer
from acmelite.system import activity, interrupts


def check_visible(start: Start) -> None:
    if not (start.run_dir / run_directory.LOCK).exists():
        raise ConfigError(
            f"The learner's host cannot see {start.run_dir}. Put --run_dir on a file system that "
            "the hosts share, or start acmelite on a host that has the learner's CPUs and GPUs."
        )


def make_trainer(
    experiment: Experiment,
    peers: Peers,
    start: Start,
    journals: list[Journal],
    stack: contextlib.ExitStack,
) -> tuple[Trainer, dict[str, Any]]:
    """Returns the trainer, and what `saving.restore` does if there is a checkpoint."""
    builder, spec, seed = experiment.builder, experiment.spec, experiment.settings.seed
    rollout, checkpoint = builder.make_rollout(), start.checkpoint
    with activity.doing("building the learner"), interrupts.interruptible():
        feeds = builder.make_feeds(spec)
        batch_size = sum(feed.batch_size for feed in feeds)
        learning = sharding.start_learning(experiment, batch_size, peers.followers)
        stack.callback(learning.close)
        launch.report(("learner", learning.describe(), os.getpid()))
        if checkpoint:
            learning.restore(checkpoint.read("learner"))
        else:
            learning.initialise()
        acting = Acting(builder, spec, experiment.compute, rollout.group_size)
        store = Store(feeds, acting.record(learning.params()), spec.frame_stack, seed)
        if experiment.settings.replay == "reverb":
            import rlax  # noqa: F401  After TensorFlow, its import would fail.

            serving = reverb_tables.serving([feed.table for feed in feeds], store.format.compressed)
            tables, port = stack.enter_context(serving)
            store.move_to(tables)
            notify(f"Reverb serves the tables on port {port}. {reverb_tables.WARNING}")
        store.load_episodes(spec)
        trainer = Trainer(rollout, learning, store, journals, seed, notify)
        activity.switch("loading the checkpoint")
        return trainer, contents.restore(experiment, trainer, checkpoint) if checkpoint else {}


def measure(trainer: Trainer, actors: ActorPool) -> placement.Costs:
    """Times the run's first unroll, which is then used like any other."""
    steps = trainer.rollout.group_size * trainer.rollout.unroll_length
    actors.request(0, trainer.share(*trainer.snapshot()))
    seconds = trainer.learning.rehearse(trainer.batch(trainer.store.blank()))
    unroll = actors.peek(0)
    table, adder, batch_size, *_ = trainer.store.feeds[0]
    batches = table.rate_limiter.samples_per_insert / adder.steps_per_item / batch_size
    return placement.Costs(
        actor_seconds=(unroll.effort.environment + unroll.effort.policy) / steps,
        actor_cpu_seconds=unroll.effort.cpu / steps,
        learner_seconds=seconds * batches,
        group_bytes=unroll.effort.environment_bytes,
        compression=resource_checks.compression(trainer.store, unroll.records),
    )


def place(
    experiment: Experiment, peers: Peers, trainer: Trainer, costs: placement.Costs
) -> tuple[placement.Placement, bottleneck.Setup]:
    settings, learning, groups = experiment.settings, trainer.learning, trainer.rollout.num_groups
    if settings.inference == "central":
        chosen, actors = placement.Placement(1, groups), peers.most_actors
    else:
        chosen = placement.place(
            settings,
            costs,
            groups=groups,
            native=experiment.environment.native,
            cores=experiment.cores(),
            learner_cores=learning.threads if learning.on_cpu else 0,
            most_actors=peers.most_actors,
            actor_cores=settings.actor_cpus if experiment.cluster_cores else None,
        )
        actors = chosen.actors
    facts = experiment.cores(), actors, groups, learning.on_cpu, settings.inference == "central"
    return chosen, bottleneck.Setup(settings.run_distributed, settings.schedule, *facts)


def check_resources(
    experiment: Experiment, start: Start, trainer: Trainer, costs: placement.Costs, actors: int
) -> None:
    rollout, settings = trainer.rollout, experiment.settings
    params, versions = trees.nbytes(trainer.learning.params()), rollout.policy_lag + 2
    round_ = trees.nbytes(trainer.store.format.record) * rollout.unroll_length
    here = experiment.cluster_cores is None
    needs = resource_checks.Needs(
        trainer.store,
        costs.compression,
        rollout.unroll_length,
        new_actors=(actors - 1) * (settings.run_distributed and here),
        new_group_bytes=costs.group_bytes * (rollout.num_groups - 1) * here,
        shared_bytes=versions * (params + round_ * rollout.num_environments),
        state_bytes=trainer.learning.state_bytes() + versions * params,
    )
    resource_checks.check(needs, settings, start.run_dir)
