"""Each case is a process of its own, since JAX fixes its devices when it starts."""

import signal

import numpy as np
import pytest

from acmelite import agents
from acmelite.runner.storage import checkpoints
from tests import exhaustive
from tests.commands import read_json, result

FOUR = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
TWO = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}

# One round, from parameters that every device count shares, and several learner steps on it.
SCRIPT = """
import json, sys, acmelite
from tests.agents.test_suite import CASES

folder, case, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
make, environment, _ = CASES[case]
end = 200 if case == "r2d2" else 120
for name, steps, more in [("start", 1, {}), ("one", end, {}), ("many", end, settings)]:
    acmelite.run(make(), environment, num_steps=steps, run_dir=f"{folder}/{name}", **more)
"""


def state(run_dir):
    return checkpoints.latest(run_dir, print).read("learner")


WRAPPED = "shown normalised curious dqn"


def check_match(folder):
    start, one, many = (state(folder / name) for name in ("start", "one", "many"))
    assert read_json(folder / "many", "summary")["learner_steps"] >= 2
    assert max(np.abs(one[name] - start[name]).max() for name in one if "params" in name) > 5e-4
    for name, expected in one.items():
        np.testing.assert_allclose(many[name], expected, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("case", exhaustive.all_but(["ppo"], [*agents.NAMES, WRAPPED]))
def test_four_devices_match_one_to_rounding(case, command, tmp_path):
    output = command("-c", SCRIPT, tmp_path, case, '{"learner_devices": "all"}', env=FOUR).finish()
    assert "on 4 CPU devices" in output and "uses 1 of 4 devices" in output
    check_match(tmp_path)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("case", ["impala", "r2d2"])
def test_two_processes_of_two_devices_match_one_to_rounding(case, command, tmp_path):
    settings = '{"learner_hosts": 2, "learner_devices": "all"}'
    output = command("-c", SCRIPT, tmp_path, case, settings, env=TWO, offline=True).finish()
    assert "on 4 CPU devices of 2 hosts" in output
    check_match(tmp_path)


@pytest.mark.slow
def test_two_processes_are_stopped_and_resume_to_the_same_bits(train, run_dir, tmp_path):
    flags = "--learner_hosts=2", "--num_steps=30000"
    train(*flags, f"--run_dir={tmp_path}/whole", offline=True).finish()
    run = train(*flags, offline=True)
    run.wait_for_steps(2000)
    run.process.send_signal(signal.SIGINT)
    assert "Stopped and saved" in run.finish(130, seconds=5)
    train(*flags, offline=True).finish()
    assert result(run_dir) == result(tmp_path / "whole")


@pytest.mark.slow
def test_convolutions_are_shared_out_too(train, run_dir):
    train("--env_name=Pong", "--num_steps=300", "--learner_devices=2", env=TWO).finish()
    assert read_json(run_dir, "summary")["learner_steps"] >= 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--batch_size=6", "--learner_devices=all"], "6 cannot be shared evenly among 4 devices"),
        pytest.param(["--learner_devices=8"], "JAX finds 4", marks=pytest.mark.slow),
    ],
)
def test_what_does_not_fit_the_devices_is_refused(flags, message, train):
    assert message in train(*flags, env=FOUR).finish(2)


DONATION = """
import sys, acmelite, jax
from acmelite.runner.training.sharding import ShardedLearning
from tests.probes import Probe

keep = ShardedLearning._keep

def watched(self, *arguments):
    before = jax.tree.leaves(self._replicas)
    outcome = keep(self, *arguments)
    print("donated:", all(leaf.is_deleted() for leaf in before))
    return outcome

ShardedLearning._keep = watched
acmelite.run(Probe(), "CartPole-v1", num_steps=40, run_dir=sys.argv[1], learner_devices=2)
"""


def test_the_sharded_step_donates_its_state(command, run_dir):
    output = command("-c", DONATION, run_dir, env=TWO).finish()
    assert "donated: True" in output and "donated: False" not in output
