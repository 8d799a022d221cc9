"""Reads a log's columns, also as a spreadsheet saves it, and writes CSV that is safe in one."""

import contextlib
import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acmelite.errors import ConfigError
from acmelite.runner.monitoring import csv_logs

Columns = dict[str, np.ndarray]
Cell = str | float | None

_CURE = "Put the original back, or save it as plain CSV with unformatted numbers."
_LINES_ABOVE_HEADER = 20
# With separators of thousands, and another mark before the decimals: 1,234.5 or 1.234,5.
_GROUPED_REAL = re.compile(
    r"(?P<whole>-?\d{1,3}(?P<separator>[,. '\u00a0\u202f])\d{3}(?:(?P=separator)\d{3})*)"
    r"(?!(?P=separator))[.,](?P<decimals>\d+)"
)
_COUNTS = ("actor_steps",)  # Whole numbers, in which a separator can only be one of thousands.


class _Header(NamedTuple):
    path: Path
    line_index: int
    delimiter: str
    titles: list[str]  # As they are written.

    def place(self, name: str) -> int | None:
        """Of a column that a run writes. Where a key of `info` resembles it, the exact one."""
        if name in self.titles:
            return self.titles.index(name)
        names = [csv_logs.column_name(title) for title in self.titles]
        return names.index(name) if names.count(name) == 1 else None

    def places(self, names: Iterable[str]) -> dict[str, int]:
        """Of those of the columns that are there."""
        return {name: place for name in names if (place := self.place(name)) is not None}

    def numbered_rows(self, lines: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
        """The rows below the header that are not blank, each with its line's number in the file."""
        reader = csv.reader(lines, delimiter=self.delimiter)
        try:
            for row in reader:
                if "".join(row).strip():
                    yield self.line_index + 1 + reader.line_num, row
        except csv.Error as error:
            number = self.line_index + 1 + reader.line_num
            raise ConfigError(
                f"Cannot read line {number} of {self.path}: {error}. {_CURE}"
            ) from None


def _text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise ConfigError(
            f"{path} is not UTF-8 text. Put the original back, or save it as CSV UTF-8."
        ) from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Make it readable.") from error
    return text.rstrip("\0")  # After a power cut, a file can end in zeros.


def _find_header(path: Path, lines: Sequence[str], names: Sequence[str]) -> _Header:
    lacking = list(names)
    for index, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter), [])
            header = _Header(path, index, delimiter, cells)
            absent = [name for name in names if header.place(name) is None]
            if not absent:
                return header
            lacking = min(lacking, absent, key=len)
    raise ConfigError(f"{path} has no header with one column named {lacking[0]}. {_CURE}")


def _real(cell: str, decimal_comma: bool) -> float:
    cell = cell.strip().replace("\u2212", "-")
    if grouped := _GROUPED_REAL.fullmatch(cell):
        whole = grouped["whole"].replace(grouped["separator"], "")
        return float(f"{whole}.{grouped['decimals']}")
    if decimal_comma and "." in cell:
        raise ValueError
    return float(cell.replace(",", ".") if decimal_comma else cell)


def _number(cell: str, name: str, decimal_comma: bool) -> float:
    if name not in _COUNTS:
        return _real(cell, decimal_comma)
    count = csv_logs.read_count(cell)
    if count is None:
        raise ValueError
    return count


def _has_decimal_commas(cells: Sequence[str], delimiter: str) -> bool:
    # A comma before other than three digits is a decimal one. 1,234 alone could be either.
    if any(re.search(r",(?!\d{3}(\D|$))|^-?(0|\d{4,}),", cell) for cell in cells):
        return True
    return delimiter == ";" and not any("." in cell for cell in cells)


def _by_cell(header: _Header, lines: Sequence[str], names: Sequence[str], gaps: bool) -> np.ndarray:
    """The slow way, which reads what a spreadsheet wrote, and says where it cannot."""
    rows = list(header.numbered_rows(lines))
    places = header.places(names)
    reals = [place for name, place in places.items() if name not in _COUNTS]
    cells = [row[place] for _, row in rows for place in reals if place < len(row)]
    decimal_comma = _has_decimal_commas(cells, header.delimiter)
    table = np.full((len(rows), len(places)), np.nan)
    for index, (number, row) in enumerate(rows):
        for column, (name, place) in enumerate(places.items()):
            cell = row[place] if place < len(row) else ""
            if gaps and name not in _COUNTS and not cell.strip():
                continue
            with contextlib.suppress(ValueError):
                table[index, column] = _number(cell, name, decimal_comma)
            if not np.isfinite(table[index, column]):
                raise ConfigError(
                    f"Line {number} of {header.path} has {cell[:40]!r} as its {name}, which is "
                    f"not a plain number. {_CURE}"
                )
    return table


