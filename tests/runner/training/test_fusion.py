"""Whole runs on JAX environments: fused, not fused, and in many processes."""

import signal
import types
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import acmelite
from acmelite import environments
from acmelite.agents import dqn, impala, ppo
from acmelite.errors import RunError
from acmelite.runner import program
from acmelite.runner.actors import beside_learner
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import checkpoints, policy_files
from acmelite.runner.training import fused_program, fusion
from tests import jax_toys
from tests.commands import read_csv, read_json, result, wait_until

FUSED = "are fused, on the learner's device"
STEPS = 3000


def not_fused():
    return mock.patch.object(fusion, "is_chosen", return_value=False)


def run(run_dir, **settings):
    """All that a user can see of the run, but for its seconds."""
    seen = []
    usual = {"num_steps": STEPS, "eval_steps": 700, "eval_episodes": 2, "snapshot_steps": 450}
    acmelite.run(
        jax_toys.Checksums(),
        "tests.jax_toys:COUNT",
        run_dir=run_dir,
        callbacks=[lambda metrics: seen.append(metrics._replace(seconds=None))],
        callback_steps=1100,
        **usual | settings,
    )
    snapshots = map(policy_files.read, policy_files.by_steps(run_dir).values())
    return result(run_dir) | {
        "callbacks": seen,
        "evaluations": [row | {"seconds": None} for row in read_csv(run_dir, "evaluations")],
        "snapshots": [(x.actor_steps, x.unroll_start, x.policy["params"]) for x in snapshots],
    }


@pytest.fixture(scope="module")
def specified(tmp_path_factory):
    with not_fused():
        return run(tmp_path_factory.mktemp("specified"))


def test_a_fused_run_is_the_run_that_is_not_fused(specified, run_dir, capsys):
    with mock.patch.object(fusion.Fusion, "call", autospec=True, side_effect=fusion.Fusion.call):
        assert run(run_dir) == specified
        calls = fusion.Fusion.call.call_count
    assert FUSED in capsys.readouterr().out
    assert 0 < calls < specified["learner_steps"] / 4
    assert len(specified["evaluations"]) == 8 and len(specified["snapshots"]) == 6


def test_each_kind_of_loop_resumes_the_others_checkpoint(specified, run_dir):
    run(run_dir, num_steps=900)
    with not_fused():
        run(run_dir, num_steps=1500)
    resumed = run(run_dir, frame_storage="compressed", prefetch=2)
    assert resumed | {"callbacks": None} == specified | {"callbacks": None}


@pytest.mark.slow
def test_a_run_resumes_from_between_any_two_calls(specified, run_dir):
    """Each start saves after every call, and is killed by its seventh."""
    call = fusion.Fusion.call

    def doomed(self):
        if fusion.Fusion.call.call_count == 7:
            raise MemoryError
        return call(self)

    for _ in range(3):
        patch = mock.patch.object(fusion.Fusion, "call", autospec=True, side_effect=doomed)
        with patch, pytest.raises(RunError, match="MemoryError"):
            run(run_dir, checkpoint_seconds=1e-9)
    assert checkpoints.latest(run_dir, print).manifest["actor_steps"] > 50
    assert run(run_dir) | {"callbacks": None} == specified | {"callbacks": None}


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["reproducible", "free"])
def test_with_an_accelerator_the_learners_process_acts(schedule, specified, run_dir):
    """The CPU stands in for it."""
    with (
        mock.patch.object(beside_learner, "accelerator", lambda: jax.devices()[0]),
        mock.patch.object(program, "CompiledActor", side_effect=AssertionError("A node acts.")),
        not_fused(),
    ):
        outcome = run(run_dir, schedule=schedule)
    assert outcome["actor_steps"] >= STEPS
    assert schedule == "free" or outcome == specified


@pytest.mark.parametrize(
    ("settings", "unroll_seconds", "fuses"),
    [
        ({}, 1.0, True),
        ({"run_distributed": True}, 0.001, True),
        ({"run_distributed": True}, 0.1, False),
        ({"run_distributed": True, "num_actors": 2}, 0.001, False),
        ({"stop_at_return": 1.0, "eval_steps": 100}, 0.001, True),
        ({"stop_at_return": 1.0}, 0.001, False),
        ({"schedule": "free"}, 0.001, False),
        ({"replay_shards": 1}, 0.001, False),
        ({"learner_devices": 2}, 0.001, False),
        ({"jit": False}, 0.001, False),
    ],
)
def test_which_runs_fuse(settings, unroll_seconds, fuses):
    builder = jax_toys.Checksums()
    spec = jax_toys.COUNT.read_spec()
    experiment = types.SimpleNamespace(builder=builder, spec=spec, settings=RunSettings(**settings))
    store = mock.Mock(feeds=builder.make_feeds(spec), uses_priorities=False)
    trainer = mock.Mock(rollout=builder.make_rollout(), store=store)
    costs = mock.Mock(actor_cpu_seconds=unroll_seconds / 8)
    with mock.patch.object(fusion, "_added_bytes", return_value=0):
        assert fusion.is_chosen(experiment, trainer, costs) == fuses


