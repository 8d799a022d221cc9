import functools
import os
import signal

import psutil
import pytest

import acmelite
from acmelite import adders, agents
from acmelite.builder import Rollout
from acmelite.errors import ConfigError
from acmelite.replay.shard import Shard
from tests import exhaustive
from tests.commands import read_json, result
from tests.probes import Probe, ratio_table

# Each agent's task, its steps, and a return that it does not reach without learning.
LEARNED = {"dqn": ("CartPole-v1", 25_000, 80), "r2d2": ("benchmarks.tasks:Recall-v0", 6000, 0.75)}


def probed(run_dir, steps=1200, **settings):
    """The probe's parameters are a checksum of every batch, and of its items' probabilities."""
    table = functools.partial(ratio_table, 0.5, 6, 20, size=40)
    builder = Probe(table, adders.Transitions(2, 0.9), batch_size=8, rollout=Rollout(4, 2, 4, 1))
    acmelite.run(builder, "CartPole-v1", num_steps=steps, run_dir=run_dir, **settings)
    return result(run_dir)


@pytest.fixture
def shards(monkeypatch):
    made = []
    construct = Shard.__init__

    def noted(shard):
        construct(shard)
        made.append(shard)

    monkeypatch.setattr(Shard, "__init__", noted)
    return made


def test_the_number_of_shards_changes_no_batch_and_no_probability(tmp_path, shards, capsys):
    expected = probed(tmp_path / "none")
    assert probed(tmp_path / "many", replay_shards=9, prefetch=3) == expected
    assert "Using 4 shards, not 9" in capsys.readouterr().out
    # Each shard was sent some 80 pages, and used the room of those that had left the table again.
    assert len(shards) == 4
    assert all(10 < shard._numbers.count < 50 for shard in shards)

    probed(tmp_path / "resumed", steps=400, replay_shards=2)
    probed(tmp_path / "resumed", steps=800)
    assert probed(tmp_path / "resumed", replay_shards=3) == expected


@pytest.mark.parametrize("settings", [{"replay": "reverb"}, {"frame_storage": "device"}])
def test_what_shards_cannot_do_is_refused(settings, run_dir):
    with pytest.raises(ConfigError, match="Leave out --replay_shards"):
        probed(run_dir, replay_shards=2, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("agent", exhaustive.all_but(["r2d2"], LEARNED))
def test_an_agent_learns_with_shards_and_has_one_hash_though_a_shard_is_killed(
    agent, command, tmp_path
):
    environment, steps, bar = LEARNED[agent]
    builder = agents.named(agent).BUILDER()
    acmelite.run(builder, environment, num_steps=steps, run_dir=tmp_path / "one", replay_shards=2)
    expected = result(tmp_path / "one")
    assert expected["mean_return"] > bar

    def start(*flags):
        fixed = f"--env_name={environment}", f"--num_steps={steps}", f"--run_dir={tmp_path}/many"
        placed = "--run_distributed", "--num_actors=1", "--log_seconds=0.05"
        return command("-m", "acmelite", "train", agent, *fixed, *placed, *flags)

    run = start("--replay_shards=4", "--checkpoint_seconds=0.3")
    run.wait_for_steps(steps // 3)
    os.kill(read_json(tmp_path / "many", "nodes")["replay/2"], signal.SIGKILL)
    output = run.finish(1)
    assert "Error: replay/2" in output and "Traceback" not in output
    assert "resuming at" in start("--replay_shards=2").finish()
    assert result(tmp_path / "many") == expected


@pytest.mark.slow
def test_a_stop_signal_saves_what_the_shards_hold_and_a_paused_shard_is_named(
    cartpole, train, run_dir
):
    flags = *cartpole.flags, "--run_distributed", "--num_actors=1", "--replay_shards=2"
    run = train(*flags)
    run.wait_for_steps(cartpole.steps // 8)
    run.signal_everything(signal.SIGTERM)
    assert "Stopped and saved" in run.finish(143)
    assert cartpole.run(run_dir) == cartpole.undisturbed

    run = train(*flags, "--num_steps=100000000")
    run.wait_for_steps(cartpole.steps + 1000)
    psutil.Process(read_json(run_dir, "nodes")["replay/1"]).suspend()
    run.wait_for(
        "waiting for replay/1.*replay/1 is silent|replay/1 is silent.*waiting for replay/1"
    )
    run.process.send_signal(signal.SIGINT)
    run.process.wait(60)
    assert "Traceback" not in run.finish(run.process.returncode)