def _at_once(
    header: _Header, lines: Sequence[str], names: Sequence[str], text: str
) -> np.ndarray | None:
    """The fast way, for a file as a run wrote it. None if it is not."""
    # A spreadsheet writes rounded counts like 1.28E+06, which NumPy would accept.
    if header.delimiter != "," or '"' in text or "E+" in text or not any(map(str.strip, lines)):
        return None
    places = list(header.places(names).values())
    try:
        table = np.loadtxt(lines, delimiter=",", usecols=places, comments=None, ndmin=2)
    except ValueError:
        return None
    return table if np.isfinite(table).all() else None


def _check_widths(header: _Header, lines: Sequence[str], text: str) -> None:
    """A separator within a number would move the cells after it into other columns."""
    width = len(header.titles)
    if text.count(header.delimiter) == (len(lines) + 1) * (width - 1):
        return
    for number, row in header.numbered_rows(lines):
        if "".join(row[width:]).strip():
            raise ConfigError(
                f"Line {number} of {header.path} has more cells than its header. {_CURE}"
            )


def _whole_lines(header: _Header, lines: Sequence[str]) -> list[str]:
    """Those below the header."""
    below = list(lines[header.line_index + 1 :])
    if below and not below[-1].endswith("\n"):
        last_row = next(csv.reader(below[-1:], delimiter=header.delimiter))
        if len(last_row) < len(header.titles):
            below.pop()
    return below


class Table:
    """A log. A file that is missing or empty has no rows, and a torn last line is left out.

    `numbers` has the columns of `names`. The last column of a log must not be among them: a tear
    within it does not show. With `gaps`, an empty cell is NaN.
    """

    def __init__(self, path: Path, names: Sequence[str], gaps: bool = False) -> None:
        text = _text(path)
        # A line ends only at a line break: `splitlines` would also cut the text of an `info`.
        lines = list(io.StringIO(text))
        self._header = _Header(path, 0, ",", list(names))
        self._lines: list[str] = []
        numbers = np.empty((0, len(names)))
        if "\n" in text:
            self._header = _find_header(path, lines, names)
            self._lines = _whole_lines(self._header, lines)
            if (plain := _at_once(self._header, self._lines, names, text)) is not None:
                numbers = plain
            else:
                numbers = _by_cell(self._header, self._lines, names, gaps)
            _check_widths(self._header, self._lines, text)
        self.numbers: Columns = dict(zip(names, numbers.T, strict=True))
        if (np.diff(self.numbers["actor_steps"]) < 0).any():
            raise ConfigError(
                f"The rows of {path} are not in the order of actor_steps. Were they sorted? Put "
                "the original back."
            )

    @functools.cached_property
    def _rows(self) -> list[list[str]]:
        return [row for _, row in self._header.numbered_rows(self._lines)]

    def _cells(self, place: int) -> list[str]:
        return [row[place] if place < len(row) else "" for row in self._rows]

    def texts(self, name: str) -> list[str]:
        """The cells of a column, or none if the log lacks it."""
        place = self._header.place(name)
        return [] if place is None else self._cells(place)

    def further_columns(self, usual: Sequence[str]) -> dict[str, list[str]]:
        """The cells of the other columns, by their titles."""
        taken = self._header.places(usual).values()
        return {
            title: self._cells(place)
            for place, title in enumerate(self._header.titles)
            if title.strip() and place not in taken
        }

    @functools.cached_property
    def _decimal_comma(self) -> bool:
        return _has_decimal_commas(self.texts("seconds"), self._header.delimiter)

    def as_numbers(self, cells: Sequence[str]) -> np.ndarray | None:
        """An empty cell is NaN. None if any is text."""
        try:
            by_text = {cell: _real(cell, self._decimal_comma) for cell in set(cells) if cell}
        except ValueError:
            return None
        return np.array([by_text.get(cell, np.nan) for cell in cells])


def _safe(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, str):
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    if isinstance(cell, float):
        return f"{cell:.10g}" if np.isfinite(cell) else ""
    return cell


def to_csv(rows: Iterable[Sequence[Cell]]) -> bytes:
    """With a byte-order mark, without which Excel misreads names that are not ASCII."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_safe(cell) for cell in row] for row in rows)
    return buffer.getvalue().encode("utf-8-sig", "replace")
