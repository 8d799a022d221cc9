"""Optional packages, and the command that installs each."""

import importlib
from types import ModuleType

from acmelite.errors import ConfigError


def missing(user: str, extra: str) -> ConfigError:
    return ConfigError(
        f"{user} needs the {extra} extra. Install it with `pip install 'acmelite[{extra}]'`, or in "
        f"a checkout add `--extra {extra}` to `uv run`."
    )


def load(module: str, user: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise missing(user, extra) from None
