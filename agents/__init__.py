"""The agents, one module each. A module names its `CONFIG`, its `BUILDER` and its `PRESETS`."""

import difflib
import importlib
from types import ModuleType

from acmelite.errors import ConfigError

NAMES = ("impala",)


def named(name: str) -> ModuleType:
    if name.lower() not in NAMES:
        nearest = difflib.get_close_matches(name.lower(), NAMES, n=1)
        hint = f"Did you mean {nearest[0]}? " if nearest else ""
        raise ConfigError(f"There is no agent {name!r}. {hint}The agents are: {', '.join(NAMES)}.")
    return importlib.import_module(f"acmelite.agents.{name.lower()}")
