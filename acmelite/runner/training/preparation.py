"""Builds a run's trainer, then measures it, places its actors and checks that it fits."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import jax

from acmelite import launch, trees
from acmelite.errors import ConfigError
from acmelite.experience import Records
from acmelite.replay import reverb_tables
from acmelite.replay.pages import Layout
from acmelite.replay.store import Feed, Store
from acmelite.runner.actors.journal import Journal
from acmelite.runner.actors.policy import Acting
from acmelite.runner.actors.pool import ActorPool
from acmelite.runner.experiment import Experiment, Peers, Start
from acmelite.runner.monitoring import bottleneck, levers
from acmelite.runner.monitoring.meters import Progress
from acmelite.runner.monitoring.reporter import notify
from acmelite.runner.planning import agent_flags, frame_storage, placement, resource_checks, shapes
from acmelite.runner.storage import contents, migrations, run_directory
from acmelite.runner.training import sharding, tracing
from acmelite.runner.training.learner import Learning
from acmelite.runner.training.pipeline import Pipeline
from acmelite.runner.training.trainer import Trainer
from acmelite.system import activity, host, interrupts


def check_visible(start: Start) -> None:
    if not (start.run_dir / run_directory.LOCK).exists():
        raise ConfigError(
            f"The learner's host cannot see {start.run_dir}. Put --run_dir on a file system that "
            "the hosts share, or start acmelite on a host that has the learner's CPUs and GPUs."
        )


def _make_store(
    experiment: Experiment,
    feeds: Sequence[Feed],
    record: Records,
    learning: Learning,
    stack: contextlib.ExitStack,
) -> Store:
    settings, rollout = experiment.settings, experiment.builder.make_rollout()
    layout = Layout(rollout.unroll_length, history=experiment.spec.frame_stack - 1)
    pages = frame_storage.pages_needed(feeds, layout, rollout)
    accelerator_bytes = None if learning.on_cpu else learning.free_device_bytes()
    frames = frame_storage.make(
        settings, record.observation, layout, pages, learning.device, accelerator_bytes
    )
    threaded = placement.prefetch_depth(settings, learning.on_cpu) > 0
    store = Store(feeds, record, layout, frames, settings.seed, threaded)
    stack.callback(store.close)
    if settings.replay == "reverb":
        import rlax  # noqa: F401  After TensorFlow, its import would fail.

        port = stack.enter_context(reverb_tables.serving(store))
        notify(f"Reverb serves the tables on port {port}. {reverb_tables.WARNING}")
    store.load_episodes(experiment.spec)
    return store


def _announce_inputs(experiment: Experiment) -> None:
    builder = experiment.builder
    inputs = builder.describe_inputs(experiment.spec)
    if inputs:
        notify(f"Inputs: {'; '.join(inputs)}.")


def make_trainer(
    experiment: Experiment,
    peers: Peers,
    start: Start,
    journals: list[Journal],
    stack: contextlib.ExitStack,
) -> tuple[Trainer, dict[str, Any]]:
    """Returns the trainer, and the checkpoint's run part, with `kept` if its experience fits."""
    builder, spec, seed = experiment.builder, experiment.spec, experiment.settings.seed
    rollout, checkpoint = builder.make_rollout(), start.checkpoint
    with activity.doing("building the learner"), interrupts.interruptible():
        _announce_inputs(experiment)
        feeds = builder.make_feeds(spec)
        batch_size = sum(feed.batch_size for feed in feeds)
        learning = sharding.start_learning(experiment, batch_size, peers.followers)
        stack.callback(learning.close)
        if checkpoint:
            learning.restore(checkpoint.read("learner"))
        else:
            learning.initialise()
        acting = Acting(builder, spec, experiment.compute, rollout.group_size)
        store = _make_store(experiment, feeds, acting.record(learning.params()), learning, stack)
        saved = migrations.run_part(checkpoint) if checkpoint else {}
        progress = Progress(**saved.get("progress", {}))
        depth = placement.prefetch_depth(experiment.settings, learning.on_cpu)
        pipeline = Pipeline(rollout, learning, store, progress, seed, depth)
        stack.callback(pipeline.close)
        trainer = Trainer(rollout, pipeline, journals, notify)
        if checkpoint:
            activity.switch("loading the checkpoint")
            saved["kept"] = contents.restore(experiment, trainer, checkpoint, saved)
        launch.report(("learner", learning.describe(), os.getpid(), store.steps.frames.name))
        return trainer, saved


def completed(experiment: Experiment, trainer: Trainer) -> Experiment:
    """With the parts of config.json that only this node knows."""
    config = experiment.config
    platform, code = config["platform"] | {"device": trainer.learning.device_kind}, config["code"]
    if code["own_agent"] and experiment.compute.jit:  # A breakpoint must meet real data.
        with activity.doing("tracing the agent"), interrupts.interruptible():
            size = trainer.store.batch_size
            batch = trees.map_leaves(
                lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype),
                trainer.pipeline.blank_batch(),
            )
            code = code | {"traced": tracing.digest(experiment.builder, experiment.spec, batch)}
    return dataclasses.replace(experiment, config=config | {"platform": platform, "code": code})


def measure(trainer: Trainer, actors: ActorPool) -> placement.Costs:
    """Times the run's first unroll, which is then used like any other."""
    steps = trainer.rollout.group_size * trainer.rollout.unroll_length
    actors.request(0, trainer.share(trainer.snapshot()))
    seconds = trainer.learning.rehearse(trainer.pipeline.blank_batch())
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
    setup = bottleneck.Setup(
        distributed=settings.run_distributed,
        schedule=settings.schedule,
        cores=experiment.cores(),
        actors=actors,
        groups=groups,
        learner_on_cpu=learning.on_cpu,
        central=settings.inference == "central",
        levers=levers.find(
            experiment.builder,
            experiment.spec,
            settings,
            frame_storage=trainer.store.steps.frames.name,
            learner_on_cpu=learning.on_cpu,
        ),
    )
    return chosen, setup


def advise_on_shape(experiment: Experiment, trainer: Trainer) -> None:
    builder, cores = experiment.builder, experiment.available_cluster_cores
    machine = shapes.Machine(
        cores or host.cores(), not trainer.learning.on_cpu, cluster=bool(cores)
    )
    shape, distributed = (
        shapes.Shape.of(builder, experiment.spec),
        experiment.settings.run_distributed,
    )
    if advice := shapes.advice(builder, shape, machine, distributed=distributed):
        notify(advice)


def check_resources(
    experiment: Experiment, start: Start, trainer: Trainer, costs: placement.Costs, actors: int
) -> None:
    rollout, settings = trainer.rollout, experiment.settings
    params, versions = trees.nbytes(trainer.learning.params()), rollout.policy_lag + 2
    round_ = trees.nbytes(trainer.store.steps.record) * rollout.unroll_length
    here = experiment.cluster_cores is None
    needs = resource_checks.Needs(
        trainer.store,
        costs.compression,
        is_automatic=settings.frame_storage == "auto",
        new_actors=(actors - 1) * (settings.run_distributed and here),
        new_group_bytes=costs.group_bytes * (rollout.num_groups - 1) * here,
        shared_bytes=versions * (params + round_ * rollout.num_environments),
        state_bytes=trainer.learning.state_bytes() + versions * params,
        flags=agent_flags.of(experiment.builder),
    )
    resource_checks.check(needs, settings, start.run_dir)
