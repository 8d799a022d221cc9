"""The CSV logs of a run. A resumed run cuts them back to its checkpoint, so no row repeats.

A user may have saved a log again in between. Only rows whose step is later than the checkpoint's
are cut. A log in which that cannot be told is refused, and left as it is.
"""

import contextlib
import csv
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from acmelite.environments.infos import Info
from acmelite.errors import ConfigError
from acmelite.runner.monitoring import events, info_columns
from acmelite.runner.storage import atomic

EPISODES = "episodes.csv"
PROGRESS = "progress.csv"
EVALUATIONS = "evaluations.csv"
NAMES = (EPISODES, PROGRESS, EVALUATIONS)

SHARES = ("environment", "policy", "learner", "replay", "checkpoints", "waiting")  # Of the time.
EPISODE_COLUMNS = ("actor_steps", "seconds", "return", "length")
EVALUATION_COLUMNS = ("actor_steps", "learner_steps", "seconds", "return", "length")
PROGRESS_COLUMNS = (
    "actor_steps",
    "seconds",
    "learner_steps",
    "inserts",
    "samples",
    "steps_per_second",
    "mean_return",
    "samples_per_insert",
    "policy_lag",
    *(f"{part}_share" for part in SHARES),
    "metrics",
    "episodes_per_second",
    "learner_steps_per_second",
)

Cell = int | float | str | None

_LAST_REQUIRED_COLUMN = "metrics"  # A progress.csv may end with it.
_CURE = "Put the original back, or move it away to start a new log."
_OTHER_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars"}
_GROUPED = re.compile(r"\d{1,3}([,. '\u00a0\u202f])\d{3}(\1\d{3})*")
_WHOLE = re.compile(r"\+?(\d+)([.,]0*)?")
_BLANK = ' \t\r\n,"\0\ufeff\x1a'  # What a line may consist of and still say nothing.


class _Line(NamedTuple):
    number: int
    text: str
    end: int  # The offset in the file, in bytes.

    def cells(self) -> list[str]:
        text = self.text.replace("\0", "").removeprefix("\ufeff")
        return next(csv.reader([text], skipinitialspace=True))

    def is_closed(self) -> bool:
        return self.text.endswith(("\n", "\r"))


def metric_name(name: str) -> str:
    """Without the spaces and commas that would break a row of progress.csv."""
    return "_".join(name.replace(",", " ").split())


def progress_row(status: events.Status) -> list[Cell]:
    cells = status._asdict()
    for part, share in status.time_shares.items():
        cells[f"{part}_share"] = share
    metrics = [f"{metric_name(name)}={x:.6g}" for name, x in status.learner_metrics.items()]
    cells["metrics"] = " ".join(metrics)
    return [cells[column] for column in PROGRESS_COLUMNS]


def column_name(title: str) -> str:
    """`Actor Steps` is `actor_steps`."""
    return "_".join(title.lower().split())


def read_count(cell: str) -> int | None:
    """A whole number, also with separators of thousands. None for anything else.

    That includes 1.28E+06, which is what a spreadsheet saves after it has dropped digits.
    """
    cell = cell.strip()
    if _GROUPED.fullmatch(cell):
        return int(re.sub(r"\D", "", cell))
    whole = _WHOLE.fullmatch(cell)
    return int(whole[1]) if whole else None


def _lines(path: Path) -> Iterator[_Line]:
    """The lines that are not blank."""
    end = 0
    try:
        with path.open(encoding="utf-8", newline="") as file:
            for number, text in enumerate(file, 1):
                end += len(text.encode())
                if text.strip(_BLANK):
                    yield _Line(number, text, end)
    except FileNotFoundError:
        return
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as CSV UTF-8. {_CURE}") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Make it readable.") from error


def _titles(path: Path, header: _Line) -> list[str]:
    titles = [column_name(cell) for cell in header.cells()]
    if titles[0] == "actor_steps":
        return titles
    for separator, name in _OTHER_SEPARATORS.items():
        if column_name(header.text.partition(separator)[0].strip(_BLANK)) == "actor_steps":
            raise ConfigError(
                f"{path} has {name} between its cells, and a run adds rows with commas. {_CURE}"
            )
    if "actor_steps" in titles:
        raise ConfigError(f"The columns of {path} were moved: actor_steps is not first. {_CURE}")
    raise ConfigError(
        f"{path} starts with {header.text.strip(_BLANK)[:40]!r}, not with the header that the run "
        f"wrote. {_CURE}"
    )


def check_header(path: Path) -> None:
    """Refuses, without reading it all, a log to which no run could add rows."""
    header = next(_lines(path), None)
    if header and header.is_closed():
        _titles(path, header)


