"""PPO on continuous control, and the parts that its presets need."""

import dataclasses
import math
import shutil
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from dm_env import specs as dm_specs
from gymnasium import spaces

import acmelite
from acmelite import environments, specs
from acmelite.agents.ppo import PRESETS, PPOBuilder, PPOConfig
from acmelite.cli import commands
from acmelite.errors import ConfigError
from tests.commands import read_json
from tests.releases.listed_defaults import spec_of


class Offset(gymnasium.Env):
    """Pays for repeating a number, which is shown with an offset that saturates any layer."""

    observation_space = spaces.Box(900, 1100, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._number = self.np_random.uniform(-1, 1)
        return np.float32([1000 + self._number]), {}

    def step(self, action):
        return np.float32([1000]), -abs(action[0] - self._number), True, False, {}


@pytest.mark.slow
def test_the_statistics_of_observations_reach_evaluation_and_a_loaded_policy(run_dir):
    task = environments.from_gymnasium(Offset)
    acmelite.run(PPOBuilder(), task, num_steps=24_000, run_dir=run_dir)
    # The best policy that cannot see the number gets -0.5.
    assert acmelite.evaluate(run_dir, environment=task, greedy=True).mean_return > -0.2
    policy = acmelite.load_policy(run_dir)
    for number in (-0.6, 0.6):
        action = policy.act(np.float32([1000 + number]), greedy=True)
        assert action[0] == pytest.approx(number, abs=0.2)


@pytest.mark.parametrize(
    ("shape", "has_opponents", "settings", "convolutions"),
    [
        ((6, 7, 2), True, {}, {(4, 4, 2, 64)}),
        ((3, 8, 8), True, {}, {(4, 4, 3, 64)}),
        ((3, 3, 2), True, {}, set()),
        ((6, 7, 2), True, {"grid_channels": 0}, set()),
        ((6, 7, 2), False, {}, set()),
        ((6, 7, 2), False, {"grid_channels": 8}, {(4, 4, 2, 8)}),
    ],
)
def test_a_games_board_is_convolved(shape, has_opponents, settings, convolutions):
    board = dm_specs.BoundedArray(shape, np.int8, 0, 1)
    spec = specs.EnvironmentSpec(board, dm_specs.DiscreteArray(7), has_opponents=has_opponents)
    builder = PPOBuilder().with_settings(**settings).configure(spec)
    params = jax.eval_shape(builder.make_network(spec).init, jax.ShapeDtypeStruct((2,), np.uint32))
    assert {leaf.shape for leaf in jax.tree.leaves(params) if leaf.ndim == 4} == convolutions
    assert ("into a convolution" in builder.describe_inputs(spec)[0]) == bool(convolutions)


def test_channels_for_a_grid_that_is_not_there_get_a_warning():
    with pytest.warns(UserWarning, match="the observation has no grid"):
        PPOBuilder().with_settings(grid_channels=8).configure(spec_of("vectors"))


@pytest.mark.slow
def test_they_reach_an_agent_in_the_users_own_loop():
    environment = environments.from_gymnasium(Offset).single()
    spec = specs.make_environment_spec(environment)
    agent = acmelite.Agent(PPOBuilder().with_settings(batch_size=1, learning_rate=1e-3), spec)
    acmelite.EnvironmentLoop(environment, agent).run(num_episodes=2000)
    rewards = []
    for _ in range(50):
        timestep = environment.reset()
        agent.observe_first(timestep)
        action = agent.select_action(timestep.observation)
        timestep = environment.step(action)
        agent.observe(action, timestep)
        rewards.append(timestep.reward)
    assert np.mean(rewards) > -0.35


def test_learned_deviations_ignore_the_state_and_leave_the_other_outputs_alone():
    action = (dm_specs.DiscreteArray(3), dm_specs.BoundedArray((2,), "float32", -1, 1))
    spec = spec_of("continuous")._replace(action=action)
    builder = PPOBuilder().with_settings(initial_deviation=0.25, hidden_size=4).configure(spec)
    network = builder.make_network(spec)
    observation = np.random.default_rng(0).normal(size=(1, 2, 4)).astype(np.float32)

    def logits(key):
        return network.apply(network.init(key), observation, np.ones((1, 2), bool), ()).logits

    first, second = jax.jit(logits)(jax.random.key(0))[0]
    assert (first[:5] != second[:5]).all()
    np.testing.assert_allclose([first[5:], second[5:]], math.log(0.25), rtol=1e-6)


def test_code_of_the_users_own_gets_raw_observations_unless_it_asks():
    @dataclasses.dataclass(frozen=True)
    class OwnPolicy(PPOBuilder):
        def make_policy(self, spec):
            return super().make_policy(spec)

    spec = spec_of("continuous")
    assert PPOBuilder().configure(spec).config.standardize_observations
    for builder in (OwnPolicy(), PPOBuilder(encoder=lambda spec: lambda x: x)):
        assert not builder.configure(spec).config.standardize_observations
        asking = builder.with_settings(standardize_observations=True)
        assert asking.configure(spec).config.standardize_observations


def test_an_lstm_and_a_gru_are_refused_together():
    with pytest.raises(ConfigError, match="Set lstm_size or gru_size to 0"):
        PPOConfig(lstm_size=4, gru_size=4)


@pytest.mark.slow
def test_appos_gru_remembers_a_cue(run_dir):
    builder = PPOBuilder(PRESETS["appo"]).with_settings(
        gru_size=16, batch_size=4, group_size=4, learning_rate=5e-3
    )
    summary = acmelite.run(builder, "benchmarks.tasks:Recall-v0", num_steps=20_000, run_dir=run_dir)
    assert summary.mean_return > 0.7  # Without memory, 0.


@pytest.mark.slow
@pytest.mark.parametrize("way", ["train", "resume", "python"])
def test_a_run_with_the_earlier_defaults_goes_on_with_them(way, run_dir):
    stored = Path(__file__).parents[1] / "releases/stored/format-3/ppo_continuous"
    shutil.copytree(stored, run_dir)
    if way == "train":
        flags = ["--env_name=Pendulum-v1", "--hidden_size=4", f"--run_dir={run_dir}"]
        commands._dispatch(["train", "ppo", *flags, "--num_steps=2560"])
    elif way == "resume":
        commands._dispatch(["resume", str(run_dir), "--num_steps=2560"])
    else:
        builder = PPOBuilder(PPOConfig(hidden_size=4))
        acmelite.run(builder, "Pendulum-v1", num_steps=2560, run_dir=run_dir)
    then = read_json(stored, "config")["hyperparameters"]
    now = read_json(run_dir, "config")["hyperparameters"]
    assert then.items() < now.items()
    assert not now["standardize_observations"] and not now["initial_deviation"]
    assert read_json(run_dir, "summary")["actor_steps"] == 2560
