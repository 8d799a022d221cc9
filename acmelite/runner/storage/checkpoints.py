"""Checkpoints on disk: numbered folders of safetensors parts, under a checksummed manifest."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from acmelite.errors import ConfigError
from acmelite.runner.storage import atomic, tensors, versions
from acmelite.runner.storage.formats import Manifest, PartRecord
from acmelite.system import activity, interrupts
from acmelite.trees import Tree

FOLDER = "checkpoints"

MANIFEST = "manifest.json"
_PARTIAL = ".partial"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _checksum(manifest: Mapping[str, object]) -> str:
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    return _digest(json.dumps(content, sort_keys=True).encode())


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: Path
    manifest: Manifest

    def read(self, part: str) -> Tree:
        data = (self.path / f"{part}.safetensors").read_bytes()
        return tensors.to_tree(safetensors.numpy.load(data))

    def pieces(self, prefix: str) -> Iterator[Tree]:
        for part in sorted(self.manifest["parts"]):
            if part.startswith(f"{prefix}-"):
                interrupts.check()
                yield self.read(part)


class _DamagedError(Exception):
    pass


def _open(path: Path, only: str | None) -> Checkpoint:
    try:
        manifest: Manifest = json.loads((path / MANIFEST).read_bytes())
        versions.refuse_newer(path, manifest["format_version"], versions.RUN_FORMAT)
    except ConfigError:
        raise
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise _DamagedError(f"{MANIFEST} cannot be read") from error
    if manifest.get("sha256") != _checksum(manifest):
        raise _DamagedError(f"{MANIFEST} fails its checksum")
    for part, facts in manifest["parts"].items():
        if only not in (None, part):
            continue
        interrupts.check()
        name = f"{part}.safetensors"
        try:
            with activity.doing(f"checking {path / name}"):
                data = (path / name).read_bytes()
        except OSError as error:
            raise _DamagedError(f"{name} cannot be read: {error.strerror}") from error
        if len(data) != facts["bytes"]:
            raise _DamagedError(
                f"{name} has {len(data):,} bytes and should have {facts['bytes']:,}"
            )
        if _digest(data) != facts["sha256"]:
            raise _DamagedError(f"{name} fails its checksum")
    manifest["config"] = versions.upgraded_config(manifest["config"])
    return Checkpoint(path, manifest)


def stored(run_dir: Path) -> list[Path]:
    """Oldest first."""
    paths = (path for path in (run_dir / FOLDER).glob("*") if path.name.isdecimal())
    return sorted(paths, key=lambda path: int(path.name))


def check_part(checkpoint: Checkpoint, part: str) -> None:
    """For a checkpoint that was opened for another of its parts."""
    try:
        _open(checkpoint.path, part)
    except _DamagedError as error:
        raise ConfigError(f"Checkpoint {checkpoint.path} is damaged: {error}.") from None


def whole(run_dir: Path, only: str) -> Iterator[Checkpoint]:
    """The checkpoints in which that part is whole, newest first."""
    for path in reversed(stored(run_dir)):
        with contextlib.suppress(_DamagedError):
            yield _open(path, only)


def latest(
    run_dir: Path, notify: Callable[[str], None], only: str | None = None
) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if the run has none at all.

    With `only`, it is enough that that part is whole, and no other is read.
    """
    damage = []
    for path in reversed(stored(run_dir)):
        try:
            checkpoint = _open(path, only)
        except _DamagedError as error:
            damage.append(f"Checkpoint {path} is damaged: {error}.")
            continue
        if damage:
            notify(f"{' '.join(damage)} It stays as it is, and {path} is used.")
        return checkpoint
    if damage:
        raise ConfigError(
            f"{' '.join(damage)} No whole checkpoint is left. Restore one from a copy, or use a "
            "new --run_dir. Nothing was changed."
        )
    return None


def _write_part(folder: Path, name: str, tree: Tree) -> PartRecord:
    activity.switch("saving a checkpoint")  # Each part starts the timeout anew.
    data = bytes(safetensors.numpy.save(tensors.from_tree(tree)))
    atomic.write_durably(folder / f"{name}.safetensors", data)
    return PartRecord(bytes=len(data), sha256=_digest(data))


class Writer:
    """Deletes only its own checkpoints and their ancestors, so never one that was found damaged."""

    def __init__(self, run_dir: Path, keep: int, resumed: Checkpoint | None) -> None:
        self._run_dir = run_dir
        self._folder = run_dir / FOLDER
        self._keep = keep
        self._lineage = [*resumed.manifest["ancestors"], resumed.path.name] if resumed else []

    def write(self, facts: Mapping[str, Any], parts: Iterable[tuple[str, Tree]]) -> Path:
        """The checkpoint appears whole, by one rename, or not at all.

        `facts` are the manifest's `actor_steps` and `config`.
        """
        number = max((int(path.name) + 1 for path in stored(self._run_dir)), default=0)
        path = self._folder / f"{number:06}"
        partial = self._folder / _PARTIAL
        with atomic.writing(path):
            shutil.rmtree(partial, ignore_errors=True)
            try:
                partial.mkdir(parents=True)
                records = {name: _write_part(partial, name, tree) for name, tree in parts}
                manifest = {
                    "format_version": versions.RUN_FORMAT,
                    **facts,
                    "ancestors": self._lineage,
                    "parts": records,
                }
                manifest["sha256"] = _checksum(manifest)
                atomic.write_durably(partial / MANIFEST, json.dumps(manifest, indent=2).encode())
                atomic.sync_directory(partial)
                partial.rename(path)
                atomic.sync_directory(self._folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            self._lineage = [*self._lineage, path.name]
            self._prune()
        return path

    def _prune(self) -> None:
        while len(self._lineage) > self._keep:
            old = self._folder / Path(self._lineage.pop(0)).name
            if old.is_dir():
                # Renamed first, so that a kill cannot leave half a checkpoint under a number.
                shutil.rmtree(old.rename(self._folder / _PARTIAL), ignore_errors=True)
