"""ViZDoom's scenarios, small enough to learn from quickly."""

import functools
import math
import os

import gymnasium
import numpy as np

from acmelite.environments import base, gym
from acmelite.system import extras
from acmelite.trees import Tree

FRAME_SKIP = 4


def register(name: str) -> None:
    extras.load("vizdoom.gymnasium_wrapper", name, "vizdoom")


class _Halved(gymnasium.ObservationWrapper):
    """Every second pixel of each image."""

    def __init__(self, environment: gymnasium.Env) -> None:
        super().__init__(environment)
        assert isinstance(environment.observation_space, gymnasium.spaces.Dict)
        spaces = dict(environment.observation_space)
        self._images = [key for key, space in spaces.items() if len(space.shape or ()) == 3]
        for key in self._images:
            height, width, channels = spaces[key].shape or ()
            spaces[key] = gymnasium.spaces.Box(
                0, 255, (height // 2, width // 2, channels), np.uint8
            )
        self.observation_space = gymnasium.spaces.Dict(spaces)

    def observation(self, observation: Tree) -> Tree:
        return observation | {key: observation[key][::2, ::2] for key in self._images}


def make(identifier: str, rules_version: int) -> gymnasium.Env:
    """An action lasts `FRAME_SKIP` tics, and the screen is 60x80, in colour."""
    register(identifier)
    resolution = extras.load("vizdoom", identifier, "vizdoom").ScreenResolution.RES_160X120
    environment = gymnasium.make(
        identifier, disable_env_checker=True, frame_skip=FRAME_SKIP, screen_resolution=resolution
    )
    game = environment.get_wrapper_attr("game")
    # Without this, each game reads and rewrites a settings file in the working directory.
    game.set_doom_config_path(os.devnull)
    tics = game.get_episode_timeout()
    if tics and rules_version > 1:
        # At the game's own limit an episode is terminal, with a black screen. A value can be
        # bootstrapped only from a game that goes on, so the limit is kept outside it.
        game.set_episode_timeout(0)
        environment = gymnasium.wrappers.TimeLimit(environment, math.ceil(tics / FRAME_SKIP))
    return _Halved(environment)


class Scenario(base.EnvironmentFactory):
    reseed_period = 1
    follows_its_seed = True
    rules_version = 2

    def __init__(self, identifier: str) -> None:
        self.name = identifier

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        make_game = functools.partial(make, self.name, self.rules_version)
        return gym.from_gymnasium(make_game).without_action_masks().create(indices, threads)
