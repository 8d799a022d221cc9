"""Builders that wrap another builder. They stack, and suit every agent."""

from acmelite.agents.wrappers.base import Wrapper
from acmelite.agents.wrappers.demonstrations import Demonstrations
from acmelite.agents.wrappers.distillation import RandomNetworkDistillation
from acmelite.agents.wrappers.normalization import NormalizeObservations
from acmelite.experience import Episode

__all__ = [
    "Demonstrations",
    "Episode",
    "NormalizeObservations",
    "RandomNetworkDistillation",
    "Wrapper",
]
