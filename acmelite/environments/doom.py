"""ViZDoom's scenarios, small enough to learn from quickly."""

import os
from typing import Any

import gymnasium
import numpy as np

from acmelite.system import extras

FRAME_SKIP = 4


def register(name: str) -> None:
    extras.load("vizdoom.gymnasium_wrapper", name, "vizdoom")


class _Halved(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Every second pixel of each image."""

    def __init__(self, environment: Any) -> None:
        super().__init__(environment)
        spaces = dict(environment.observation_space)
        self._images = [key for key, space in spaces.items() if len(space.shape or ()) == 3]
        for key in self._images:
            height, width, channels = spaces[key].shape
            spaces[key] = gymnasium.spaces.Box(
                0, 255, (height // 2, width // 2, channels), np.uint8
            )
        self.observation_space = gymnasium.spaces.Dict(spaces)

    def observation(self, observation: Any) -> Any:
        return observation | {key: observation[key][::2, ::2] for key in self._images}


def make(identifier: str) -> gymnasium.Env[Any, Any]:
    """An action lasts `FRAME_SKIP` tics, and the screen is 60x80, in colour."""
    register(identifier)
    resolution = extras.load("vizdoom", identifier, "vizdoom").ScreenResolution.RES_160X120
    environment: Any = gymnasium.make(
        identifier, disable_env_checker=True, frame_skip=FRAME_SKIP, screen_resolution=resolution
    )
    # Otherwise each game reads and rewrites a settings file in the working directory.
    environment.unwrapped.game.set_doom_config_path(os.devnull)
    return _Halved(environment)
