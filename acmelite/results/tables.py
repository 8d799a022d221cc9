"""Reads a log's columns, also as a spreadsheet saves it, and writes CSV that is safe in one."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acmelite.errors import ConfigError
from acmelite.runner.monitoring import csv_logs

Columns = dict[str, np.ndarray]

_CURE = "Put the original back, or save it as plain CSV with unformatted numbers."
_LINES_ABOVE_HEADER = 20
# With separators of thousands, and another mark before the decimals: 1,234.5 or 1.234,5.
_GROUPED_REAL = re.compile(
    r"(?P<whole>-?\d{1,3}(?P<separator>[,. '\u00a0\u202f])\d{3}(?:(?P=separator)\d{3})*)"
    r"(?!(?P=separator))[.,](?P<decimals>\d+)"
)
_COUNTS = ("actor_steps",)  # Whole numbers, in which a separator can only be one of thousands.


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


def _find_header(
    path: Path, lines: Sequence[str], names: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The header's line, its delimiter and its titles."""
    lacking = list(names)
    for index, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter), [])
            titles = [csv_logs.column_name(cell) for cell in cells]
            absent = [name for name in names if titles.count(name) != 1]
            if not absent:
                return index, delimiter, titles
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


def _by_cell(
    path: Path, lines: Sequence[str], first: int, delimiter: str, places: dict[str, int], gaps: bool
) -> np.ndarray:
    rows = [
        (number, row)
        for number, row in enumerate(csv.reader(lines, delimiter=delimiter), first)
        if "".join(row).strip()
    ]
    reals = [place for name, place in places.items() if name not in _COUNTS]
    cells = [row[place] for _, row in rows for place in reals if place < len(row)]
    # A comma before other than three digits is a decimal one. 1,234 alone could be either.
    decimal_comma = any(re.search(r",(?!\d{3}(\D|$))|^-?(0|\d{4,}),", cell) for cell in cells)
    decimal_comma |= delimiter == ";" and not any("." in cell for cell in cells)
    table = np.empty((len(rows), len(places)))
    for index, (number, row) in enumerate(rows):
        for column, (name, place) in enumerate(places.items()):
            cell = row[place] if place < len(row) else ""
            try:
                is_gap = gaps and name not in _COUNTS and not cell.strip()
                table[index, column] = np.nan if is_gap else _number(cell, name, decimal_comma)
                if not (is_gap or np.isfinite(table[index, column])):
                    raise ValueError
            except ValueError:
                raise ConfigError(
                    f"Line {number} of {path} has {cell[:40]!r} as its {name}, which is not a "
                    f"plain number. {_CURE}"
                ) from None
    return table


def read(path: Path, names: Sequence[str], gaps: bool = False) -> Columns:
    """A file that is missing or empty has no rows, and a torn last line is left out.

    The last column of a log must not be among `names`: a tear within it does not show. With
    `gaps`, an empty cell is NaN.
    """
    text = _text(path)
    lines, is_open = text.splitlines(), not text.endswith(("\n", "\r"))
    table = np.empty((0, len(names)))
    if len(lines) > is_open:
        header, delimiter, titles = _find_header(path, lines, names)
        rows, places = lines[header + 1 :], {name: titles.index(name) for name in names}
        if rows and is_open and rows[-1].count(delimiter) < lines[header].count(delimiter):
            rows.pop()
        try:
            if delimiter != "," or '"' in text or "E" in text or not any(rows):
                raise ValueError
            table = np.loadtxt(
                rows, delimiter=",", usecols=list(places.values()), comments=None, ndmin=2
            )
            if not np.isfinite(table).all():
                raise ValueError
        except ValueError:
            table = _by_cell(path, rows, header + 2, delimiter, places, gaps)
        _check_widths(path, rows, header + 2, delimiter, len(titles), text)
    columns = dict(zip(names, table.T, strict=True))
    if (np.diff(columns["actor_steps"]) < 0).any():
        raise ConfigError(
            f"The rows of {path} are not in the order of actor_steps. Were they sorted? Put the "
            "original back."
        )
    return columns


def _check_widths(
    path: Path, rows: Sequence[str], first: int, delimiter: str, width: int, text: str
) -> None:
    """A separator within a number would move the cells after it into other columns."""
    if text.count(delimiter) == (len(rows) + 1) * (width - 1):
        return
    for number, row in enumerate(csv.reader(rows, delimiter=delimiter), first):
        if "".join(row[width:]).strip():
            raise ConfigError(f"Line {number} of {path} has more cells than its header. {_CURE}")


def _safe(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, str):
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    if isinstance(cell, float):
        return f"{cell:.10g}" if np.isfinite(cell) else ""
    return cell


def to_csv(rows: Iterable[Sequence[Any]]) -> bytes:
    """With a byte-order mark, without which Excel misreads names that are not ASCII."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_safe(cell) for cell in row] for row in rows)
    return buffer.getvalue().encode("utf-8-sig", "replace")
