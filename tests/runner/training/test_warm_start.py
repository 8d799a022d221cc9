"""`init_from` gives a new run another run's networks, and nothing else of it."""

import shutil

import gymnasium
import numpy as np
import pytest

import acmelite
from acmelite import environments
from acmelite.agents.wrappers import NormalizeObservations
from acmelite.errors import ConfigError
from acmelite.runner.evaluation import saved_policy
from acmelite.runner.storage import checkpoints
from acmelite.runner.storage.tensors import params_sha256
from tests.commands import contents, read_json, result
from tests.probes import Probe
from tests.releases.cases import small
from tests.releases.test_stored_runs import STORED

PROBE = Probe()


def go(run_dir, builder=PROBE, environment="CartPole-v1", **settings):
    settings = {"num_steps": 40, "tensorboard": False, "keep_checkpoints": 9} | settings
    return acmelite.run(builder, environment, run_dir=run_dir, **settings)


def learner_state(run_dir, index):
    """In the run's last checkpoint for index 0, and in its first for -1."""
    return list(checkpoints.whole(run_dir, only="learner"))[index].read("learner")


def under(state, field):
    """The arrays of that field of `agents.base.State`, whatever wraps it."""
    return {path.partition(field)[2]: array for path, array in state.items() if field in path}


def test_a_warm_start_is_recorded_and_resumes_once_its_origin_is_gone(tmp_path, run_dir):
    origin = tmp_path / "origin"
    trained = go(origin)
    before = contents(origin)
    go(run_dir, init_from=origin, seed=1)
    assert contents(origin) == before
    first = acmelite.load_policy(run_dir, PROBE, checkpoint=0)
    record = read_json(run_dir, "config")["init_from"]
    assert params_sha256(first.params) == record["params_sha256"] == trained.params_sha256

    go(tmp_path / "whole", init_from=origin, seed=1, num_steps=80)
    with pytest.raises(ConfigError, match="began from nothing"):
        go(origin, init_from=run_dir)
    with pytest.raises(ConfigError, match="began from checkpoint last of"):
        go(run_dir, init_from=origin, init_checkpoint=8, seed=1)
    shutil.rmtree(origin)
    go(run_dir, init_from=origin, seed=1, num_steps=80)
    assert result(run_dir) == result(tmp_path / "whole")
    assert read_json(run_dir, "config")["init_from"] == record


@pytest.mark.slow
@pytest.mark.parametrize(
    ("builder", "environment"),
    [(NormalizeObservations(small("dqn")), "CartPole-v1"), (small("sac"), "Pendulum-v1")],
    ids=["normalised dqn", "sac"],
)
def test_critics_targets_and_normalisers_come_along_and_the_optimiser_is_new(
    builder, environment, tmp_path
):
    origin = tmp_path / "origin"
    trained = go(origin, builder, environment, num_steps=100, snapshot_steps=100)
    learned = under(learner_state(origin, 0), ".params")
    assert trained.learner_steps > 0
    for checkpoint in ("last", 100):  # The second is read from a snapshot.
        run_dir = tmp_path / str(checkpoint)
        go(run_dir, builder, environment, init_from=origin, init_checkpoint=checkpoint, seed=1)
        first = acmelite.load_policy(run_dir, builder, checkpoint=0)
        assert params_sha256(first.params) == trained.params_sha256
        state = learner_state(run_dir, -1)
        np.testing.assert_equal(under(state, ".params"), learned)
        targets = under(state, ".target")
        assert targets and all(np.array_equal(targets[name], learned[name]) for name in targets)
        assert not any(array.any() for array in under(state, ".optimizer").values())


def normalised_cartpole():
    return gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))


@pytest.mark.slow
def test_the_statistics_of_gymnasiums_normaliser_come_along(tmp_path, run_dir):
    environment = environments.from_gymnasium(normalised_cartpole)
    go(tmp_path / "origin", PROBE, environment, num_steps=400)
    go(run_dir, PROBE, environment, init_from=tmp_path / "origin", num_steps=8)
    (learned,) = saved_policy.load(tmp_path / "origin", PROBE).part["statistics"].values()
    (carried,) = saved_policy.load(run_dir, PROBE).part["statistics"].values()
    assert carried.samples > learned.samples
    np.testing.assert_allclose(carried.variance, learned.variance, rtol=0.05)


@pytest.mark.slow
def test_networks_of_another_size_are_refused_and_the_folder_stays_usable(run_dir):
    origin = STORED / "format-1" / "ppo"
    with pytest.raises(ConfigError, match=r"do not fit this run: .*\[4\] there, and .*\[5\] here"):
        go(run_dir, small("ppo", hidden_size=5), init_from=origin)
    go(run_dir, small("ppo"), init_from=origin)
    first = acmelite.load_policy(run_dir, checkpoint=0)
    assert params_sha256(first.params) == read_json(origin, "summary")["params_sha256"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"init_from": "absent"}, "Cannot start from --init_from=absent.* holds no checkpoint"),
        ({"init_from": STORED / "format-1/ppo", "init_checkpoint": "best"}, "has no best"),
        ({"init_from": ""}, "init_from is empty"),
        ({"init_checkpoint": "best"}, "no effect without --init_from"),
    ],
)
def test_a_start_that_is_not_there_is_refused_before_a_folder_is_made(settings, message, run_dir):
    with pytest.raises(ConfigError, match=message):
        go(run_dir, **settings)
    assert not run_dir.exists()
