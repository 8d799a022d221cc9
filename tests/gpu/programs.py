"""Compiles a run's programs for an A100, on a machine that needs no GPU."""

import functools
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from jax.experimental import topologies

from acmelite import specs
from acmelite.builder import Builder
from acmelite.environments import EnvironmentFactory
from acmelite.replay.frames import RawFrames
from acmelite.replay.pages import Layout
from acmelite.replay.store import Store
from acmelite.runner import jax_setup
from acmelite.runner.actors.policy import CompiledPolicy
from acmelite.runner.experiment import Experiment
from acmelite.runner.monitoring.meters import Progress
from acmelite.runner.settings import RunSettings
from acmelite.runner.training import fused_pages
from acmelite.runner.training.fused_plans import Planner
from acmelite.runner.training.fused_program import FusedProgram, State
from acmelite.runner.training.learner import CompiledLearner
from acmelite.runner.training.pipeline import Pipeline
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

DESCRIPTION = Path(__file__).with_name("a100.txtpb").read_text()
SETTINGS = RunSettings()


@functools.cache
def a100() -> jax.Device:
    """A device that can be compiled for, but that runs nothing. Call it before JAX starts."""
    if not importlib.util.find_spec("jax_cuda12_plugin"):
        pytest.fail("The CUDA compiler is missing. Install the gpu-compile group.", pytrace=False)
    # The group has the compiler without cuDNN, for which JAX would refuse the plugin.
    jax.config.update("jax_platforms", "cpu")
    with mock.patch.dict(os.environ, JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1"):
        jax.devices()
    topology = topologies.get_topology_desc("", "cuda", target_config=DESCRIPTION, topology="1x1x1")
    return topology.devices[0]


def _compute() -> jax_setup.Compute:
    return jax_setup.choose(SETTINGS, print)


def _on_a100(arguments: Tree) -> Tree:
    mesh = jax.sharding.Mesh([a100()], ("devices",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())

    def describe(array):
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        return jax.ShapeDtypeStruct(array.shape, dtype, sharding=sharding)

    return jax.tree.map(describe, arguments)


def _state_and_params(builder: Builder, spec: EnvironmentSpec) -> tuple[Tree, Tree]:
    learner = builder.make_learner(spec)
    state = jax.eval_shape(learner.init, jax.random.key(0))
    return state, jax.eval_shape(learner.policy_params, state)


def _store(builder: Builder, spec: EnvironmentSpec, params: Tree) -> Store:
    record = CompiledPolicy(builder, spec, _compute(), size=1).record(params)
    layout = Layout(builder.make_rollout().unroll_length, history=spec.frame_stack - 1)
    frames = RawFrames(record.observation, layout.page_steps, 1, 1)
    return Store(builder.make_feeds(spec), record, layout, frames, seed=0)


def learner_step(builder: Builder, spec: EnvironmentSpec) -> jax.stages.Compiled:
    """The runner's own program, with its options, its donation and its loop over small batches.

    The state is its first argument.
    """
    state, params = _state_and_params(builder, spec)
    rollout = builder.make_rollout()
    store = _store(builder, spec, params)
    experiment = Experiment(builder, None, spec, SETTINGS, _compute(), config={})
    with mock.patch.object(jax, "local_devices", return_value=[a100()]):
        learning = CompiledLearner(experiment, store.batch_size)
    with mock.patch.object(learning, "load", side_effect=lambda batch: batch):
        batch = Pipeline(rollout, learning, store, Progress(), seed=0, depth=0).blank_batch()
    arguments = learning._arguments(batch, learning.room)
    return learning._whole.prepare(*_on_a100((state, *arguments)))


def central_inference(builder: Builder, spec: EnvironmentSpec) -> jax.stages.Compiled:
    """The policy, for as many environments as the inference node puts into one batch."""
    rollout = builder.make_rollout()
    size = SETTINGS.groups_per_inference(rollout.num_groups) * rollout.group_size
    _, params = _state_and_params(builder, spec)
    acting = CompiledPolicy(builder, spec, _compute(), size)
    frames = (specs.zeros(spec.observation, size),) * spec.frame_stack
    numbers = np.zeros((size, 5), np.uint32)
    reward = np.zeros(size, np.float32)
    return function(acting._act, params, acting.initial_carry, frames, numbers, reward)


def fused_loop(builder: Builder, factory: EnvironmentFactory) -> jax.stages.Compiled:
    """Acting, replay and learning in a JAX environment. The state is its first argument."""
    spec = factory.read_spec()
    rollout = builder.make_rollout()
    learner_state, params = _state_and_params(builder, spec)
    program = FusedProgram(Experiment(builder, factory, spec, SETTINGS, _compute(), config={}))
    store = _store(builder, spec, params)
    trainer = mock.Mock(rollout=rollout, store=store, progress=Progress(), journals=[], rounds={})
    planner = Planner(trainer, program.unroll, seed=0)
    group = jax.eval_shape(program.unroll.begin, np.zeros(rollout.group_size, np.uint32))

    def stacked(tree: Tree, count: int) -> Tree:
        return jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), tree)

    state = State(
        learner=learner_state,
        pages=fused_pages.read_from(store, fused_pages.capacity(store, rollout.num_environments)),
        groups=stacked(group, rollout.num_groups),
        published=stacked(params, planner.slot_count),
    )
    return function(program.run, state, planner.plan(), donate=(0,))


def function(code: Callable, *arguments: Tree, donate: tuple[int, ...] = ()) -> jax.stages.Compiled:
    """Any function, with the kernels and the compiler options of a run."""
    compiled = jax_setup.Compiled("a test's function", code, _compute(), a100(), donate)
    return compiled.prepare(*_on_a100(arguments))
