"""A user's folder with modules of their own, as the working directory of a test."""

import sys
from pathlib import Path

MINE = '''
import dataclasses
import os
from collections.abc import Callable
from typing import Literal

from acmelite.agents import dqn, ppo, wrappers
from acmelite.builder import Builder
from acmelite.config import setting
from tests.probes import Probe


@dataclasses.dataclass(frozen=True)
class SoftConfig(dqn.DQNConfig):
    temperature: float = setting(0.03, "Of the softmax.", above=0)
    weight: float | str | Callable = 1.0


@dataclasses.dataclass(frozen=True)
class Soft(dqn.DQNBuilder):
    """DQN, but softer."""

    config: SoftConfig = SoftConfig(discount=0.9)


class Softer(Soft):
    pass


@dataclasses.dataclass(frozen=True)
class Undefaulted(dqn.DQNBuilder):
    config: SoftConfig = dataclasses.field()


@dataclasses.dataclass(frozen=True)
class Plain(Probe):
    """Its hyperparameters mention none of these."""

    scale: float = 1.0
    mode: Literal["a", "b"] = "a"
    loud: bool = False
    helper: "only_for_mypy.Helper | None" = None


class Other(Plain):
    pass


class Holder(Builder):
    name = "holder"
    hyperparameters = make_feeds = make_policy = make_learner = None

    def __init__(self, config=SoftConfig()):
        self.config = config


class Bare(Holder):
    def __init__(self):
        pass


class Needy(Holder):
    def __init__(self, size):
        pass


class Abstract(Builder):
    pass


class Undecorated(dqn.DQNBuilder):
    config: SoftConfig = SoftConfig()


@dataclasses.dataclass(frozen=True)
class Seeded(Plain):
    seed: int = 0


@dataclasses.dataclass(frozen=True)
class Doubled(Soft):
    temperature: float = 1.0


instance = ppo.PPOBuilder(ppo.PPOConfig(discount=0.5), encoder=abs)
wrapped = wrappers.NormalizeObservations(Soft())
number = 3


def make():
    return ppo.PPOBuilder(ppo.PPOConfig(discount=0.25))


def annotated() -> Builder:
    return instance


def opaque():
    os.mkdir("called")
    return instance


def broken():
    return 1 / 0
'''


def project(folder, monkeypatch):
    """For a fixture. What the test imports from the folder is forgotten afterwards."""
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(MINE)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield folder
    forget(folder)


def forget(folder):
    """As in a new process, nothing has been imported from the folder."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(str(folder)):
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if not Path(entry).is_relative_to(folder)]
