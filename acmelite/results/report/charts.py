"""Charts as SVG text, which is the same inside the report and as a file."""

import html
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from acmelite.results.curves import Band
from acmelite.results.wording import counted

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
_DASHES = ("none", "6 3", "2 3", "8 3 2 3")
# In pixels: the chart's width, the edges of its plot, and the height of a line of its legend.
_WIDTH = 480
_LEFT = 56
_RIGHT = 462
_TOP = 30
_BOTTOM = 230
_ROW = 16
_LONGEST_LABEL = 68


class Series(NamedTuple):
    label: str
    style: int  # Picks the colour and the dashes, so that an arm looks the same in every chart.
    band: Band


def escape(text: object) -> str:
    """For HTML and for XML, which has no control characters."""
    return html.escape(re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]", "\ufffd", str(text)))


def _ticks(low: float, high: float) -> np.ndarray:
    """Round values that span the two."""
    if high - low <= 1e-6 * max(abs(low), abs(high), 1e-6):
        margin = abs(low) / 10 if low else 1
        low -= margin
        high += margin
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * size for size in (1, 2, 2.5, 5, 10) if (high - low) / (unit * size) <= 5.001)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.6g}{suffix}"
    return f"{value + 0:.6g}"  # Adding zero turns -0 into 0.


def _text(x: float, y: float, text: str, anchor: str = "start", more: str = "") -> str:
    content = escape(text)
    if len(text) > _LONGEST_LABEL:  # The whole of it then shows under the pointer.
        content = f"{escape(text[: _LONGEST_LABEL - 1])}\u2026<title>{content}</title>"
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{content}</text>'


def _document(title: str, height: float, parts: Sequence[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height:.0f}" role="img" '
        f'width="{_WIDTH}" height="{height:.0f}" aria-label="{escape(title)}" fill="#222" '
        'font-family="sans-serif" font-size="11"><rect width="100%" height="100%" fill="#fff"/>'
        + _text(8, 16, title, more=' font-size="12" font-weight="bold"')
        + "".join(parts)
        + "</svg>"
    )


class _Axes(NamedTuple):
    """The plot spans its ticks."""

    x_ticks: np.ndarray
    y_ticks: np.ndarray

    def across(self, x: np.ndarray) -> np.ndarray:
        return np.interp(x, self.x_ticks[[0, -1]], [_LEFT, _RIGHT])

    def down(self, y: np.ndarray) -> np.ndarray:
        return np.interp(y, self.y_ticks[[0, -1]], [_BOTTOM, _TOP])

    def points(self, x: np.ndarray, y: np.ndarray) -> str:
        pixels = zip(self.across(x), self.down(y), strict=True)
        return " ".join(f"{across:.1f},{down:.1f}" for across, down in pixels)


def _grid(axes: _Axes, x_label: str) -> list[str]:
    columns = axes.across(axes.x_ticks)
    rows = axes.down(axes.y_ticks)
    strokes = [f"M{x:.0f} {_TOP}V{_BOTTOM}" for x in columns]
    strokes += [f"M{_LEFT} {y:.0f}H{_RIGHT}" for y in rows]
    parts = [f'<path d="{"".join(strokes)}" stroke="#e2e2e2"/>']
    for x, tick in zip(columns, axes.x_ticks, strict=True):
        parts.append(_text(x, _BOTTOM + 14, _short(tick), "middle"))
    for y, tick in zip(rows, axes.y_ticks, strict=True):
        parts.append(_text(_LEFT - 6, y + 4, _short(tick), "end"))
    parts.append(_text((_LEFT + _RIGHT) / 2, _BOTTOM + 29, x_label, "middle"))
    return parts


def _curve(axes: _Axes, series: Series, legend_y: int) -> list[str]:
    """Its band, its line with a dot at the end, and its entry in the legend."""
    band = series.band
    colour = _COLOURS[series.style % len(_COLOURS)]
    dashes = _DASHES[series.style // len(_COLOURS) % len(_DASHES)]
    pen = f'fill="none" stroke="{colour}" stroke-width="1.6" stroke-dasharray="{dashes}"'
    parts = []
    if (band.low < band.high).any():
        there_and_back = np.concatenate([band.x, band.x[::-1]])
        outline = axes.points(there_and_back, np.concatenate([band.high, band.low[::-1]]))
        parts.append(f'<polygon points="{outline}" fill="{colour}" opacity="0.2"/>')
    parts.append(f'<polyline points="{axes.points(band.x, band.mean)}" {pen}/>')
    end_x = axes.across(band.x[-1])
    end_y = axes.down(band.mean[-1])
    parts.append(f'<circle cx="{end_x:.1f}" cy="{end_y:.1f}" r="2.5" fill="{colour}"/>')
    label = series.label
    if band.seeds.any():
        label += f" ({counted(band.seeds.max(), 'seed')})"
    return [*parts, f'<path d="M8 {legend_y - 4}h22" {pen}/>', _text(36, legend_y, label)]


def lines(title: str, x_label: str, series: Sequence[Series]) -> str:
    """Each mean as a line, within the range of its seeds."""
    bands = [each.band for each in series]
    lowest = min(band.low.min() for band in bands)
    highest = max(band.high.max() for band in bands)
    axes = _Axes(_ticks(0, max(band.x[-1] for band in bands)), _ticks(lowest, highest))
    parts = _grid(axes, x_label)
    for row, each in enumerate(series):
        parts += _curve(axes, each, legend_y=_BOTTOM + 46 + row * _ROW)
    return _document(title, _BOTTOM + 40 + len(series) * _ROW, parts)


def _bar(amounts: Mapping[str, float], y: int) -> list[str]:
    """With its legend below it, in three columns."""
    span = _WIDTH - 16
    total = sum(amounts.values())
    parts = []
    x = 8.0
    for index, (kind, amount) in enumerate(amounts.items()):
        width = span * amount / total
        fill = f'fill="{_COLOURS[index]}"'
        parts.append(f'<rect x="{x:.1f}" y="{y + 5}" width="{width:.1f}" height="18" {fill}/>')
        key_x = 8 + index % 3 * span / 3
        key_y = y + 38 + index // 3 * _ROW
        parts.append(f'<rect x="{key_x:.0f}" y="{key_y - 9}" width="10" height="10" {fill}/>')
        parts.append(_text(key_x + 14, key_y, f"{kind} {amount / total:.0%}"))
        x += width
    return parts


def shares(title: str, rows: Mapping[str, Mapping[str, float]]) -> str:
    """A bar for each row, divided among its parts. No row may add up to zero."""
    parts = []
    y = _TOP + 8
    for label, amounts in rows.items():
        parts += [_text(8, y, label), *_bar(amounts, y)]
        y += 46 + 2 * _ROW
    return _document(title, y - 12, parts)
