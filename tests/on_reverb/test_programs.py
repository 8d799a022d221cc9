import os
import re
import signal

import pytest

from tests import exhaustive
from tests.commands import read_csv, read_json, result
from tests.conftest import ROOT

pytestmark = [pytest.mark.reverb, pytest.mark.timeout(600)]

BOTH = "--run_distributed", "--launcher=launchpad", "--replay=reverb"
SPY = """
import sys, acmelite
from acmelite.agents import dqn

class Spied(dqn.DQNBuilder):
    def make_learner(self, spec):
        inner = super().make_learner(spec)

        def step(state, batch):
            state, priorities, metrics = inner.step(state, batch)
            fixed = 1 + 99.0 * batch.data.action
            odds = batch.probability * batch.table_size
            return state, fixed, {"ones": batch.data.action.mean(), "odds": odds.max()}

        return inner._replace(step=step)

config = dqn.DQNConfig(epsilon=1.0, priority_exponent=1.0, samples_per_insert=16, replay_size=2000)
acmelite.run(Spied(config), "CartPole-v1", num_steps=5000, run_dir=sys.argv[1], log_seconds=0.2,
             launcher="launchpad", replay="reverb", num_actors=1)
"""


@pytest.fixture
def example(command, run_dir):
    def start(*flags):
        return command(ROOT / "examples/run_impala.py", f"--run_dir={run_dir}", *BOTH, *flags)

    return start


def test_impala_learns_cartpole_and_warns_of_the_open_ports(example, run_dir):
    output = example("--env_name=CartPole-v1", "--num_steps=40000").finish(seconds=400)
    assert len(re.findall("listens on every network interface", output)) == 2
    summary = read_json(run_dir, "summary")
    assert summary["mean_return"] > 60  # Random play gets 22.
    assert not summary["reproducible"]
    assert summary["samples_per_insert"] == pytest.approx(1, abs=0.03)


@pytest.mark.exhaustive
def test_impala_trains_on_pong_is_stopped_and_resumes(example, run_dir):
    run = example("--log_seconds=0.2")
    run.wait_for_steps(1000)
    run.process.send_signal(signal.SIGINT)
    assert "Traceback" not in run.finish(130, seconds=5)
    before = read_json(run_dir, "summary")
    output = example(f"--num_steps={before['actor_steps'] + 1500}").finish()
    assert "Replay fills again" in output
    assert read_json(run_dir, "summary")["learner_steps"] > before["learner_steps"] > 0


def test_the_priorities_of_dqn_reach_reverb(command, run_dir):
    """Half the actions are 1. Once sampled, their items are made 100 times as likely."""
    command("-c", SPY, run_dir).finish(seconds=300)
    rows = [row["metrics"] for row in read_csv(run_dir, "progress")][-5:]
    ones = [float(re.search(r"ones=(\S+)", row)[1]) for row in rows]
    assert sum(ones) / len(ones) > 0.8


@pytest.mark.parametrize(
    ("agent", "environment"),
    [
        ("r2d2", "CartPole-v1"),
        pytest.param("ppo", "CartPole-v1", marks=pytest.mark.exhaustive),
        pytest.param("dqn", "Pong", marks=pytest.mark.exhaustive),
    ],
)
def test_other_agents_run_unchanged_on_reverb(agent, environment, command, run_dir):
    flags = f"--env_name={environment}", "--num_steps=2500", f"--run_dir={run_dir}"
    flags += ("--min_replay_size=100",) * (agent != "ppo")
    command("-m", "acmelite", "train", agent, "--replay=reverb", *flags).finish(seconds=400)
    assert read_json(run_dir, "summary")["learner_steps"] > 20


@pytest.mark.parametrize("label", ["learner", exhaustive.case("actor/0"), "replay"])
def test_a_dead_node_ends_the_program(label, train, run_dir):
    run = train(*BOTH, "--num_actors=1")
    run.wait_for_steps(1000)
    os.kill(read_json(run_dir, "nodes")[label], signal.SIGKILL)
    assert f"Error: {label}" in run.finish(1, seconds=30)


def test_no_node_outlives_a_killed_launcher(train):
    run = train(*BOTH, "--num_actors=1")
    run.wait_for_steps(1000)
    run.process.kill()
    run.finish(-signal.SIGKILL)


def test_launchpad_alone_keeps_the_bits(train, tmp_path):
    train("--num_steps=3000", f"--run_dir={tmp_path}/single").finish()
    train("--num_steps=3000", "--launcher=launchpad", "--num_actors=2").finish()
    assert result(tmp_path / "run") == result(tmp_path / "single")