def test_a_count_of_steps_beyond_32_bits_reaches_schedules_as_it_does_unfused():
    for count in (0, 2**24 + 1, 2**31 + 129, 10**12 + 12345):
        coarse, fine = fused_program.ActorSteps.of(count)
        assert coarse + np.float32(fine + 777) == np.float32(count + 777)


@pytest.mark.slow
def test_a_bad_reward_in_a_fused_call_is_named_and_not_saved(run_dir):
    def spoil(steps, action, key):
        return steps + 1, np.zeros(1), jnp.where(steps == 40, np.nan, 0), False, False

    space = spaces.Box(0, 1, (1,))
    factory = environments.from_jax(lambda key: (0, np.zeros(1)), spoil, space, jax_toys.STRIDES)
    with pytest.raises(RunError, match=r"Environment 0 gave a reward that is NaN.* its step 41"):
        acmelite.run(jax_toys.Checksums(), factory, run_dir=run_dir)
    assert checkpoints.latest(run_dir, print).manifest["actor_steps"] == 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_ppo_with_memory_masks_and_a_schedule_has_the_same_bits_fused(tmp_path, capsys):
    config = ppo.PPOConfig(
        group_size=4, batch_size=8, unroll_length=5, lstm_size=8, entropy_cost="linear:0.1:0"
    )
    arguments = ppo.PPOBuilder(config), jax_toys.DOORS
    acmelite.run(*arguments, num_steps=3000, run_dir=tmp_path / "fused")
    assert FUSED in capsys.readouterr().out
    with not_fused():
        acmelite.run(*arguments, num_steps=3000, run_dir=tmp_path / "apart")
    assert result(tmp_path / "fused") == result(tmp_path / "apart")
    assert min(float(row["return"]) for row in read_csv(tmp_path / "fused", "episodes")) > 0


@pytest.mark.slow
def test_dqn_learns_with_compiled_unrolls(run_dir, capsys):
    acmelite.run(dqn.DQNBuilder(), jax_toys.WALK, num_steps=25_000, run_dir=run_dir)
    assert FUSED not in capsys.readouterr().out
    policy = acmelite.load_policy(run_dir)
    assert [policy.act(np.array([0, goal], np.float32)) for goal in (-0.8, 0.8)] == [-1, 1]


@pytest.mark.slow
def test_impala_learns_and_no_stop_or_lost_actor_changes_a_bit(train, run_dir, tmp_path):
    name = "tests.jax_toys:WALK"
    whole = tmp_path / "whole"
    acmelite.run(impala.IMPALABuilder(), name, num_steps=100_000, run_dir=whole)
    assert result(whole)["mean_return"] > 0.8  # Random actions earn less than 0.1.
    assert np.mean(acmelite.evaluate(whole).returns) > 0.75

    def stop(command):
        command.process.send_signal(signal.SIGINT)
        assert "saved at" in command.finish(130)
        return read_json(run_dir, "summary")["actor_steps"]

    flags = f"--env_name={name}", "--num_steps=1e9"
    fused = train(*flags)
    fused.wait_for_steps(10_000)
    stopped_at = stop(fused)
    assert FUSED in fused.output

    spread = train(*flags, "--run_distributed", "--num_actors=2")
    spread.wait_for_steps(stopped_at + 10_000)
    lost = read_json(run_dir, "nodes")["actor/1"]
    psutil.Process(lost).kill()
    wait_until(lambda: read_json(run_dir, "nodes").get("actor/1", lost) != lost)
    spread.wait_for_steps(int(read_csv(run_dir, "progress")[-1]["actor_steps"]) + 10_000)
    steps = max(stop(spread), 100_000) + 10_000
    assert FUSED not in spread.output

    for folder in (run_dir, whole):
        acmelite.run(impala.IMPALABuilder(), name, num_steps=steps, run_dir=folder)
    assert result(run_dir) == result(whole)
