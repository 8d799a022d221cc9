"""Charts as SVG text, which is the same inside the report and as a file."""

import html
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from acmelite.results.curves import Band

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
_DASHES = ("none", "6 3", "2 3", "8 3 2 3")
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM, _ROW = 480, 56, 462, 30, 230, 16
_LONGEST_LABEL = 68


class Series(NamedTuple):
    label: str
    style: int
    band: Band


def escape(text: object) -> str:
    """For HTML and for XML, which has no control characters."""
    return html.escape(re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]", "\ufffd", str(text)))


def _ticks(low: float, high: float) -> np.ndarray:
    """Round values that span the two."""
    if high - low <= 1e-6 * max(abs(low), abs(high), 1e-6):
        reach = abs(low) / 10 or 1
        low, high = low - reach, high + reach
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * size for size in (1, 2, 2.5, 5, 10) if (high - low) / (unit * size) <= 5.001)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.6g}{suffix}"
    return f"{value + 0:.6g}"


def _text(x: float, y: float, text: str, anchor: str = "start", more: str = "") -> str:
    shown = text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}\u2026"
    whole = f"<title>{escape(text)}</title>" * (shown != text)
    return (
        f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{escape(shown)}{whole}</text>'
    )


def _document(title: str, height: float, parts: Sequence[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height:.0f}" role="img" '
        f'width="{_WIDTH}" height="{height:.0f}" aria-label="{escape(title)}" fill="#222" '
        'font-family="sans-serif" font-size="11"><rect width="100%" height="100%" fill="#fff"/>'
        + _text(8, 16, title, more=' font-size="12" font-weight="bold"')
        + "".join(parts)
        + "</svg>"
    )


def lines(title: str, x_label: str, series: Sequence[Series]) -> str:
    """Each mean as a line, within the range of its seeds."""
    xs = _ticks(0, max(each.band.x[-1] for each in series))
    ys = _ticks(min(s.band.low.min() for s in series), max(s.band.high.max() for s in series))

    def place(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.interp(x, xs[[0, -1]], [_LEFT, _RIGHT]), np.interp(
            y, ys[[0, -1]], [_BOTTOM, _TOP]
        )

    def points(x: np.ndarray, y: np.ndarray) -> str:
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(*place(x, y), strict=True))

    across, up = place(xs, ys)
    grid = [f"M{x:.0f} {_TOP}V{_BOTTOM}" for x in across] + [
        f"M{_LEFT} {y:.0f}H{_RIGHT}" for y in up
    ]
    parts = [f'<path d="{"".join(grid)}" stroke="#e2e2e2"/>']
    parts += [_text(x, _BOTTOM + 14, _short(t), "middle") for x, t in zip(across, xs, strict=True)]
    parts += [_text(_LEFT - 6, y + 4, _short(t), "end") for y, t in zip(up, ys, strict=True)]
    parts.append(_text((_LEFT + _RIGHT) / 2, _BOTTOM + 29, x_label, "middle"))
    for row, (label, style, (x, mean, low, high, seeds)) in enumerate(series):
        turn, index = divmod(style, len(_COLOURS))
        colour, y = _COLOURS[index], _BOTTOM + 46 + row * _ROW
        dashes = _DASHES[turn % len(_DASHES)]
        pen = f'fill="none" stroke="{colour}" stroke-width="1.6" stroke-dasharray="{dashes}"'
        if (low < high).any():
            outline = points(np.r_[x, x[::-1]], np.r_[high, low[::-1]])
            parts.append(f'<polygon points="{outline}" fill="{colour}" opacity="0.2"/>')
        parts.append(f'<polyline points="{points(x, mean)}" {pen}/>')
        end = place(x[-1], mean[-1])
        parts.append(f'<circle cx="{end[0]:.1f}" cy="{end[1]:.1f}" r="2.5" fill="{colour}"/>')
        count = f" ({seeds.max()} seed{'s' * int(seeds.max() > 1)})" * int(seeds.max() > 0)
        parts += [f'<path d="M8 {y - 4}h22" {pen}/>', _text(36, y, label + count)]
    return _document(title, _BOTTOM + 40 + len(series) * _ROW, parts)


def shares(title: str, rows: Mapping[str, Mapping[str, float]]) -> str:
    """A bar for each row, divided among its parts."""
    parts, y, span = [], _TOP + 8, _WIDTH - 16
    for label, amounts in rows.items():
        parts.append(_text(8, y, label))
        x, total = 8.0, sum(amounts.values()) or 1
        for index, (kind, amount) in enumerate(amounts.items()):
            width, colour = span * amount / total, _COLOURS[index]
            parts.append(
                f'<rect x="{x:.1f}" y="{y + 5}" width="{width:.1f}" height="18" fill="{colour}"/>'
            )
            key = 8 + index % 3 * span / 3, y + 38 + index // 3 * _ROW
            parts.append(
                f'<rect x="{key[0]:.0f}" y="{key[1] - 9}" width="10" height="10" fill="{colour}"/>'
            )
            parts.append(_text(key[0] + 14, key[1], f"{kind} {amount / total:.0%}"))
            x += width
        y += 46 + 2 * _ROW
    return _document(title, y - 12, parts)
