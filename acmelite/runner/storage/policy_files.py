"""Policy snapshots on disk: one small file each, with no replay and no optimiser.

A file holds the tensors of a `PolicySnapshot`, and two more: `format_version`, and `sha256` of all
the others. It appears by one rename, so a reader of a live run sees a whole one.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from acmelite.errors import ConfigError
from acmelite.runner.storage import atomic, tensors, versions
from acmelite.runner.storage.formats import RunConfig
from acmelite.trees import Tree

FOLDER = "snapshots"

_SUFFIX = ".safetensors"


class DamagedError(ConfigError):
    """A snapshot's file is not as it was written."""


class PolicySnapshot(NamedTuple):
    """A policy at one point of its run. The names of the fields are part of the stored format."""

    actor_steps: int
    unroll_start: int  # The run's actor steps before the unroll that brought it to `actor_steps`.
    config: RunConfig
    policy: dict[str, Tree]  # As a checkpoint's policy part: `params`, `spec` and `statistics`.
    other_networks: dict[str, np.ndarray]  # Such as critics, for a warm start.
    mean_return: float | None  # Of its evaluation. Only the best one records it.


def best_path(run_dir: Path) -> Path:
    return run_dir / FOLDER / f"best{_SUFFIX}"


def path_at(run_dir: Path, actor_steps: int) -> Path:
    return run_dir / FOLDER / f"{actor_steps:012}{_SUFFIX}"


def by_steps(run_dir: Path) -> dict[int, Path]:
    """The files of the snapshots along the run, earliest first. The best one is not among them."""
    paths = (run_dir / FOLDER).glob(f"*{_SUFFIX}")
    return dict(sorted((int(path.stem), path) for path in paths if path.stem.isdecimal()))


def stored(run_dir: Path) -> list[Path]:
    """Every snapshot's file."""
    paths = [*by_steps(run_dir).values(), best_path(run_dir)]
    return [path for path in paths if path.exists()]


def _checksum(arrays: Mapping[str, np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name}{list(array.shape)}".encode())
        digest.update(array.tobytes())
    return digest.digest()


def write(path: Path, snapshot: PolicySnapshot) -> None:
    arrays = tensors.from_tree(snapshot._asdict())
    arrays["format_version"] = np.array(versions.SNAPSHOT_FORMAT, np.int64)
    arrays["sha256"] = np.frombuffer(_checksum(arrays), np.uint8)
    with atomic.writing(path):
        path.parent.mkdir(exist_ok=True)
        atomic.replace(path, safetensors.numpy.save(arrays))
        atomic.sync_directory(path.parent)


def _damaged(path: Path, cause: str) -> DamagedError:
    return DamagedError(f"The snapshot {path} is damaged: {cause}.")


def read(path: Path) -> PolicySnapshot:
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        version = arrays["format_version"].item()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Make it readable.") from error
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise _damaged(path, "it is cut short, or no file of acmelite's") from error
    versions.refuse_newer(path, version, versions.SNAPSHOT_FORMAT)
    checksum = arrays.pop("sha256", None)
    if checksum is None or checksum.tobytes() != _checksum(arrays):
        raise _damaged(path, "it fails its checksum")
    del arrays["format_version"]
    snapshot = PolicySnapshot(**tensors.to_tree(arrays))
    versions.refuse_newer(path, snapshot.config["format_version"], versions.RUN_FORMAT)
    return snapshot._replace(config=versions.upgraded_config(snapshot.config))
