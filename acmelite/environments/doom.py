"""ViZDoom's scenarios, small enough to learn from quickly."""

import functools
import math
import os

import gymnasium
import numpy as np

from acmelite.environments import base, gym, keywords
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


def make(
    identifier: str, rules_version: int, env_kwargs: keywords.Keywords | None = None
) -> gymnasium.Env:
    """An action lasts `FRAME_SKIP` tics by default, and the screen is 60x80, in colour."""
    register(identifier)
    resolution = extras.load("vizdoom", identifier, "vizdoom").ScreenResolution.RES_160X120
    options = {"frame_skip": FRAME_SKIP, "screen_resolution": resolution} | (env_kwargs or {})
    environment = gym.make_registered(gymnasium.spec(identifier), options)
    game = environment.get_wrapper_attr("game")
    # Without this, each game reads and rewrites a settings file in the working directory.
    game.set_doom_config_path(os.devnull)
    tics = game.get_episode_timeout()
    if tics and rules_version > 1:
        # At the game's own limit an episode is terminal, with a black screen. A value can be
        # bootstrapped only from a game that goes on, so the limit is kept outside it.
        game.set_episode_timeout(0)
        steps = math.ceil(tics / options["frame_skip"])
        environment = gymnasium.wrappers.TimeLimit(environment, steps)
    return _Halved(environment)


class Scenario(base.EnvironmentFactory):
    reseed_period = 1
    follows_its_seed = True
    rules_version = 2

    def __init__(self, identifier: str, env_kwargs: keywords.Keywords | None = None) -> None:
        self.name = identifier
        self._env_kwargs = env_kwargs or {}
        keywords.refuse_reserved(self._env_kwargs, ["screen_resolution"], identifier)

    def describe(self) -> dict[str, Tree]:
        return super().describe() | keywords.record(self._env_kwargs)

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        make_game = functools.partial(make, self.name, self.rules_version, self._env_kwargs)
        return gym.from_gymnasium(make_game).without_action_masks().create(indices, threads)
