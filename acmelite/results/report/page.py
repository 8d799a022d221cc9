"""The HTML of a report. All text enters through `escape`, and the page may load nothing."""

import base64
import hashlib
import importlib.resources
import math
import re
from collections.abc import Sequence

from acmelite.results import tables
from acmelite.results.report.charts import escape
from acmelite.results.tables import Cell

AXES = {"steps": "agent steps", "frames": "frames", "time": "wall-clock time"}

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / name).read_text()


def _cell(value: Cell) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return "<td></td>"
    if isinstance(value, str):
        return f"<td>{escape(value)}</td>"
    if abs(value) >= 1000 or value == round(value):
        digits = 0
    elif abs(value) >= 100:
        digits = 1
    else:
        digits = 2
    return f'<td class="number">{value:,.{digits}f}</td>'


def _axis_choice(axis: str) -> str:
    checked = " checked" if axis == "steps" else ""
    return f'<label><input type="radio" name="axis" id="{axis}"{checked}> {AXES[axis]}</label> '


class Page:
    """Collects the page, and each of its tables and charts as a file to export."""

    def __init__(self) -> None:
        self.exports: dict[str, bytes] = {}
        self._parts: list[str] = []

    def _export(self, name: str, suffix: str, content: bytes) -> str:
        """Returns the name of the file, which no other export has."""
        stem = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-").lower()[:120]
        file = f"{stem}{suffix}"
        number = 1
        while file in self.exports:
            number += 1
            file = f"{stem}-{number}{suffix}"
        self.exports[file] = content
        return file

    def heading(self, text: str, level: int = 2) -> None:
        self._parts.append(f"<h{level}>{escape(text)}</h{level}>")

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def notes(self, notes: Sequence[str]) -> None:
        if notes:
            items = "".join(f"<li>{escape(note)}</li>" for note in notes)
            self._parts.append(f'<ul class="notes">{items}</ul>')

    def download(self, name: str, rows: Sequence[Sequence[Cell]]) -> None:
        content = tables.to_csv(rows)
        file = self._export(name, ".csv", content)
        data = base64.b64encode(content).decode()
        self._parts.append(
            f'<p><a download="{file}" href="data:text/csv;base64,{data}">{file}</a></p>'
        )

    def table(self, name: str, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
        titles = "".join(f"<th>{escape(title)}</th>" for title in header)
        body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
        self._parts.append(
            f'<div class="table"><table data-name="{escape(name)}"><thead><tr>{titles}</tr></thead>'
            f"<tbody>{body}</tbody></table></div>"
        )
        self.download(name, [header, *rows])

    def chart(self, name: str, svg: str, axis: str = "") -> None:
        """A chart with an `axis` shows only while that one is chosen."""
        file = self._export(f"{name} {axis}", ".svg", svg.encode())
        self._parts.append(
            f'<figure class="{axis}" data-name="{file.removesuffix(".svg")}">{svg}<figcaption>'
            "<button>SVG</button> <button>PNG</button></figcaption></figure>"
        )

    def html(self) -> bytes:
        script = _asset("page.js")
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy = f"{_POLICY}; script-src 'sha256-{digest}'"
        choices = "".join(map(_axis_choice, AXES))
        return (
            '<!doctype html><html lang="en"><head><meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
            '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
            f"<title>acmelite report</title><style>{_asset('page.css')}</style></head><body>"
            f"<header><h1>acmelite report</h1> Curves against {choices}</header><main>\n"
            + "\n".join(self._parts)
            + f"</main><script>{script}</script></body></html>\n"
        ).encode()
