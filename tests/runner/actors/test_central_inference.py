import os
import signal
import threading

import jax
import numpy as np
import psutil
import pytest

import acmelite
from acmelite.agents.impala import IMPALABuilder, IMPALAConfig
from acmelite.runner.actors.batching import Batcher
from tests import exhaustive
from tests.commands import read_json, result
from tests.toys import mood

RECURRENT = {"lstm_size": 8, "num_groups": 3, "group_size": 2, "batch_size": 2}
FLAGS = [f"--{name}={value}" for name, value in RECURRENT.items()]


def central(run_dir, environment="tests.toys:Moody-v0", config=RECURRENT, **settings):
    builder, settings = IMPALABuilder(IMPALAConfig(**config)), {"num_steps": 3000} | settings
    acmelite.run(builder, environment, run_dir=run_dir, inference="central", **settings)
    return result(run_dir)


@pytest.fixture(scope="module")
def in_one_process(tmp_path_factory):
    return central(tmp_path_factory.mktemp("central"))


@pytest.mark.slow
@pytest.mark.parametrize("actors", [exhaustive.case(1), 3])
def test_any_number_of_actors_gives_the_same_bits(actors, in_one_process, run_dir):
    assert central(run_dir, run_distributed=True, num_actors=actors) == in_one_process


@pytest.mark.slow
@pytest.mark.parametrize("label", [exhaustive.case("actor/1"), "inference"])
def test_a_killed_node_is_replaced_and_changes_no_bit(label, in_one_process, train, run_dir):
    flags = "--inference=central", "--run_distributed", "--num_actors=2", "--num_steps=3000"
    run = train(*FLAGS, *flags, env=mood(step_seconds=0.001))
    run.wait_for_steps(500)
    nodes = read_json(run_dir, "nodes")
    libraries = [area.path for area in psutil.Process(nodes["actor/0"]).memory_maps()]
    assert not any("jaxlib" in path for path in libraries)
    os.kill(nodes[label], signal.SIGKILL)
    assert "Restarting it (1 of 3)" in run.finish()
    assert result(run_dir) == in_one_process and in_one_process["reproducible"]


@pytest.mark.slow
def test_it_learns_cartpole(run_dir):
    outcome = central(run_dir, config={}, num_steps=30_000, run_distributed=True)
    assert outcome["mean_return"] > 60  # Random play gets 22.


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_trains_on_pong_with_the_same_bits_for_one_actor_and_two(tmp_path):
    config, settings = {"group_size": 2}, {"num_steps": 1500, "run_distributed": True}
    one, two = (
        central(tmp_path / str(n), "Pong", config, num_actors=n, **settings) for n in (1, 2)
    )
    assert one == two and one["learner_steps"] > 5


def test_groups_with_the_same_parameters_share_one_call():
    calls, results = [], {}

    class Doubling:
        def load(self, params):
            return params

        def __call__(self, params, carry, observations, numbers, reward):
            calls.append(numbers.tolist())
            return params * numbers

    batcher, together = Batcher(Doubling(), slots=3, group_size=1), threading.Barrier(2)

    def group(slot):
        with batcher.unrolling(slot, 0, 2) as act:
            together.wait()
            results[slot] = [act((), (), np.array([slot + step]), [0]).item() for step in range(50)]

    threads = [threading.Thread(target=group, args=(slot,)) for slot in (0, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {slot: [2 * (slot + step) for step in range(50)] for slot in (0, 2)}
    assert 50 <= len(calls) < 75 and all(len(call) == 3 for call in calls)


class Showing:
    """A policy that returns the frames that it is given, and notes which frames were uploaded."""

    def __init__(self):
        self.uploaded = []

    def load(self, array):
        self.uploaded += [value for value in np.ravel(array).tolist() if value]
        return jax.device_put(array)

    def __call__(self, params, carry, observations, counters, reward):
        assert all(isinstance(frame, jax.Array) for frame in observations)
        return np.concatenate(observations, axis=1)


@pytest.mark.parametrize("slots", [1, 2])
def test_each_frame_is_uploaded_once_and_the_policy_sees_whole_stacks(slots):
    policy = Showing()
    batcher = Batcher(policy, slots, group_size=1)
    # A repeated call, steps, the other slot in between, and a jump as after a restore.
    calls = [(0, 1), (0, 1), (0, 2), (1, 101), (0, 3), (1, 102), (0, 50), (0, 51), (1, 103)]
    wanted = set()
    for slot, oldest in (call for call in calls if call[0] < slots):
        values = list(range(oldest, oldest + 4))
        with batcher.unrolling(slot, 0, ()) as act:
            seen = act((), [np.full((1, 1), value, np.uint8) for value in values], [0], [0])
        assert seen.tolist() == [values]
        wanted.update(values)
    assert sorted(policy.uploaded) == sorted(wanted)
