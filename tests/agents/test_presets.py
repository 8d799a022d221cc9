"""The presets for larger machines. tests/gpu compiles them for a GPU."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import acmelite
from acmelite import agents, environments
from acmelite.agents.common import actions
from tests import exhaustive

LARGE_PRESETS = ("workstation", "cluster")


class Camera(gymnasium.Env):
    """The spaces of a control task that is seen through a camera."""

    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = spaces.Box(-1, 1, (6,))


def environments_of(name):
    """One with images and one with vectors. For a team, a long game and one of a single round."""
    if name in agents.TEAM_NAMES:
        return environments.make("hanabi"), environments.make("tiny_hanabi")
    if agents.named(name).BUILDER.actions is actions.CONTINUOUS:
        return environments.from_gymnasium(Camera), environments.make("Pendulum-v1")
    return environments.make("Pong"), environments.make("CartPole-v1")


@pytest.mark.parametrize("name", agents.NAMES)
def test_the_large_presets_suit_every_kind_of_environment_and_eight_devices(name):
    module = agents.named(name)
    for environment in environments_of(name):
        spec = environment.read_spec()
        for preset in LARGE_PRESETS:
            builder = module.BUILDER(module.PRESETS[preset]).configure(spec)
            (feed,) = builder.make_feeds(spec)
            feed.table.check_progress(feed.batch_size)
            assert feed.batch_size % 8 == 0
            assert builder.config.decay_steps == 0, "A long run would stop learning."
            if getattr(builder.config, "priority_exponent", 0):
                assert builder.make_rollout().priority_period == 4


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("name", "environment", "steps", "least"),
    [
        exhaustive.case("impala", "CartPole-v1", 250_000, 80),  # Random play gets 22.
        ("r2d2", "benchmarks.tasks:Recall-v0", 40_000, 0.6),  # Without memory, 0.
    ],
)
def test_the_workstation_preset_learns(name, environment, steps, least, run_dir):
    module = agents.named(name)
    builder = module.BUILDER(module.PRESETS["workstation"])
    assert acmelite.run(builder, environment, num_steps=steps, run_dir=run_dir).mean_return > least
