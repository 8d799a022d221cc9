"""Reads a log's columns, also as a spreadsheet saves it, and writes CSV that is safe in one."""

import contextlib
import csv
import io
import re
from collections.abc import Iterable, Sequence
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
    line_index: int
    delimiter: str
    titles: list[str]

    def numbered_rows(self, lines: Sequence[str]) -> Iterable[tuple[int, list[str]]]:
        """The cells of the lines below the header, each with its line's number in the file."""
        return enumerate(csv.reader(lines, delimiter=self.delimiter), self.line_index + 2)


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
            titles = [csv_logs.column_name(cell) for cell in cells]
            absent = [name for name in names if titles.count(name) != 1]
            if not absent:
                return _Header(index, delimiter, titles)
            lacking = min(lacking, absent, key=len)
    raise ConfigError(f"{path} has no header with one column named {lacking[0]}. {_CURE}")


def _number(cell: str, name: str, decimal_comma: bool) -> float:
    cell = cell.strip().replace("\u2212", "-")
    if name in _COUNTS:
        count = csv_logs.read_count(cell)
        if count is None:
            raise ValueError
        return count
    if grouped := _GROUPED_REAL.fullmatch(cell):
        whole = grouped["whole"].replace(grouped["separator"], "")
        return float(f"{whole}.{grouped['decimals']}")
    if decimal_comma and "." in cell:
        raise ValueError
    return float(cell.replace(",", ".") if decimal_comma else cell)


def _has_decimal_commas(cells: Sequence[str], delimiter: str) -> bool:
    # A comma before other than three digits is a decimal one. 1,234 alone could be either.
    if any(re.search(r",(?!\d{3}(\D|$))|^-?(0|\d{4,}),", cell) for cell in cells):
        return True
    return delimiter == ";" and not any("." in cell for cell in cells)


def _by_cell(
    path: Path, header: _Header, lines: Sequence[str], names: Sequence[str], gaps: bool
) -> np.ndarray:
    """The slow way, which reads what a spreadsheet wrote, and says where it cannot."""
    rows = [(number, row) for number, row in header.numbered_rows(lines) if "".join(row).strip()]
    places = {name: header.titles.index(name) for name in names}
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
                    f"Line {number} of {path} has {cell[:40]!r} as its {name}, which is not a "
                    f"plain number. {_CURE}"
                )
    return table


def _at_once(
    header: _Header, lines: Sequence[str], names: Sequence[str], text: str
) -> np.ndarray | None:
    """The fast way, for a file as a run wrote it. None if it is not."""
    # A spreadsheet writes rounded counts like 1.28E+06, which NumPy would accept.
    if header.delimiter != "," or '"' in text or "E" in text or not any(lines):
        return None
    places = [header.titles.index(name) for name in names]
    try:
        table = np.loadtxt(lines, delimiter=",", usecols=places, comments=None, ndmin=2)
    except ValueError:
        return None
    return table if np.isfinite(table).all() else None


def _check_widths(path: Path, header: _Header, lines: Sequence[str], text: str) -> None:
    """A separator within a number would move the cells after it into other columns."""
    width = len(header.titles)
    if text.count(header.delimiter) == (len(lines) + 1) * (width - 1):
        return
    for number, row in header.numbered_rows(lines):
        if "".join(row[width:]).strip():
            raise ConfigError(f"Line {number} of {path} has more cells than its header. {_CURE}")


def _table(path: Path, names: Sequence[str], gaps: bool) -> np.ndarray:
    """[rows, names]."""
    text = _text(path)
    lines = text.splitlines()
    ends_within_a_line = not text.endswith(("\n", "\r"))
    if not lines or (len(lines) == 1 and ends_within_a_line):
        return np.empty((0, len(names)))
    header = _find_header(path, lines, names)
    below = lines[header.line_index + 1 :]
    delimiters_per_line = lines[header.line_index].count(header.delimiter)
    if below and ends_within_a_line and below[-1].count(header.delimiter) < delimiters_per_line:
        below.pop()
    table = _at_once(header, below, names, text)
    if table is None:
        table = _by_cell(path, header, below, names, gaps)
    _check_widths(path, header, below, text)
    return table


def read(path: Path, names: Sequence[str], gaps: bool = False) -> Columns:
    """A file that is missing or empty has no rows, and a torn last line is left out.

    The last column of a log must not be among `names`: a tear within it does not show. With
    `gaps`, an empty cell is NaN.
    """
    columns = dict(zip(names, _table(path, names, gaps).T, strict=True))
    if (np.diff(columns["actor_steps"]) < 0).any():
        raise ConfigError(
            f"The rows of {path} are not in the order of actor_steps. Were they sorted? Put the "
            "original back."
        )
    return columns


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
