import contextlib

import gymnasium
import numpy as np
import pytest

from acmelite import environments
from acmelite.environments import keywords
from acmelite.errors import ConfigError
from tests.doors import Doors


class Needy(Doors):
    def __init__(self, lengths):
        super().__init__(length=lengths.pop())


gymnasium.register("Needy-v0", Needy)


def with_extra(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def length_of_an_episode(factory):
    with contextlib.closing(factory.single()) as environment:
        step, length = environment.reset(), 0
        while not step.last():
            mask = getattr(step.observation, "action_mask", np.ones(1))
            step, length = environment.step(mask.argmax()), length + 1
    return length


def test_arguments_reach_every_environment_and_are_recorded():
    factory = environments.make("Needy-v0", env_kwargs={"lengths": (7,)})
    assert [length_of_an_episode(factory) for _ in range(2)] == [7, 7]
    assert factory.describe() == {"name": "Needy-v0", "env_kwargs": {"lengths": [7]}}
    assert environments.make("CartPole-v1", env_kwargs={}).describe() == {"name": "CartPole-v1"}


@pytest.mark.parametrize(
    ("name", "arguments", "length"),
    [
        ("CartPole-v1", {"max_episode_steps": 3}, 3),
        with_extra("envpool:CartPole-v1", {"max_episode_steps": 3}, 3),
        with_extra("VizdoomBasic-v1", {"frame_skip": 50}, 6),
    ],
)
def test_each_kind_of_name_takes_arguments(name, arguments, length, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    factory = environments.make(name, env_kwargs=arguments)
    assert length_of_an_episode(factory) == length
    assert factory.describe()["env_kwargs"] == arguments


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("FrozenLake-v1", {"slippery": False}, "no argument 'slippery'.*is_slippery.*It takes"),
        ("Needy-v0", None, "needs the argument 'lengths'. Give it with --env_kwargs"),
        ("Pong", {"frameskip": 1}, "Pong takes no --env_kwargs. Atari has flags"),
        ("hanabi", {"colors": 2}, "hanabi takes no --env_kwargs"),
        (
            "Pendulum-v1",
            {"g": [np.ones(1)]},
            r"env_kwargs\['g'\]\[0\] is a ndarray.*from_gymnasium",
        ),
        ("Pendulum-v1", {"g": {1: 2}}, "dicts with texts as keys"),
        ("Pendulum-v1", "g=9", "must be a dict"),
        with_extra("envpool:CartPole-v1", {"max_steps": 3}, "no argument 'max_steps'"),
        with_extra("envpool:CartPole-v1", {"max_episode_steps": "3"}, "refuses the type"),
        with_extra("envpool:CartPole-v1", {"num_envs": 3}, "acmelite sets num_envs"),
    ],
)
def test_a_bad_argument_is_named(name, arguments, complaint):
    with pytest.raises(ConfigError, match=complaint):
        environments.make(name, env_kwargs=arguments).read_spec()


@pytest.mark.parametrize("text", ["{g: 9}", "{'g': 9}", "g=9", '{"g": True}', "9"])
def test_text_that_is_no_json_object_is_answered_with_an_example(text):
    with pytest.raises(ConfigError, match=r"""as in --env_kwargs='\{"g": 9.0"""):
        keywords.parse(text)
