"""The HTML of a report. All text enters through `escape`, and the page may load nothing."""

import base64
import contextlib
import hashlib
import importlib.resources
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from acmelite.results import tables
from acmelite.results.report.svg import Chart, Key, Pen, escape
from acmelite.results.tables import Cell

AXES = {"steps": "agent steps", "frames": "frames", "time": "wall-clock time"}

Row = Sequence[Cell | Key]
"""A key shows as its label, with its pen's line before it."""

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_LONG_TEXT = 24  # Letters from which a cell may take several lines.


class Figure(NamedTuple):
    name: str  # Of its file.
    chart: Chart
    axis: str = ""  # If it has one of `AXES`, it shows only while that one is chosen.


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / name).read_text(encoding="utf-8")


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-").lower()[:120]


def _is_blank(value: Cell | Key) -> bool:
    return value in (None, "") or (isinstance(value, float) and not math.isfinite(value))


def _number(value: float) -> str:
    if 0 < abs(value) < 1 or abs(value) >= 1e15:
        return f"{value:.3g}"
    if abs(value) >= 1000 or value == round(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 100 else f"{value:.2f}"


def _key(key: Key) -> str:
    sample = f'<svg width="22" height="10" aria-hidden="true">{key.pen.sample(0, 5)}</svg>'
    return f'<span class="key" data-pen="{key.pen.name}">{sample}{escape(key.label)}</span>'


def _cell(value: Cell | Key) -> str:
    if value is None or _is_blank(value):
        return "<td></td>"
    if isinstance(value, int | float):
        return f'<td class="number">{_number(value)}</td>'
    text = value.label if isinstance(value, Key) else value
    content = _key(value) if isinstance(value, Key) else escape(value)
    return f'<td class="long">{content}</td>' if len(text) > _LONG_TEXT else f"<td>{content}</td>"


def _title_cell(title: str, column: Sequence[Cell | Key]) -> str:
    if any(isinstance(value, int | float) for value in column):
        return f'<th class="number">{escape(title)}</th>'
    return f"<th>{escape(title)}</th>"


class Page:
    """Collects the page, and each of its tables and charts as a file to export."""

    def __init__(self) -> None:
        self.exports: dict[str, bytes] = {}
        self._parts: list[str] = []
        self._links: list[str] = []

    def _export(self, name: str, suffix: str, content: bytes) -> str:
        """Returns the name of the file, which no other export has."""
        stem = _slug(name)
        file = f"{stem}{suffix}"
        number = 1
        while file in self.exports:
            number += 1
            file = f"{stem}-{number}{suffix}"
        self.exports[file] = content
        return file

    @contextlib.contextmanager
    def _within(self, opening: str, closing: str) -> Iterator[None]:
        self._parts.append(opening)
        yield
        self._parts.append(closing)

    def section(self, title: str, link: str = "") -> contextlib.AbstractContextManager[None]:
        """The top of the page links to it, by `link` or else by its title."""
        anchor = _slug(title)
        self._links.append(f'<a href="#{anchor}">{escape(link or title)}</a>')
        return self._within(f'<section id="{anchor}"><h2>{escape(title)}</h2>', "</section>")

    def side_by_side(self) -> contextlib.AbstractContextManager[None]:
        """For two sections, if the screen is wide enough."""
        return self._within('<div class="pair">', "</div>")

    def fold(self, title: str, is_open: bool = False) -> contextlib.AbstractContextManager[None]:
        opening = "<details open>" if is_open else "<details>"
        return self._within(f"{opening}<summary>{escape(title)}</summary>", "</details>")

    def part_on(self, task: str, tasks: Collection[str]) -> contextlib.AbstractContextManager[None]:
        """Of several tasks, all but the first are folded away."""
        if len(tasks) == 1:
            return contextlib.nullcontext()
        return self.fold(task, is_open=task == next(iter(tasks)))

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def notes(self, notes: Sequence[str]) -> None:
        if notes:
            items = "".join(f"<li>{escape(note)}</li>" for note in notes)
            self._parts.append(f'<ul class="notes">{items}</ul>')

    def axis_choice(self, axes: Sequence[str]) -> None:
        """The first is chosen."""
        with self._within('<div class="axes" role="radiogroup" aria-label="Against">', "</div>"):
            for axis in axes:
                checked = " checked" if axis == axes[0] else ""
                button = f'<input type="radio" name="axis" id="{axis}"{checked}>'
                self._parts.append(f'<label title="{AXES[axis]}">{button}{axis}</label>')

    def download(self, name: str, rows: Sequence[Row]) -> None:
        plain = [[cell.label if isinstance(cell, Key) else cell for cell in row] for row in rows]
        content = tables.to_csv(plain)
        file = self._export(name, ".csv", content)
        address = f"data:text/csv;base64,{base64.b64encode(content).decode()}"
        self._parts.append(f'<p class="file"><a download="{file}" href="{address}">{file}</a></p>')

    def table(
        self, name: str, header: Sequence[str], rows: Sequence[Row], file_only: Collection[int] = ()
    ) -> None:
        """Its file has every column. The page has neither empty ones nor those at `file_only`."""
        shown = [
            (header[index], column)
            for index, column in enumerate(zip(*rows, strict=True))
            if index not in file_only and not all(map(_is_blank, column))
        ]
        titles = "".join(_title_cell(title, column) for title, column in shown)
        shown_rows = zip(*(column for _, column in shown), strict=True)
        body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in shown_rows)
        self._parts.append(
            f'<div class="table" tabindex="0"><table data-name="{escape(name)}">'
            f"<thead><tr>{titles}</tr></thead><tbody>{body}</tbody></table></div>"
        )
        self.download(name, [header, *rows])

    def _figure(self, figure: Figure) -> None:
        name = f"{figure.name} {figure.axis}"
        file = self._export(name, ".svg", figure.chart.svg(shows_legend=True).encode())
        self._parts.append(
            f'<figure class="{figure.axis}" data-name="{file.removesuffix(".svg")}">'
            f"{figure.chart.svg(shows_legend=False)}"
            "<figcaption><button>SVG</button><button>PNG</button></figcaption></figure>"
        )

    def gallery(self, figures: Sequence[Figure]) -> None:
        """Charts in a grid, below one legend for them all."""
        by_pen: dict[Pen, Key] = {}
        for figure in figures:
            for key in figure.chart.keys:
                by_pen.setdefault(key.pen, key)
        ours_first = sorted(by_pen.values(), key=lambda key: key.pen.is_published)
        self._parts.append(f'<div class="keys">{"".join(map(_key, ours_first))}</div>')
        with self._within('<div class="gallery">', "</div>"):
            for figure in figures:
                self._figure(figure)

    def html(self, title: str, subtitle: str) -> bytes:
        script = _asset("page.js")
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy = f"{_POLICY}; script-src 'sha256-{digest}'"
        return (
            '<!doctype html><html lang="en"><head><meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<link rel="icon" href="data:,"><title>{escape(title)}: acmelite report</title>'
            f"<style>{_asset('page.css')}</style></head><body>"
            f"<header><h1>{escape(title)}</h1><p>{escape(subtitle)}</p></header>"
            f"<nav>{''.join(self._links)}</nav><main>\n"
            + "\n".join(self._parts)
            + f"</main><script>{script}</script></body></html>\n"
        ).encode()
