import errno
import os
import re
import signal
import subprocess

import pytest

import acmelite
from acmelite.errors import RunError
from acmelite.runner.storage import atomic, checkpoints
from tests import exhaustive
from tests.commands import read_json, result
from tests.probes import Probe
from tests.toys import mood

MODES = pytest.mark.parametrize("mode", ["--norun_distributed", "--run_distributed"])
MOODY = "tests.toys:Moody-v0"


@pytest.mark.slow
@MODES
def test_an_environment_that_raises_shows_its_traceback_and_loses_nothing(
    mode, cartpole, train, run_dir
):
    output = train(*cartpole.flags, mode, "--num_actors=1", env=mood(raise_at=100)).finish(1)
    assert re.search(r"(?s)actor/0 failed:.*toys\.py.*ZeroDivisionError: the pole fell", output)
    assert read_json(run_dir, "summary")["actor_steps"] > 2000
    assert cartpole.run(run_dir) == cartpole.undisturbed


@pytest.mark.slow
@pytest.mark.parametrize("where", [{}, {"on": "actor/1"}], ids=["everywhere", "on one actor"])
def test_a_constructor_that_raises_shows_its_traceback(where, train):
    run = train("--run_distributed", "--num_actors=2", env=mood(bad_constructor=True, **where))
    label = where.get("on", "actor/0")
    assert re.search(rf"(?s){label} failed:.*toys\.py.*no licence", run.finish(1))


@pytest.mark.slow
def test_an_actor_that_keeps_dying_ends_the_run_with_its_state_saved(train, run_dir):
    flags = "--run_distributed", "--num_actors=1", "--max_restarts=1"
    output = train(*flags, env=mood(crash_at=100)).finish(1)
    assert "exited with code 7. It has used up its 1 restarts" in output
    assert read_json(run_dir, "summary")["actor_steps"] > 2000


@pytest.mark.slow
@MODES
def test_a_slow_reset_is_named_and_the_run_goes_on(mode, cartpole, train, run_dir, tmp_path):
    slow = mood(reset_seconds=6.5, once=str(tmp_path / "once"))
    output = train(*cartpole.flags, mode, "--timeout_seconds=20", env=slow).finish()
    assert re.search(r"Slow: .*actor/0 is .*resetting environment \d", output)
    assert "is waiting for an unroll of group 0" in output or mode == "--norun_distributed"
    assert result(run_dir) == cartpole.undisturbed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "hang"),
    [
        ("--run_distributed", {"native_hang": True}),
        ("--norun_distributed", {"native_hang": True}),
        exhaustive.case("--norun_distributed", {"reset_seconds": 999}),
    ],
)
def test_a_reset_that_never_returns_times_out(mode, hang, train, tmp_path):
    flags = mode, "--timeout_seconds=15", "--max_restarts=0"
    output = train(*flags, env=mood(once=str(tmp_path / "once"), **hang)).finish(1, seconds=60)
    assert re.search(r"actor/0 has been resetting environment \d+ for 15 s", output)


@pytest.mark.slow
def test_a_paused_actor_misses_its_heartbeats_and_is_replaced(cartpole, train, run_dir):
    flags = "--run_distributed", "--num_actors=1", "--timeout_seconds=15"
    run = train(*cartpole.flags, *flags, env=mood(step_seconds=0.0001))
    run.wait_for("first step")
    os.kill(read_json(run_dir, "nodes")["actor/0"], signal.SIGSTOP)
    assert re.search(r"actor/0 has been silent.* Restarting it", run.finish())
    assert result(run_dir) == cartpole.undisturbed


@pytest.mark.slow
@pytest.mark.parametrize("distributed", [False, True])
def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(distributed, run_dir):
    settings = {"run_dir": run_dir, "run_distributed": distributed, "checkpoint_seconds": 1e-9}
    with pytest.raises(RunError, match=r"loss became NaN .* at learner step 5 \(actor step \d+"):
        acmelite.run(Probe(nan_at=5), MOODY, **settings)
    saved_steps = acmelite.load_policy(run_dir, Probe()).params["steps"]
    assert saved_steps < 5
    if not distributed:  # A learner with its own thread may take several steps between two saves.
        assert saved_steps == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan_reward_at", r"reward of environment \d was nan at its step \d+"),
        ("nan_observation_at", r"at learner step \d+ .* came in with batch\['\w+'\]"),
    ],
)
def test_a_nan_from_the_environment_is_traced_to_it(fault, message, run_dir, monkeypatch):
    monkeypatch.setenv("MOOD", mood(**{fault: 30})["MOOD"])
    with pytest.raises(RunError, match=message):
        acmelite.run(Probe(), MOODY, run_dir=run_dir)
    monkeypatch.delenv("MOOD")
    assert acmelite.run(Probe(), MOODY, run_dir=run_dir, num_steps=300).finished


def test_a_nan_reward_in_an_evaluation_is_no_score(run_dir, monkeypatch):
    acmelite.run(Probe(), MOODY, run_dir=run_dir, num_steps=100)
    monkeypatch.setenv("MOOD", mood(nan_reward_at=3)["MOOD"])
    with pytest.raises(RunError, match=r"return of evaluation episode \d was nan"):
        acmelite.evaluate(run_dir, builder=Probe())


def test_a_full_disk_stops_the_run_and_leaves_it_resumable(cartpole, run_dir, monkeypatch):
    write = atomic.write_durably

    def fill_up(path, data):
        if path.name == "run.safetensors" and len(checkpoints.stored(run_dir)) == 3:
            write(path, data[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, data)

    with monkeypatch.context() as patch, pytest.raises(RunError, match="Free some space"):
        patch.setattr(atomic, "write_durably", fill_up)
        cartpole.run(run_dir, checkpoint_seconds=1e-9)
    assert sorted((run_dir / "checkpoints").iterdir()) == checkpoints.stored(run_dir)
    assert cartpole.run(run_dir) == cartpole.undisturbed


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.exhaustive
@pytest.mark.parametrize("count", [5, 12])
def test_random_faults_are_survived(count, command):
    if subprocess.run("unshare --map-root-user --mount true", shell=True).returncode:
        pytest.skip("needs a mount namespace, for a disk that can fill up")
    output = command("-m", "benchmarks.faults", f"--faults={count}", "--seed=1").finish(seconds=880)
    assert f"All {count} faults" in output
