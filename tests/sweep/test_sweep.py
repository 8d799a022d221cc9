import os
import signal

import psutil
import pytest

from tests import exhaustive
from tests.commands import contents, read_json, result, wait_until
from tests.gpus import FakeGPUs
from tests.results.logs import Report
from tests.toys import mood

MOODY = "tests.toys_Moody-v0"


@pytest.fixture
def start(command, run_dir):
    def go(*flags, **options):
        return command(
            "-m", "acmelite", "sweep", "impala", f"--run_dir={run_dir}", *flags, **options
        )

    return go


@pytest.mark.slow
def test_a_failed_run_ends_no_other_and_is_the_only_one_tried_again(start, run_dir, tmp_path):
    flags = "--env_name=tests.toys:Moody-v0,CartPole-v1", "--num_steps=1000", "--parallel=1"
    output = start(*flags, env=mood(raise_at=5)).finish(1)
    assert "FAILED" in output and "the pole fell through the floor" in output
    assert f"1 of 2 runs failed: {MOODY}/seed0" in output
    assert "the pole fell through the floor" in Report(tmp_path, run_dir).notes
    before = contents(run_dir / "CartPole-v1")
    assert "of which 1 have finished" in start(*flags).finish()
    assert contents(run_dir / "CartPole-v1") == before
    assert result(run_dir / MOODY / "seed0") == result(run_dir / "CartPole-v1/seed0")


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    ["ctrl-c", exhaustive.case("scheduler"), "killed sweep", exhaustive.case("killed slot")],
)
def test_it_resumes_where_it_stopped(fault, start, train, run_dir, tmp_path):
    flags = "--env_name=tests.toys:Moody-v0", "--num_steps=6000", "--log_seconds=0.1"
    first, folder = start(*flags, env=mood(step_seconds=0.002)), run_dir / MOODY / "seed0"
    wait_until(
        lambda: (
            (folder / "output.txt").exists() and "first step" in (folder / "output.txt").read_text()
        )
    )
    if fault == "killed slot":
        psutil.Process(read_json(folder, "nodes")["learner"]).parent().kill()
        assert "Restarting it" in first.finish()
    elif fault == "scheduler":
        first.signal_everything(signal.SIGTERM)
        output = first.finish(143)
        assert "FAILED" not in output and "Restarting" not in output
        assert 0 < read_json(folder, "summary")["actor_steps"] < 6000
        start(*flags).finish()
    else:
        os.kill(first.process.pid, signal.SIGINT if fault == "ctrl-c" else signal.SIGKILL)
        assert "Traceback" not in first.finish(130 if fault == "ctrl-c" else -signal.SIGKILL)
        assert fault != "ctrl-c" or 0 < read_json(folder, "summary")["actor_steps"] < 6000
        start(*flags).finish()
    assert "resuming at" in (folder / "output.txt").read_text()
    train("--num_steps=6000", f"--run_dir={tmp_path}/alone").finish()
    assert result(folder) == result(tmp_path / "alone")


@pytest.mark.slow
def test_runs_spread_over_the_gpus_and_those_that_share_one_reserve_no_memory(start, tmp_path):
    gpus = FakeGPUs(tmp_path, 2)
    flags = "--env_name=CartPole-v1", "--num_steps=100", "--seed=0-2", "--parallel=3"
    start(*flags, env=gpus.variables | {"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}).finish()
    assert gpus.openings() == [("0", False), ("0", False), ("1", False)]
