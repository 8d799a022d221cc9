import os
import threading

import psutil
import pytest

import acmelite
from acmelite import environments
from acmelite.agents import impala
from acmelite.errors import ConfigError
from benchmarks.tasks import Recall
from tests import toys
from tests.commands import read_csv, read_json
from tests.probes import Probe

NOTEBOOK = """
import sys, gymnasium, haiku as hk, numpy as np, acmelite
from acmelite import environments
from acmelite.agents.impala import IMPALABuilder

class Coin(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1), gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        return np.ones(1), {}
    def step(self, action):
        return np.ones(1), action, True, False, {}

class Network(hk.Module):
    def __call__(self, observation, first, state):
        return hk.Linear(2)(observation), hk.Linear(1)(observation)[..., 0], state

for name, distributed in (("many", True), ("one", False)):
    summary = acmelite.run(
        IMPALABuilder(network=lambda spec: Network()), environments.from_gymnasium(Coin),
        num_steps=500, run_distributed=distributed, run_dir=f"{sys.argv[1]}/{name}")
"""


@pytest.mark.slow
def test_code_defined_in_a_notebook_runs_distributed(command, run_dir):
    command("-c", NOTEBOOK, run_dir).finish()
    many, one = (read_json(run_dir / name, "summary") for name in ("many", "one"))
    assert many["params_sha256"] == one["params_sha256"] and many["learner_steps"] > 0


@pytest.mark.slow
def test_one_process_runs_environment_and_loss_where_a_breakpoint_works(run_dir, monkeypatch):
    places, loss = {}, impala.loss

    def note(name):
        places[name] = os.getpid(), threading.current_thread(), psutil.Process().children()

    class Watched(toys.Moody):
        def step(self, action):
            note("environment")
            return super().step(action)

    def watched_loss(config, logits, values, data):
        note("loss")
        assert float(data.reward.sum()) > 0  # Real numbers, not tracers or a rehearsal's zeros.
        return loss(config, logits, values, data)

    monkeypatch.setattr(impala, "loss", watched_loss)
    config = impala.IMPALAConfig(group_size=2, batch_size=2, slice_size=1, unroll_length=3)
    game = environments.from_gymnasium(Watched)
    acmelite.run(impala.IMPALABuilder(config), game, num_steps=6, run_dir=run_dir, jit=False)
    assert places == dict.fromkeys(
        ["environment", "loss"], (os.getpid(), threading.current_thread(), [])
    )


def test_the_run_directory_holds_what_it_promises(run_dir):
    game = environments.from_gymnasium(lambda: toys.Counting(5))
    summary = acmelite.run(Probe(), game, num_steps=100, seed=3, run_dir=run_dir)
    assert read_json(run_dir, "summary") == vars(summary)
    assert 100 <= summary.actor_steps < 108 and summary.mean_return == 5
    assert summary.samples_per_insert == 1 and summary.steps_per_second > 0
    config, episodes = read_json(run_dir, "config"), read_csv(run_dir, "episodes")
    assert config["seed"] == 3 and {"jax", "acmelite", "ale-py"} <= set(config["versions"])
    assert list(episodes[0]) == ["actor_steps", "seconds", "return", "length"]
    assert {(row["return"], row["length"]) for row in episodes} == {("5.0", "5")}
    assert not (run_dir / "nodes.json").exists()


def test_runs_without_a_directory_get_new_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = {acmelite.run(Probe(), "CartPole-v1", num_steps=9).run_dir for _ in range(2)}
    assert folders == set(map(str, (tmp_path / "runs").iterdir())) and len(folders) == 2


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((Probe(), "CartPole-v1"), {"num_step": 5}, "Did you mean num_steps"),
        ((Probe(), "CartPole-v1"), {"seed": -1}, "seed=-1 is not valid"),
        ((Probe(), "CartPole-v1"), {"run_dir": __file__}, "Cannot use .* as the run directory"),
        ((Probe(), Recall()), {}, "from_gymnasium"),
        (("impala", "Pong"), {}, "needs a builder"),
    ],
)
def test_a_wrong_argument_is_explained(arguments, settings, message):
    with pytest.raises(ConfigError, match=message):
        acmelite.run(*arguments, **settings)


@pytest.mark.slow
def test_a_loaded_policy_plays_as_well_as_it_trained(run_dir):
    builder = impala.IMPALABuilder(impala.IMPALAConfig(lstm_size=32))
    task = environments.from_gymnasium(Recall)
    acmelite.run(builder, task, num_steps=40_000, run_dir=run_dir)
    policy, environment, total = acmelite.load_policy(run_dir), task.single(), 0
    for _ in range(50):
        step = environment.reset()
        policy.reset()
        while not step.last():
            step = environment.step(policy(step.observation))
        total += step.reward
    assert total > 40


def test_loading_says_what_it_lacks(run_dir):
    with pytest.raises(ConfigError, match="holds no checkpoint"):
        acmelite.load_policy(run_dir)
    acmelite.run(Probe(), "CartPole-v1", num_steps=9, run_dir=run_dir)
    with pytest.raises(ConfigError, match="Pass the same builder"):
        acmelite.load_policy(run_dir)
