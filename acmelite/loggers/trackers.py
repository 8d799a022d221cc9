"""What experiment trackers share: a run's name, its settings, and its identity over a resume."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from acmelite.errors import ConfigError
from acmelite.runner.storage import atomic, formats

DEFAULT_PROJECT = "acmelite"
_FORMAT = 1


class TrackerRun(NamedTuple):
    """The tracker's run that a run directory logs to."""

    id: str
    project: str
    owner: str  # W&B's entity, or MLflow's tracking URI without its credentials.


def remembered(path: Path) -> TrackerRun | None:
    record = formats.read_json(path)
    if not record:
        return None
    if record.get("format_version") != _FORMAT or not record.keys() >= set(TrackerRun._fields):
        raise ConfigError(
            f"{path} is not a file that this version of acmelite wrote. Delete it to start a new "
            "run in the tracker."
        )
    return TrackerRun(*(record[name] for name in TrackerRun._fields))


def remember(path: Path, run: TrackerRun) -> None:
    atomic.replace_json(path, {"format_version": _FORMAT, **run._asdict()})


def run_name(run_dir: Path) -> str:
    """Its path from the working folder. The last part alone would be `seed0` throughout a sweep."""
    folder = run_dir.absolute()
    if folder.parent.is_relative_to(Path.cwd()):
        return str(folder.relative_to(Path.cwd()))
    return str(folder)


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """config.json without the records of the user's own code, which stay on this machine."""
    return {name: value for name, value in config.items() if name not in ("code", "builder")}


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Texts by names like `hyperparameters.batch_size`."""
    texts: dict[str, str] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            texts |= flattened(value, f"{prefix}{name}.")
        else:
            texts[f"{prefix}{name}"] = value if isinstance(value, str) else json.dumps(value)
    return texts