def _step_of(path: Path, line: _Line) -> int:
    first = line.text.partition(",")[0]
    if first.isdecimal():
        return int(first)
    cell = line.cells()[0]
    step = read_count(cell)
    if step is None:
        raise ConfigError(
            f"Line {line.number} of {path} has {cell[:40]!r} as its actor_steps, which is not a "
            f"plain whole number. {_CURE}"
        )
    return step


def rows_up_to(path: Path, actor_steps: int) -> int:
    """How many whole rows are no later than `actor_steps`. Blank lines are not rows."""
    lines = _lines(path)
    previous = next(lines, None)
    if previous is None or not previous.is_closed():
        return 0
    _titles(path, previous)
    count = 0
    previous_step = 0
    for line in lines:
        is_torn = not line.is_closed() and len(line.cells()) < len(previous.cells())
        if is_torn or "\0" in line.text:
            # A crash tears the last line, and a power cut leaves zeros for what was not synced.
            following = next(lines, None)
            if following is None or _step_of(path, following) > actor_steps:
                break
            raise ConfigError(f"Line {line.number} of {path} is damaged. {_CURE}")
        step = _step_of(path, line)
        if step < previous_step:
            raise ConfigError(
                f"Line {line.number} of {path} is not in the order of actor_steps. Were the rows "
                f"sorted? {_CURE}"
            )
        previous = line
        previous_step = step
        if step <= actor_steps:
            count += 1
    return count


def _width(path: Path, header: _Line, columns: Sequence[str]) -> int:
    """How many of `columns` the log has. A user's own columns may follow them."""
    titles = _titles(path, header)
    for width, column in enumerate(columns):
        if titles[width : width + 1] == [column]:
            continue
        if columns[width - 1] == _LAST_REQUIRED_COLUMN:
            return width
        raise ConfigError(f"Column {width + 1} of {path} is not {column}. {_CURE}")
    return len(columns)


def _cell(value: Cell) -> str:
    if value is None:
        return ""
    return repr(value) if isinstance(value, float) else str(value)


def _with_columns_for(path: Path, width: int, info_keys: Sequence[str]) -> list[str | None]:
    """Adds the titles that the header lacks. Returns the key of each column from `width` on.

    A column has None if it is the user's own, or if its key is no longer logged.
    """
    header = next(_lines(path))
    titles = [title.strip() for title in header.cells()[width:]]
    keys_by_title = {info_columns.title(key): key for key in info_keys}
    new_titles = [title for title in keys_by_title if title not in titles]
    if new_titles:
        addition = "".join(f",{info_columns.quoted(title)}" for title in new_titles)
        line_break = header.text[len(header.text.rstrip("\r\n")) :]
        end = header.end - len(line_break)
        with atomic.writing(path):
            content = path.read_bytes()
        atomic.replace(path, content[:end] + addition.encode() + content[end:])
    return [keys_by_title.get(title) for title in titles + new_titles]


class Log:
    """Opens `path` after its first `rows` rows, as `rows_up_to` counts them.

    New columns go last. A log that was begun without them goes on without them. Each of
    `info_keys` gets a column after all others, which earlier rows lack.
    """

    def __init__(
        self, path: Path, columns: Sequence[str], rows: int, info_keys: Sequence[str] = ()
    ) -> None:
        self.path = path
        self.rows = 0
        lines = _lines(path)
        header = ",".join(columns)
        last = next(lines, None)  # The last line that is kept.
        if last and header.startswith(last.text):  # A full disk tore it.
            last = None
        self._width = _width(path, last, columns) if last else len(columns)
        while self.rows < rows and (line := next(lines, None)):
            last = line
            self.rows += 1
        with atomic.writing(path), path.open("ab") as file:
            file.truncate(last.end if last else 0)
            if last is None:
                file.write(header.encode() + b"\n")
            elif not last.is_closed():
                file.write(b"\n")
        self._info_keys = _with_columns_for(path, self._width, info_keys) if info_keys else []
        with atomic.writing(path):
            self._file = path.open("ab")

    def _line(self, row: Sequence[Cell], info: Info | None) -> str:
        cells = [_cell(value) for value in row[: self._width]]
        for key in self._info_keys:
            cells.append(info_columns.cell(info.get(key) if info and key else None))
        return ",".join(cells) + "\n"

    def append(self, rows: Iterable[Sequence[Cell]], infos: Iterable[Info] = ()) -> None:
        """`infos` has an entry for each row, or none at all."""
        self._write([self._line(row, info) for row, info in itertools.zip_longest(rows, infos)])

    def append_pairs(
        self, shared: Sequence[Cell], pairs: Sequence[tuple[float, int]], infos: Iterable[Info] = ()
    ) -> None:
        """Rows of the `shared` cells and a pair. It is faster than `append`."""
        if self._info_keys:
            self.append([(*shared, *pair) for pair in pairs], infos)
        else:
            start = ",".join(map(_cell, shared))
            self._write([f"{start},{first},{second}\n" for first, second in pairs])

    def _write(self, lines: Sequence[str]) -> None:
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
