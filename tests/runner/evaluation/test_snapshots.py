"""The best policy and the snapshots are the evaluated ones, however the run went."""

import dataclasses
import functools
import shutil

import numpy as np
import pytest

import acmelite
from acmelite import adders
from acmelite.builder import Policy
from acmelite.errors import ConfigError
from acmelite.loggers import Logger
from acmelite.runner.storage import checkpoints, identity, policy_choice, policy_files
from acmelite.runner.storage.tensors import params_sha256
from tests.commands import read_csv, read_json, result
from tests.probes import Probe, ratio_table


@dataclasses.dataclass(frozen=True)
class Peaking(Probe):
    """Balances CartPole for a while in the middle of its run, and pushes left before and after."""

    def make_policy(self, spec):
        def act(params, carry, inputs, keys):
            is_skilled = (params["steps"] > 20) & (params["steps"] < 55)
            leans_right = inputs.observation[:, 2] + inputs.observation[:, 3] * 0.01 > 0
            return is_skilled & leans_right, (), carry

        return Policy(act, super().make_policy(spec).initial_carry)


class Listening(Logger):
    def __init__(self):
        self.steps = []

    def write(self, actor_steps, values):
        self.steps.append(actor_steps)


BUILDER = Peaking(functools.partial(ratio_table, 3, 6, 8, size=40), adders.Sequences(6, 3))
EVALUATED = {"eval_steps": 40, "eval_episodes": 2}


def go(run_dir, **settings):
    settings = {"num_steps": 240, "tensorboard": False} | settings
    return acmelite.run(BUILDER, "CartPole-v1", run_dir=run_dir, **settings)


def returns_by_step(run_dir):
    found = {}
    for row in read_csv(run_dir, "evaluations"):
        found.setdefault(int(row["actor_steps"]), []).append(float(row["return"]))
    return found


def policies(run_dir):
    """The step and the hash of every snapshot, by its file's name."""
    snapshots = {path.name: policy_files.read(path) for path in policy_files.stored(run_dir)}
    return {
        name: (snapshot.actor_steps, params_sha256(snapshot.policy["params"]))
        for name, snapshot in snapshots.items()
    }


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("evaluated")
    go(run_dir, checkpoint_seconds=1e-9, keep_checkpoints=999, **EVALUATED)
    return run_dir


@pytest.fixture(scope="module")
def best_steps(evaluated):
    returns = returns_by_step(evaluated)
    best = max(returns, key=lambda steps: np.mean(returns[steps]))
    assert min(returns) < best < max(returns)
    return best


def test_the_best_policy_is_the_one_that_was_evaluated(evaluated, best_steps):
    logged = returns_by_step(evaluated)[best_steps]
    again = acmelite.evaluate(evaluated, BUILDER, episodes=2, checkpoint="best")
    assert (again.returns, again.protocol["actor_steps"]) == (logged, best_steps)
    summary = read_json(evaluated, "summary")
    assert (summary["best_actor_steps"], summary["best_return"]) == (best_steps, np.mean(logged))
    last = acmelite.load_policy(evaluated, BUILDER)
    assert params_sha256(last.params) == summary["params_sha256"]


def test_a_step_count_names_the_policy_that_was_evaluated_there(evaluated):
    rows = {int(row["actor_steps"]): row for row in read_csv(evaluated, "evaluations")}
    for multiple, (steps, row) in enumerate(rows.items(), 1):
        for name in (steps, 40 * multiple, f"{0.04 * multiple:.2f}k"):
            policy = acmelite.load_policy(evaluated, BUILDER, checkpoint=name)
            assert (policy.actor_steps, policy.params["steps"]) == (
                steps,
                int(row["learner_steps"]),
            )


def test_evaluations_snapshots_and_loggers_leave_the_hash_as_it_was(evaluated, tmp_path):
    go(tmp_path / "bare", snapshot_steps=0)
    logger = Listening()
    go(tmp_path / "snapshots", snapshot_steps=50, prefetch=2, tensorboard=True, loggers=[logger])
    assert logger.steps
    assert result(tmp_path / "bare") == result(tmp_path / "snapshots") == result(evaluated)
    assert not (tmp_path / "bare" / policy_files.FOLDER).exists()
    snapshot = acmelite.load_policy(tmp_path / "snapshots", BUILDER, checkpoint=100)
    assert params_sha256(snapshot.params) == go(tmp_path / "short", num_steps=100).params_sha256


