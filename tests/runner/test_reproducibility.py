import functools
import os
import signal
import sys
import time

import jax
import numpy as np
import psutil
import pytest

import acmelite
from acmelite import environments
from acmelite.agents.impala import IMPALABuilder, IMPALAConfig
from acmelite.builder import Rollout
from acmelite.runner.training import learner
from tests import exhaustive
from tests.commands import read_json, result
from tests.probes import Probe, ratio_table
from tests.toys import mood


@pytest.mark.parametrize("actors", [1, 4])
def test_the_number_of_actors_changes_no_bit(cartpole, actors, run_dir):
    """Pong meets these counts in test_signals.py, where a stopped run resumes with them."""
    assert cartpole.run(run_dir, run_distributed=True, num_actors=actors) == cartpole.undisturbed


@pytest.mark.slow
def test_pong_has_the_same_bits_in_one_process_and_in_many(tasks, run_dir):
    assert tasks["pong"].run(run_dir, run_distributed=True) == tasks["pong"].undisturbed


def test_the_path_for_accelerators_donates_its_state_and_resumes(tmp_path, monkeypatch):
    """On a CPU it runs the same program as a whole step does, so the bits must agree."""

    def run(name, steps):
        builder = Probe(functools.partial(ratio_table, 3, 6, 8))
        return acmelite.run(builder, "CartPole-v1", num_steps=steps, run_dir=tmp_path / name)

    expected = run("plain", 200).params_sha256
    monkeypatch.setattr(learner, "_is_cpu", lambda device: False)
    run("donated", 100)
    assert run("donated", 200).params_sha256 == expected


@pytest.mark.slow
@pytest.mark.parametrize("task", ["cartpole", exhaustive.case("pong")], indirect=True)
def test_an_actor_that_keeps_stalling_and_one_that_is_killed_change_no_bit(task, train, run_dir):
    run = train(*task.flags, "--run_distributed", "--num_actors=2", env=mood(step_seconds=0.0001))
    run.wait_for_steps(task.steps // 8)
    nodes = read_json(run_dir, "nodes")
    slow = psutil.Process(nodes["actor/0"])
    slow.suspend()
    for _ in range(5):
        time.sleep(0.3)
        slow.resume()
        time.sleep(0.02)
        slow.suspend()
    os.kill(nodes["actor/1"], signal.SIGKILL)
    slow.resume()
    assert "Restarting it (1 of 3)" in run.finish()
    assert result(run_dir) == task.undisturbed


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity")
@pytest.mark.parametrize("task", ["cartpole", exhaustive.case("pong")], indirect=True)
def test_one_core_changes_no_bit(task, train, run_dir, monkeypatch):
    expected, cores = task.undisturbed, os.sched_getaffinity(0)
    monkeypatch.delenv("PJRT_NPROC")
    os.sched_setaffinity(0, {min(cores)})  # Of this thread, from which the command inherits it.
    try:
        run = train(*task.flags, "--run_distributed")
    finally:
        os.sched_setaffinity(0, cores)
    assert "on the CPU with 1 thread" in run.finish() or jax.default_backend() != "cpu"
    assert result(run_dir) == expected


@pytest.mark.slow
@pytest.mark.parametrize("task", ["cartpole", exhaustive.case("pong")], indirect=True)
def test_another_seed_gives_another_hash(task, run_dir):
    assert task.run(run_dir, seed=1)["params_sha256"] != task.undisturbed["params_sha256"]


@pytest.mark.slow
def test_slices_give_the_gradient_of_the_whole_batch(tmp_path):
    def params(slice_size):
        run_dir, config = tmp_path / str(slice_size), IMPALAConfig(slice_size=slice_size)
        acmelite.run(IMPALABuilder(config), "CartPole-v1", num_steps=400, run_dir=run_dir)
        return jax.tree.leaves(acmelite.load_policy(run_dir).params)

    for sliced, whole in zip(params(2), params(8), strict=True):
        np.testing.assert_allclose(sliced, whole, atol=2e-5)
        assert np.any(whole)


@pytest.mark.slow
@pytest.mark.parametrize("lag", [0, 2])
def test_a_round_acts_with_the_parameters_of_lag_rounds_before(lag, run_dir):
    seen = []

    class Watching(Probe):
        def make_learner(self, spec):
            learner = super().make_learner(spec)

            def step(state, batch):
                seen.append(int(batch.data.extras["version"][0, -1]))
                return learner.step(state, batch)

            return learner._replace(step=step)

    builder, game = Watching(rollout=Rollout(2, 2, 4, lag)), environments.make("MountainCar-v0")
    acmelite.run(builder, game, num_steps=5 * 16, run_dir=run_dir, jit=False)
    assert seen == [2 * max(round_ - lag, 0) for round_ in range(5) for _group in range(2)]
