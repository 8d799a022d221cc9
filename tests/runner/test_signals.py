import contextlib
import os
import signal

import psutil
import pytest

from acmelite.runner.storage import checkpoints
from tests import exhaustive
from tests.commands import contents, read_json, result, wait_until
from tests.conftest import ROOT
from tests.toys import mood

MODES = pytest.mark.parametrize("mode", ["--norun_distributed", "--run_distributed"])
PACED = mood(step_seconds=0.0002)

SCRIPT = """
import functools, sys, time, jax, acmelite
from acmelite.builder import Rollout
from tests.probes import Probe, ratio_table

class Endless(Probe):
    def make_learner(self, spec):
        def step(state, batch):
            jax.stages.Lowered.compile = lambda *_: print("compiling", flush=True) or time.sleep(99)
            return state, None, {}
        return super().make_learner(spec)._replace(step=step)

table = functools.partial(ratio_table, 1000, 1, 1000)
builder = Endless() if sys.argv[1] == "compiling" else Probe(table, step_seconds=0.05)
distributed = sys.argv[3] == "--run_distributed"
acmelite.run(builder, "CartPole-v1", run_dir=sys.argv[2], run_distributed=distributed)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "actors_before", "actors_after"), [(signal.SIGINT, 2, 1), (signal.SIGKILL, 1, 4)]
)
@pytest.mark.parametrize("task", ["cartpole", exhaustive.case("pong")], indirect=True)
def test_a_stopped_run_resumes_to_the_same_bits_with_other_actors(
    task, number, actors_before, actors_after, train, run_dir
):
    flags = "--run_distributed", f"--num_actors={actors_before}", "--checkpoint_seconds=0.3"
    run = train(*task.flags, *flags, env=PACED)
    run.wait_for_steps(task.steps // 8)
    wait_until(lambda: int(checkpoints.stored(run_dir)[-1].name) > 0)
    run.process.send_signal(number)
    output = run.finish(130 if number == signal.SIGINT else -number, seconds=5)
    stopped_at = checkpoints.latest(run_dir, print).manifest["actor_steps"]
    assert 0 < stopped_at < task.steps and "Traceback" not in output
    assert number == signal.SIGKILL or f"saved at {stopped_at:,} steps" in output
    assert task.run(run_dir, run_distributed=True, num_actors=actors_after) == task.undisturbed


@pytest.mark.slow
def test_a_signal_to_every_process_at_once_is_a_clean_stop(cartpole, train, run_dir):
    run = train(*cartpole.flags, "--run_distributed", "--num_actors=2", env=PACED)
    run.wait_for_steps(1000)
    run.signal_everything(signal.SIGTERM)
    output = run.finish(143)
    assert "Stopped and saved" in output and "Restarting" not in output and "Error" not in output
    assert cartpole.run(run_dir) == cartpole.undisturbed


def test_a_killed_actor_is_replaced_and_changes_no_bit(cartpole, train, run_dir):
    """test_reproducibility.py kills one of Pong's."""
    run = train(*cartpole.flags, "--run_distributed", "--num_actors=2", env=PACED)
    run.wait_for_steps(cartpole.steps // 8)
    os.kill(read_json(run_dir, "nodes")["actor/1"], signal.SIGKILL)
    assert "Restarting it (1 of 3)" in run.finish()
    assert result(run_dir) == cartpole.undisturbed


def test_sigterm_saves_a_single_process_too(cartpole, train, run_dir):
    run = train(*cartpole.flags, env=PACED)
    run.wait_for_steps(1000)
    run.process.terminate()
    assert "Traceback" not in run.finish(143, seconds=5)
    summary = read_json(run_dir, "summary")
    assert summary["actor_steps"] >= 1000 and not summary["finished"]
    assert cartpole.run(run_dir) == cartpole.undisturbed


def named_shared_memory(pid):
    """What this run has mapped of /dev/shm, where other programs have files too."""
    launcher, paths = psutil.Process(pid), []
    for process in [launcher, *launcher.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            paths += [mapping.path for mapping in process.memory_maps()]
    return [path for path in paths if path.startswith("/dev/shm/")]


@pytest.mark.slow
@MODES
@pytest.mark.parametrize(
    ("moment", "sign"), [("compiling", "compiling"), ("blocked", "first step")]
)
def test_ctrl_c_ends_a_run_that_is_compiling_or_blocked(moment, sign, mode, command, run_dir):
    run = command("-c", SCRIPT, moment, run_dir, mode, start_new_session=True)
    run.wait_for(sign)
    shared_files = named_shared_memory(run.process.pid)
    os.killpg(run.process.pid, signal.SIGINT)
    assert "Traceback" not in run.finish(130, seconds=5)
    assert not [path for path in shared_files if os.path.exists(path)]
    assert not (run_dir / "nodes.json").exists()
    assert moment == "compiling" or read_json(run_dir, "summary")["learner_steps"] > 0


@pytest.mark.parametrize("cpu_seconds", [0.5, 3])
def test_ctrl_c_during_the_start_is_quiet(cpu_seconds, command, run_dir):
    run = command(ROOT / "examples/run_impala.py", "--run_distributed", f"--run_dir={run_dir}")
    wait_until(lambda: run.cpu_seconds() > cpu_seconds or run.process.poll() is not None)
    run.process.send_signal(signal.SIGINT)
    assert "Traceback" not in run.finish(130, seconds=5)


@pytest.mark.slow
@pytest.mark.parametrize("label", ["learner", "replay"])
def test_a_dead_learner_ends_every_node_loudly(label, train, run_dir):
    run = train("--run_distributed", "--num_actors=1")
    run.wait_for("first step")
    os.kill(read_json(run_dir, "nodes")[label], signal.SIGKILL)
    assert "was killed by SIGKILL" in run.finish(1, seconds=10)


@pytest.mark.slow
def test_a_second_run_may_share_the_machine_but_not_the_directory(cartpole, train, run_dir):
    first = train("--run_distributed", "--num_actors=1", env=mood(step_seconds=0.01))
    first.wait_for("first step")
    before = contents(run_dir / "checkpoints"), read_json(run_dir, "nodes")
    assert "Another run is using" in train().finish(2)
    assert (contents(run_dir / "checkpoints"), read_json(run_dir, "nodes")) == before
    beside = cartpole.run(run_dir.with_name("beside"), run_distributed=True, num_actors=1)
    assert beside == cartpole.undisturbed and first.process.poll() is None
