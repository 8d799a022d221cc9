"""However a run is stopped, its resumed log of evaluations equals an undisturbed one."""

import functools
import itertools
import shutil
import signal

import pytest

import acmelite
from acmelite import adders
from acmelite.builder import Policy
from acmelite.runner.evaluation.evaluator import Evaluator
from acmelite.runner.evaluation.requests import Evaluations
from acmelite.runner.storage import checkpoints
from acmelite.system import interrupts
from tests.commands import read_csv, read_json
from tests.probes import Probe, ratio_table

pytestmark = pytest.mark.slow


class Moved(Probe):
    """Its actions change with every learner step, so a log shows which parameters played."""

    def make_policy(self, spec):
        def act(params, carry, inputs, keys):
            return (params["steps"] + carry) // 3 % 2, (), carry + 1

        return Policy(act, super().make_policy(spec).initial_carry)


def go(run_dir, **settings):
    builder = Moved(functools.partial(ratio_table, 3, 6, 8, size=40), adders.Sequences(6, 3))
    settings = {"num_steps": 160, "eval_steps": 40, "eval_episodes": 3} | settings
    return acmelite.run(builder, "CartPole-v1", run_dir=run_dir, tensorboard=False, **settings)


def evaluations(run_dir):
    return [row | {"seconds": None} for row in read_csv(run_dir, "evaluations")]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("undisturbed")
    go(run_dir)
    assert len(evaluations(run_dir)) == 12
    return evaluations(run_dir)


@pytest.mark.parametrize(
    ("owner", "method", "call"),
    [(Evaluator, "evaluate", 2), (Evaluator, "evaluate", 4), (Evaluations, "_new_request", 2)],
    ids=["while one is played", "while the last is played", "while the learner catches up"],
)
def test_ctrl_c_loses_no_evaluation(owner, method, call, undisturbed, run_dir, monkeypatch):
    original, calls = getattr(owner, method), itertools.count(1)

    def interrupted(*arguments):
        if next(calls) == call:
            signal.raise_signal(signal.SIGINT)
            interrupts.check()
        return original(*arguments)

    monkeypatch.setattr(owner, method, interrupted)
    with pytest.raises(acmelite.Interrupted):
        go(run_dir)
    assert len(evaluations(run_dir)) == 3 * (call - 1)
    assert not read_json(run_dir, "summary")["finished"]
    assert go(run_dir).finished
    assert evaluations(run_dir) == undisturbed


@pytest.mark.parametrize("logged_rows", [0, 2, 3])
def test_a_kill_after_a_checkpoint_loses_and_repeats_none(
    logged_rows, undisturbed, behind_an_evaluator, run_dir
):
    """The checkpoint has the first evaluation under way, and the log has some of its rows."""
    shutil.copytree(behind_an_evaluator, run_dir)
    log = run_dir / "evaluations.csv"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[: 1 + logged_rows]))
    go(run_dir)
    assert evaluations(run_dir) == undisturbed


@pytest.fixture(scope="module")
def behind_an_evaluator(tmp_path_factory, undisturbed):
    run_dir = tmp_path_factory.mktemp("killed")
    settings = {"checkpoint_seconds": 1e-9, "keep_checkpoints": 999, "num_steps": 56}
    assert go(run_dir, run_distributed=True, num_actors=1, **settings).finished
    assert read_json(run_dir, "summary")["finished"]
    while not checkpoints.latest(run_dir, print).read("run")["evaluations"].requests:
        shutil.rmtree(checkpoints.stored(run_dir)[-1])
    return run_dir
