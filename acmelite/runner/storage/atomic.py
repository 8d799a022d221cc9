"""Writes that a crash cannot tear, and that fail with a message when the disk is full."""

import contextlib
import errno
import json
import os
from collections.abc import Iterator
from pathlib import Path

from acmelite.errors import RunError


class WriteError(RunError):
    """A file of the run directory could not be written."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "Free some space" if full else "Make it writable"
        raise WriteError(
            f"Cannot write {path}: {error.strerror or error}. {cure} and run the same command "
            "again. Every earlier checkpoint is intact."
        ) from error


def write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems cannot.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace(path: Path, data: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    temporary = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            write_durably(temporary, data)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def replace_json(path: Path, content: object) -> None:
    replace(path, json.dumps(content, indent=2).encode() + b"\n")
