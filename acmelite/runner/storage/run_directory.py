"""Claims a run directory, and decides whether what it holds may be resumed."""

import contextlib
import errno
import fcntl
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from acmelite.errors import ConfigError
from acmelite.runner.monitoring import csv_logs
from acmelite.runner.storage import checkpoints, identity, versions
from acmelite.system import interrupts

CONFIG, SUMMARY, NODES = "config.json", "summary.json", "nodes.json"
LOCK = ".lock"

_LOCK_PATIENCE_SECONDS = 1.0  # A run that was just killed may not have let go yet.


def new_path(agent: str, environment: str, seed: int) -> Path:
    name = re.sub(r"[^\w.-]+", "_", f"{agent}-{environment}-seed{seed}")
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for count in itertools.count():
        path = Path("runs", f"{stem}-{count}" if count else stem)
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            if path.exists():
                continue
        except OSError:
            pass  # `claimed` reports it.
        break
    return path


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Holds the directory for one run. The kernel lets go of it however this process ends."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise ConfigError(
            f"Cannot use {path} as the run directory: {error.strerror}. Give --run_dir a folder "
            "that you can write to."
        ) from error
    try:
        deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
        while not _lock(descriptor):
            if time.monotonic() > deadline:
                raise ConfigError(
                    f"Another run is using {path}; {NODES} there lists its processes. Stop it, or "
                    "give this run another --run_dir."
                )
            interrupts.check()
            time.sleep(interrupts.POLL_SECONDS)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                (path / NODES).unlink()
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Some cluster file systems have no locks at all.
        return error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
    return True


def _check_own(path: Path, has_checkpoint: bool) -> None:
    try:
        version = json.loads((path / CONFIG).read_bytes())["format_version"]
    except FileNotFoundError:
        version = versions.RUN_FORMAT
    except (OSError, ValueError, TypeError, KeyError):
        version = None
    versions.refuse_newer(path / CONFIG, version, versions.RUN_FORMAT)
    if has_checkpoint:
        return  # Each checkpoint has a copy of the config.
    taken = [
        name for name in (SUMMARY, csv_logs.EPISODES, csv_logs.PROGRESS) if (path / name).exists()
    ]
    taken += [CONFIG] * (version is None)
    if taken:
        raise ConfigError(
            f"{path} holds {', '.join(taken)} but no checkpoint to go on from. Use a new "
            "--run_dir, so that nothing is overwritten."
        )


def resumable(
    path: Path, config: dict[str, Any], allow_changes: bool, notify: Callable[[str], None]
) -> tuple[checkpoints.Checkpoint | None, list[str]]:
    """The checkpoint to go on from, if any, and how this run differs from it. Writes nothing."""
    checkpoint = checkpoints.latest(path, notify)
    _check_own(path, checkpoint is not None)
    if checkpoint is None:
        return None, []
    return checkpoint, identity.changes(path, checkpoint, config, allow_changes)
