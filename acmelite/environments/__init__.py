"""Atari, Gymnasium and dm_env environments behind one interface."""

from acmelite.environments.atari import Atari, AtariProtocol
from acmelite.environments.base import EnvironmentFactory
from acmelite.environments.dm import from_dm_env
from acmelite.environments.gym import from_gymnasium
from acmelite.environments.gym_vector import from_gymnasium_vector
from acmelite.environments.names import make

__all__ = [
    "Atari",
    "AtariProtocol",
    "EnvironmentFactory",
    "from_dm_env",
    "from_gymnasium",
    "from_gymnasium_vector",
    "make",
]
