"""The versions of the stored formats, and an older config as the current version has it."""

from pathlib import Path
from typing import Any

from acmelite.errors import ConfigError

RUN_FORMAT = 2  # Of checkpoints and run directories.
SWEEP_FORMAT = 1


def refuse_newer(path: Path, version: Any, newest: int) -> None:
    if isinstance(version, int) and version > newest:
        raise ConfigError(
            f"{path} has format version {version}, and this acmelite reads up to {newest}. "
            "Upgrade acmelite to open it. Nothing was changed."
        )


def _hyperparameters_from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    upgraded = dict(stored)
    if isinstance(stored.get("inner"), dict):  # A wrapper's.
        upgraded["inner"] = _hyperparameters_from_format_1(stored["inner"])
    if "priority_exponent" in stored:
        upgraded.setdefault("priority_period", 1)
    return upgraded


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    """With the settings that its format did not record, at the values that its runs had."""
    if config.get("format_version") != 1:
        return config
    return config | {"hyperparameters": _hyperparameters_from_format_1(config["hyperparameters"])}