def rolled_back(source, run_dir, actor_steps):
    """As after a kill: the files are ahead of the last checkpoint, the first at that step."""
    shutil.copytree(source, run_dir)
    stored = list(checkpoints.whole(run_dir, only="policy"))[::-1]
    reached = [each for each in stored if each.manifest["actor_steps"] >= actor_steps]
    for checkpoint in reached[1:]:
        shutil.rmtree(checkpoint.path)


@pytest.mark.slow
@pytest.mark.parametrize("steps_from_best", [-30, 0, 30])
def test_a_kill_loses_neither_the_best_nor_a_snapshot(
    steps_from_best, evaluated, best_steps, run_dir
):
    rolled_back(evaluated, run_dir, best_steps + steps_from_best)
    assert go(run_dir, **EVALUATED).best_actor_steps == best_steps
    assert policies(run_dir) == policies(evaluated)


@pytest.mark.slow
def test_a_run_stops_at_its_return_alike_in_one_process_in_many_and_after_a_kill(
    evaluated, tmp_path
):
    returns = returns_by_step(evaluated)
    first_good = min(steps for steps in returns if np.mean(returns[steps]) >= 20)
    settings = {"stop_at_return": 20, **EVALUATED}
    summary = go(tmp_path / "one", **settings)
    assert summary.stopped_at_return and summary.finished
    assert summary.actor_steps == summary.best_actor_steps == first_good
    assert summary.params_sha256 == go(tmp_path / "short", num_steps=first_good).params_sha256

    go(tmp_path / "many", run_distributed=True, num_actors=1, **settings)
    assert policies(tmp_path / "many") == policies(tmp_path / "one")
    rolled_back(evaluated, tmp_path / "killed", first_good)
    go(tmp_path / "killed", **settings)
    assert go(tmp_path / "one", **settings).stopped_at_return  # It stays stopped.
    assert result(tmp_path / "one") == result(tmp_path / "many") == result(tmp_path / "killed")
    assert go(tmp_path / "one", **EVALUATED).params_sha256 == result(evaluated)["params_sha256"]


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["reproducible", "free"])
def test_without_evaluations_the_return_is_that_of_100_episodes(schedule, run_dir):
    summary = go(run_dir, num_steps=10_000, stop_at_return=5, schedule=schedule)
    assert summary.stopped_at_return and 100 <= summary.episodes <= 102


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        ("bets", "must be last, best, or a count of steps"),
        (-1, "must be last, best, or a count of steps"),
        (True, "must be last, best, or a count of steps"),
        (10_000, r"no whole policy at 10000 steps\. The nearest are at \d+, "),
    ],
)
def test_a_checkpoint_that_is_not_there_gets_its_cause(checkpoint, message, evaluated):
    with pytest.raises(ConfigError, match=message):
        acmelite.load_policy(evaluated, BUILDER, checkpoint=checkpoint)


def test_a_damaged_best_is_refused_and_a_missing_one_explained(evaluated, run_dir):
    shutil.copytree(evaluated, run_dir)
    path = policy_files.best_path(run_dir)
    whole = path.read_bytes()
    for damaged in (whole[:-9], whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]):
        path.write_bytes(damaged)
        with pytest.raises(ConfigError, match=r"best\.safetensors is damaged"):
            acmelite.load_policy(run_dir, BUILDER, checkpoint="best")
    path.unlink()
    with pytest.raises(ConfigError, match=r"no best checkpoint.* --eval_steps"):
        acmelite.load_policy(run_dir, BUILDER, checkpoint="best")


def test_an_agent_without_a_greedy_policy_is_not_evaluated_as_greedy(evaluated):
    with pytest.raises(ConfigError, match="probe has no greedy policy"):
        acmelite.evaluate(evaluated, BUILDER, greedy=True)


def test_a_best_from_before_an_edit_of_code_is_pointed_out_and_then_replaced(
    evaluated, best_steps, run_dir, monkeypatch, capsys
):
    shutil.copytree(evaluated, run_dir)
    describe = identity.describe

    def after_an_edit(*arguments):
        config = describe(*arguments)
        config["code"]["sources"]["Task.step"] = "edited"
        return config

    monkeypatch.setattr(identity, "describe", after_an_edit)
    go(run_dir, num_steps=260, eval_steps=1000)
    output = capsys.readouterr().out
    assert f"evaluate --checkpoint={best_steps}" in output and "is beyond the run's" in output
    with pytest.warns(UserWarning, match="before its environment or its code changed"):
        policy_choice.find(run_dir, "best")
    assert go(run_dir, num_steps=330, **EVALUATED).best_actor_steps > 260
    assert policy_choice.as_snapshot(policy_choice.find(run_dir, best_steps)).mean_return > 20
