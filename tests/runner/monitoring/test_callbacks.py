import functools

import numpy as np
import pytest

import acmelite
from acmelite import adders
from acmelite.errors import ConfigError
from acmelite.loggers import Logger
from tests.commands import read_csv, read_json
from tests.probes import Probe, ratio_table


class Talkative(Probe):
    """Reports its count of steps as a metric."""

    def make_learner(self, spec):
        learner = super().make_learner(spec)

        def step(state, batch):
            state, priorities, metrics = learner.step(state, batch)
            return state, priorities, metrics | {"own/count": state["steps"]}

        return learner._replace(step=step)


def go(run_dir, **settings):
    builder = Talkative(functools.partial(ratio_table, 3, 6, 8, size=40), adders.Sequences(6, 3))
    settings = {"num_steps": 200, "tensorboard": False} | settings
    return acmelite.run(builder, "CartPole-v1", run_dir=run_dir, **settings)


def stop_at_100(metrics):
    return np.int64(metrics.actor_steps) >= 100


@pytest.mark.slow
def test_callbacks_see_the_same_and_stop_at_the_same_step_in_one_process_and_in_many(tmp_path):
    def stopped(name, **settings):
        seen = []
        callbacks = [stop_at_100, lambda metrics: seen.append(metrics._replace(seconds=0))]
        settings |= {"callback_steps": 25, "eval_steps": 50, "eval_episodes": 1}
        summary = go(tmp_path / name, callbacks=callbacks, **settings)
        assert summary.stopped_by_callback and not summary.finished
        assert read_json(tmp_path / name, "summary") == vars(summary)
        assert not list((tmp_path / name).glob(".callbacks*"))
        return seen, summary.params_sha256

    seen, digest = stopped("one")
    assert stopped("many", run_distributed=True, num_actors=1) == (seen, digest)
    assert [metrics.actor_steps // 25 for metrics in seen] == [1, 2, 3, 4]
    assert seen[-1].learner["own/count"] == seen[-1].learner_steps > 0
    evaluations = read_csv(tmp_path / "one", "evaluations")
    assert seen[0].evaluation_return is None
    assert seen[-1].evaluation_return == float(evaluations[-1]["return"])
    assert digest == go(tmp_path / "shorter", num_steps=100).params_sha256
    resumed = go(tmp_path / "many")
    assert resumed.finished and not resumed.stopped_by_callback
    assert resumed.params_sha256 == go(tmp_path / "shorter").params_sha256


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["reproducible", "free"])
def test_an_exception_in_a_callback_saves_the_run_and_then_propagates(schedule, run_dir):
    seen = []

    def failing(metrics):
        seen.append(metrics.actor_steps)
        if len(seen) == 2:
            raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine"):
        go(run_dir, callbacks=[failing], callback_steps=30, schedule=schedule)
    summary = read_json(run_dir, "summary")
    assert summary["actor_steps"] == seen[-1] and not summary["finished"]
    assert acmelite.Summary(**summary).stopped_by_callback


@pytest.mark.slow
def test_the_last_call_is_at_the_end_and_every_metric_reaches_it_and_the_logs(run_dir):
    seen, logged = [], {}

    class Keeping(Logger):
        def write(self, actor_steps, values):
            logged.update(values)

    def note(metrics):
        seen.append(metrics)
        return metrics.actor_steps >= 200 or "only True stops a run"

    summary = go(run_dir, callbacks=[note], callback_steps=150, loggers=[Keeping()])
    assert summary.finished and not summary.stopped_by_callback
    assert len(seen) == 2 and seen[-1].actor_steps == summary.actor_steps
    assert seen[-1].learner.keys() == {"loss", "own/count"}
    assert logged["learner/own/count"] == summary.learner_steps
    assert f"own/count={summary.learner_steps}" in read_csv(run_dir, "progress")[-1]["metrics"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"callbacks": ["stop"]}, "Give a list of functions"),
        ({"callbacks": [print], "callback_steps": 0}, "callback_steps=0"),
        ({"callback_steps": 5}, "no effect without callbacks"),
        ({"callback": print}, "Did you mean callbacks"),
    ],
)
def test_wrong_callbacks_are_refused_before_anything_starts(settings, message, run_dir):
    with pytest.raises(ConfigError, match=message):
        go(run_dir, **settings)
    assert not run_dir.exists()
