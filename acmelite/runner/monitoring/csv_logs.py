"""The CSV logs of a run. A resumed run cuts them back to its checkpoint, so no row repeats."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from acmelite.errors import ConfigError
from acmelite.runner.storage import atomic

EPISODES = "episodes.csv"
PROGRESS = "progress.csv"
EPISODE_COLUMNS = ("actor_steps", "seconds", "return", "length")
EVALUATIONS = "evaluations.csv"
EVALUATION_COLUMNS = ("actor_steps", "learner_steps", "seconds", "return", "length")
SHARES = ("environment", "policy", "learner", "replay", "checkpoints", "waiting")

_LAST_OF_FIRST_RELEASE = "metrics"  # Of the columns of progress.csv.


def _cell(value: Any) -> str:
    return "" if value is None else repr(value) if isinstance(value, float) else str(value)


def rows_up_to(path: Path, actor_steps: int) -> int:
    """How many rows come before the first that is torn, or later than `actor_steps`."""
    lines = path.read_bytes().splitlines(keepends=True)[1:] if path.exists() else []
    for count, line in enumerate(lines):
        first, *others = line.replace(b'"', b"").split(b",")
        if len(others) < len(EVALUATION_COLUMNS) - 1 and not line.endswith(b"\n"):
            return count
        if first.isdigit() and int(first) > actor_steps:
            return count
    return len(lines)


class Log:
    """Opens `path` after its first `rows` rows. Fewer are there if somebody removed some.

    New columns go last. A log that was begun without them goes on without them.
    """

    def __init__(self, path: Path, columns: Sequence[str], rows: int) -> None:
        self.path, self.rows = path, 0
        with atomic.writing(path):
            path.touch()
            self._file = path.open("r+b")
            if not rows:
                self._file.truncate()
            header = self._file.readline()
            titles = header.decode("utf-8-sig", "replace").strip().replace('"', "").split(",")
            self._width = len(titles) if titles[-1] == _LAST_OF_FIRST_RELEASE else len(columns)
            if not header:
                self._file.write(",".join(columns).encode() + b"\n")
            elif titles != list(columns[: self._width]):
                self._file.close()
                raise ConfigError(
                    f"{path} does not start with {','.join(columns)}. Was it saved by another "
                    "program? Put the original back, or move it away to start a new log."
                )
            line = b"\n"
            while self.rows < rows and (following := self._file.readline()):
                line, self.rows = following, self.rows + 1
            self._file.truncate(self._file.tell())
            if not line.endswith(b"\n"):
                self._file.write(b"\n")
            self._file.flush()

    def append(self, rows: Iterable[Sequence[Any]]) -> None:
        lines = [",".join(map(_cell, row[: self._width])) + "\n" for row in rows]
        if lines:
            with atomic.writing(self.path):
                self._file.write("".join(lines).encode())
                self._file.flush()
            self.rows += len(lines)

    def sync(self) -> None:
        with atomic.writing(self.path):
            self._file.flush()
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with contextlib.suppress(OSError):  # A failed write has been reported.
            self._file.close()
