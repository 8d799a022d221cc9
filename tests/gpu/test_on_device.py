"""Runs on a real GPU. These fail without one, and are never skipped.

With ACMELITE_CPU_STANDS_IN=1 they run on the CPU, which checks the tests and nothing of a GPU.
"""

import contextlib
import os
from pathlib import Path

import jax
import numpy as np
import pytest

from acmelite import agents
from tests.agents import test_impala, test_learning, test_suite, test_teams
from tests.commands import read_json, result
from tests.runner import test_offline

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(600)]

CPU_STANDS_IN = os.environ.get("ACMELITE_CPU_STANDS_IN") == "1"
DEVICE_FILES = ("/dev/nvidia", "/dev/dxg")  # The second is the GPU under WSL.

PONG = ["--env_name=Pong", "--num_groups=2", "--group_size=2", "--batch_size=4", "--num_steps=480"]
REPLAY = ["--min_replay_size=8", "--replay_size=200", "--samples_per_insert=0.5"]
ON_IMAGES = {
    "nature": ["impala", *PONG],
    "resnet": ["impala", *PONG, "--torso=resnet"],
    "transitions": ["dqn", *PONG, *REPLAY, "--priority_period=4"],
    "sequences": ["r2d2", *PONG, *REPLAY, "--priority_period=4"],
}


@pytest.fixture(autouse=True)
def _gpu(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The tests share the card.
    if jax.default_backend() != "gpu" and not CPU_STANDS_IN:
        pytest.fail("JAX finds no GPU. `acmelite doctor` says why.", pytrace=False)


@pytest.fixture
def trained(command, tmp_path):
    """Trains in a process of its own, and returns everything that the seed must decide."""

    def train(name, *arguments, env=None):
        run = command(
            "-m", "acmelite", "train", *arguments, f"--run_dir={tmp_path / name}", env=env
        )
        output = run.finish(seconds=300)
        assert CPU_STANDS_IN or "GPU 0" in output, output
        outcome = result(tmp_path / name)
        assert outcome["learner_steps"] > 0
        assert outcome["reproducible"]
        return outcome

    return train


@pytest.mark.parametrize("name", agents.NAMES)
def test_it_learns(name, command, run_dir, tmp_path):
    """Each agent takes its test of learning on a CPU, with the same task and the same bar."""
    if name == "impala":
        test_impala.test_it_learns_cartpole(run_dir)
    elif name in ("sac", "td3", "d4pg", "mpo"):
        test_learning.test_it_swings_the_pendulum_up(name, run_dir)
    elif name == "sad_aux":
        test_teams.test_the_example_learns_tiny_hanabi_and_runs_play_each_other(command, tmp_path)
    elif name in agents.TEAM_NAMES:
        test_teams.test_a_pettingzoo_team_learns_to_signal(name, np.float32, run_dir)
    else:
        case = next(case for case in test_learning.REACHED if case[0] == name)
        test_learning.test_it_reaches_what_it_can(*case)


@pytest.mark.parametrize("name", agents.OFFLINE_NAMES)
def test_it_learns_offline(name, run_dir):
    if name == "bc":
        test_offline.test_bc_copies_a_continuous_action(run_dir)
    else:
        test_offline.test_from_random_play_it_finds_the_action_that_pays_a_step_later(
            name, name == "cql", {"beta": 0.3} if name == "crr" else {}, run_dir
        )


@pytest.mark.parametrize("name", agents.NAMES)
def test_a_distributed_and_resumed_run_has_the_hash_of_a_plain_one(name, tmp_path):
    test_suite.check_resume_and_ratio(name, tmp_path, run_distributed=True, num_actors=2)


@pytest.mark.parametrize("case", ["nature", "resnet"])
def test_two_runs_that_each_compile_their_convolutions_give_one_hash(case, trained, tmp_path):
    """A shared cache would hide a compiler that chooses its kernels by timing them."""
    first = trained("first", *ON_IMAGES[case], env={"XDG_CACHE_HOME": str(tmp_path / "one")})
    second = trained("second", *ON_IMAGES[case], env={"XDG_CACHE_HOME": str(tmp_path / "two")})
    assert first == second


@pytest.mark.parametrize("case", ["transitions", "sequences"])
def test_frame_storage_prefetching_and_a_resume_change_no_bit(case, trained):
    arguments = ON_IMAGES[case]
    expected = trained("raw", *arguments, "--frame_storage=raw")
    assert trained("compressed", *arguments, "--frame_storage=compressed") == expected
    assert trained("unfetched", *arguments, "--prefetch=0") == expected
    half = trained("device", *arguments, "--frame_storage=device", "--num_steps=320")
    assert half["params_sha256"] != expected["params_sha256"]
    assert trained("device", *arguments, "--frame_storage=device") == expected


@pytest.mark.parametrize("flag", ["--inference=central", "--precision=bfloat16"])
def test_it_gives_one_hash_in_one_process_and_in_many_with(flag, trained):
    arguments = *ON_IMAGES["nature"], flag
    alone = trained("alone", *arguments)
    assert trained("spread", *arguments, "--run_distributed", "--num_actors=2") == alone


def test_a_run_goes_on_without_the_gpu_and_says_that_its_bits_differ(trained, command, tmp_path):
    arguments = *ON_IMAGES["transitions"], "--frame_storage=device"
    trained("run", *arguments, "--num_steps=320")
    flags = *ON_IMAGES["transitions"], "--frame_storage=raw", f"--run_dir={tmp_path / 'run'}"
    command("-m", "acmelite", "train", *flags, env={"JAX_PLATFORMS": "cpu"}).finish()
    summary = read_json(tmp_path / "run", "summary")
    assert summary["actor_steps"] == 480
    assert CPU_STANDS_IN or "platform.device" in summary["not_reproducible_because"][0]


def open_files(process_id):
    """psutil lists only regular files, and a GPU is none."""
    paths = []
    for descriptor in Path(f"/proc/{process_id}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            paths.append(os.readlink(descriptor))
    return paths


@pytest.mark.parametrize("inference", ["actors", "central"])
def test_the_learner_opens_the_device_and_the_actors_never_do(inference, train, run_dir):
    run = train("--run_distributed", "--num_actors=2", f"--inference={inference}")
    run.wait_for_steps(2000)
    # Of a run's processes only the learner writes this file, so it can stand in for the device.
    device_files = str(run_dir / "progress.csv") if CPU_STANDS_IN else DEVICE_FILES

    def has_device(process_id):
        return any(path.startswith(device_files) for path in open_files(process_id))

    nodes = read_json(run_dir, "nodes")
    assert has_device(nodes["learner"])
    assert not has_device(nodes["actor/0"])
    assert not has_device(nodes["actor/1"])
    assert not has_device(run.process.pid)


@pytest.mark.parametrize("agent", ["impala", "dqn"])
def test_a_jax_environment_has_one_hash_in_one_process_and_in_many(agent, trained):
    flags = agent, "--env_name=tests.jax_toys:WALK"
    alone = trained("alone", *flags, "--num_steps=20000")
    trained("spread", *flags, "--num_steps=10000", "--run_distributed")
    assert trained("spread", *flags, "--num_steps=20000", "--run_distributed") == alone
