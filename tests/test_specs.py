import types

import gymnasium
import numpy as np
import pytest
from dm_env import specs as dm_specs

from acmelite import environments, specs
from acmelite.environments import spaces
from acmelite.errors import ConfigError, SpecError


def declaring(observation, action):
    return types.SimpleNamespace(observation_spec=lambda: observation, action_spec=lambda: action)


def test_a_dm_env_is_described_in_32_bits_with_categories_from_zero():
    observation = {"position": dm_specs.Array((3,), np.float64)}
    action = dm_specs.BoundedArray((), np.int64, -1, 1)
    spec = specs.make_environment_spec(declaring(observation, action))
    assert specs.describe(spec.observation) == {"position": "float32[3]"}
    assert spec.action.num_values == 3
    assert spaces.to_action(spaces.space_of(spec.action), 0) == -1


def test_a_spec_that_is_not_of_numbers_is_refused_by_name():
    environment = declaring({"text": dm_specs.StringArray(())}, dm_specs.DiscreteArray(2))
    with pytest.raises(SpecError, match=r"observation\['text'\]"):
        specs.make_environment_spec(environment)


def test_a_gymnasium_environment_is_refused_with_the_way_to_convert_it():
    with pytest.raises(ConfigError, match=r"from_gymnasium\(make\).single\(\)"):
        specs.make_environment_spec(gymnasium.make("CartPole-v1"))


def test_a_single_environment_takes_actions_that_are_converted_once():
    def make():
        environment = gymnasium.make("CartPole-v1")
        environment.action_space = gymnasium.spaces.MultiDiscrete([2, 2], start=[5, 5])
        return environment

    spec = specs.make_environment_spec(environments.from_gymnasium(make).single())
    assert isinstance(spec.action, specs.MultiDiscrete)
    assert spaces.to_action(spaces.space_of(spec.action), [1, 0]).tolist() == [1, 0]


def test_a_single_atari_game_keeps_its_frame_stack():
    with environments.make("Pong").single() as game:
        assert specs.make_environment_spec(game).is_atari
