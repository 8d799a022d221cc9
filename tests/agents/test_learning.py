"""Short versions of benchmarks/learning.py."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import acmelite
from acmelite import agents, environments, networks
from acmelite.agents.ppo import PPOBuilder, PPOConfig
from benchmarks import learning
from tests import exhaustive
from tests.commands import read_csv

RECALL = "benchmarks.tasks:Recall-v0"
REACHED = [
    ("ppo", "CartPole-v1", 50_000, 120, 500),  # Random play gets 22.
    ("dqn", "CartPole-v1", 25_000, 80, 500),
    ("pqn", "CartPole-v1", 50_000, 100, 500),
    ("r2d2", RECALL, 6000, 0.75, 1),
    ("dqn", RECALL, 6000, -0.35, 0.35),
]


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "environment", "steps", "low", "high"), REACHED)
def test_it_reaches_what_it_can(agent, environment, steps, low, high):
    row = learning.Row("", agent, environment, steps)
    assert low <= learning.train(row, seed=0).mean_return <= high


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3", "d4pg", "mpo"])
def test_it_swings_the_pendulum_up(name, run_dir):
    module = agents.named(name)
    settings = {"hidden_size": 64, "batch_size": 32, "samples_per_insert": 8}
    settings |= {"min_replay_size": 2000, "num_samples": 8}
    builder = module.BUILDER(module.CONFIG.from_mapping(settings))
    acmelite.run(builder, "Pendulum-v1", num_steps=24_000, run_dir=run_dir)
    latest = [float(row["return"]) for row in read_csv(run_dir, "episodes")[-16:]]
    assert np.mean(latest) > -600  # Random play gets -1,200.


class Aim(gymnasium.Env):
    """Pays up to 1 for each of four parts of an action that matches what is shown."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Tuple(
        [spaces.Discrete(2), spaces.MultiDiscrete([2, 3]), spaces.Box(2, 4, (1,))]
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._shown = int(self.np_random.integers(2))
        return self._shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        hits = [action[0], action[1][0], action[1][1] - 1].count(self._shown)
        return 0, hits + 1 - abs(action[2][0] - 2.5 - self._shown), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", [PPOConfig(), exhaustive.case(PPOConfig(vtrace=True, passes=1, policy_lag=2))]
)
def test_ppo_learns_discrete_multi_discrete_and_continuous_parts_of_a_tuple(config, run_dir):
    task, steps = environments.from_gymnasium(Aim), 24_000 // config.passes
    summary = acmelite.run(PPOBuilder(config), task, num_steps=steps, run_dir=run_dir)
    assert summary.mean_return > 3.5  # Chance gets under 2, and missing one part under 3.5.


class Disagree(gymnasium.Env):
    """Pays 1 for saying whether the image and the vector differ, which takes both."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (36, 36, 1), np.uint8), vector=spaces.Box(-1, 1, (1,))
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        lit, sign = self._bits = self.np_random.integers(2, size=2)
        self._shown = {"image": np.full((36, 36, 1), 255 * lit, np.uint8), "vector": [2 * sign - 1]}
        return self._shown, {}

    def step(self, action):
        return self._shown, int(action == self._bits[0] ^ self._bits[1]), True, False, {}


@pytest.mark.slow
def test_an_encoder_of_the_users_own_combines_an_image_with_a_vector(run_dir):
    def encoder(spec):
        def encode(observation):
            image = networks.Conv2D(4, 12, 12, "VALID", relu=True)(observation["image"] / 128 - 1)
            both = jnp.concatenate([image.mean(axis=(1, 2)), observation["vector"]], axis=1)
            return networks.MLP([32], jax.nn.relu)(both)

        return encode

    builder = PPOBuilder(PPOConfig(learning_rate=3e-3, slice_size=8), encoder=encoder)
    task = environments.from_gymnasium(Disagree)
    assert acmelite.run(builder, task, num_steps=8000, run_dir=run_dir).mean_return > 0.9
