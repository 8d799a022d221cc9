"""What all charts are made of: pens, scales, text, and the frame with its title and legend."""

import html
import math
import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288")
_DASHES = ("none", "7 3", "2 3", "8 3 2 3")
# Published curves are muted, so the shape of their points helps to tell them apart.
_MUTED_COLOURS = ("#444a52", "#a8763e", "#6f9484", "#7f6bb8")
_MARKS = (
    "m-2.5-2.5h5v5h-5z",  # A square.
    "m0-3.5l3.5 6h-7z",  # A triangle.
    "m0-3.5l3.5 3.5-3.5 3.5-3.5-3.5z",  # A diamond.
    "m-3-3l6 6m0-6l-6 6",  # A cross.
)

# In pixels.
WIDTH = 440
MARGIN = 8
LINE_HEIGHT = 16

_LETTERS_PER_LINE = 56
_LETTERS_PER_TITLE_LINE = 48
_MOST_LINES = 4
_MOST_INTERVALS = 6


def escape(text: object) -> str:
    """For HTML and for XML, which has no control characters."""
    legal = re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", str(text))
    return html.escape(legal)


class Pen(NamedTuple):
    name: str  # The page highlights all that one pen drew.
    colour: str
    dashes: str
    mark: str = ""  # The shape of a published curve's points, as a path from their middle.

    @property
    def is_published(self) -> bool:
        return bool(self.mark)

    @classmethod
    def of_arm(cls, style: int) -> "Pen":
        turn, colour = divmod(style, len(COLOURS))
        return cls(f"arm{style}", COLOURS[colour], _DASHES[turn % len(_DASHES)])

    @classmethod
    def of_published(cls, index: int) -> "Pen":
        look = index % len(_MARKS)
        return cls(f"published{index}", _MUTED_COLOURS[look], "4 3", _MARKS[look])

    def stroke(self) -> str:
        width = 1.1 if self.is_published else 1.8
        return (
            f'fill="none" stroke="{self.colour}" stroke-width="{width}" '
            f'stroke-dasharray="{self.dashes}" stroke-linejoin="round"'
        )

    def dot(self, x: float, y: float, radius: float = 2.5) -> str:
        if self.is_published:
            return f'<path d="M{x:.1f} {y:.1f}{self.mark}" fill="#fff" stroke="{self.colour}"/>'
        return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{self.colour}"/>'

    def sample(self, x: int, y: int) -> str:
        """A short piece of its line, for a legend."""
        line = f'<path d="M{x} {y}h22" {self.stroke()}/>'
        return line + self.dot(x + 11, y) if self.is_published else line

    def group(self, tooltip: str, parts: Sequence[str]) -> str:
        return f'<g data-pen="{self.name}"><title>{escape(tooltip)}</title>{"".join(parts)}</g>'


class Key(NamedTuple):
    """An entry of a legend."""

    label: str
    pen: Pen
    remark: str = ""  # What holds for one chart only, such as its number of seeds.
    credit: str = ""

    def caption(self) -> str:
        """In a chart's own legend, which must stand without the page."""
        if self.credit:
            return f"{self.label} in {self.credit}"
        return f"{self.label} ({self.remark})" if self.remark else self.label


class Scale(NamedTuple):
    """From values to pixels."""

    ticks: np.ndarray
    limits: tuple[float, float]
    pixels: tuple[float, float]
    is_logarithmic: bool = False

    @classmethod
    def spanning(cls, low: float, high: float, pixels: tuple[float, float]) -> "Scale":
        """It ends at round values."""
        if high - low <= 1e-5 * max(abs(low), abs(high), 1e-30):
            margin = abs(low) / 10 if low else 1
            low -= margin
            high += margin
        least_step = (high - low) / _MOST_INTERVALS
        unit = 10.0 ** math.floor(math.log10(least_step))
        step = next(unit * size for size in (1, 2, 2.5, 5, 10, 20) if unit * size >= least_step)
        ticks = np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step
        return cls(ticks, (ticks[0], ticks[-1]), pixels)

    @classmethod
    def from_zero(cls, high: float, pixels: tuple[float, float]) -> "Scale":
        """It ends at a round value only if that leaves little of it empty."""
        scale = cls.spanning(0, high if high > 0 else 1, pixels)
        if high <= 0 or scale.ticks[-1] <= 1.1 * high:
            return scale
        return cls(scale.ticks[:-1], (0, high), pixels)

    @classmethod
    def logarithmic(cls, low: float, high: float, pixels: tuple[float, float]) -> "Scale":
        first = math.floor(math.log10(low))
        last = math.ceil(math.log10(high))
        powers = np.arange(first, last + 1, math.ceil((last - first) / _MOST_INTERVALS))
        return cls(10.0**powers, (10.0**first, 10.0**last), pixels, is_logarithmic=True)

    def place(self, values: np.ndarray) -> np.ndarray:
        if self.is_logarithmic:
            return np.interp(np.log(values), np.log(self.limits), self.pixels)
        return np.interp(values, self.limits, self.pixels)

    def labelled_ticks(self) -> list[tuple[float, str]]:
        return list(zip(self.place(self.ticks), map(short, self.ticks), strict=True))


def short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.6g}{suffix}"
    return f"{value + 0:.6g}"  # Adding zero turns -0 into 0.


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def paragraph(x: float, y: float, content: str, letters: int = _LETTERS_PER_LINE) -> list[str]:
    """Text in as many lines as it takes, each `LINE_HEIGHT` below the last."""
    lines = textwrap.wrap(content, letters, max_lines=_MOST_LINES, placeholder="\u2026")
    return [text(x, y + index * LINE_HEIGHT, line) for index, line in enumerate(lines)]


def grid(strokes: Sequence[str]) -> str:
    return f'<path d="{"".join(strokes)}" stroke="#e6e9ed"/>'


class Chart(NamedTuple):
    """As a file it has its legend below it. On the page, neighbours share one legend."""

    title: str
    parts: Sequence[str]
    height: float  # Of the parts.
    keys: Sequence[Key] = ()

    def _legend(self, top: float) -> tuple[str, float]:
        """With the height at which it ends."""
        parts = []
        y = round(top)
        for key in self.keys:
            lines = paragraph(36, y + 12, key.caption())
            parts += [key.pen.sample(MARGIN, y + 8), *lines]
            y += len(lines) * LINE_HEIGHT
        return f'<g class="legend">{"".join(parts)}</g>', y + 4

    def svg(self, shows_legend: bool) -> str:
        title = paragraph(MARGIN, LINE_HEIGHT, self.title, _LETTERS_PER_TITLE_LINE)
        top = len(title) * LINE_HEIGHT + 4
        legend, full_height = self._legend(top + self.height)
        height = full_height if shows_legend else top + self.height
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height:.0f}" '
            f'width="{WIDTH}" height="{height:.0f}" data-full-height="{full_height}" role="img" '
            f'aria-label="{escape(self.title)}" fill="#4a515a" font-family="sans-serif" '
            'font-size="12"><rect width="100%" height="100%" fill="#fff"/>'
            f'<g fill="#1b1f24" font-size="1.08em" font-weight="bold">{"".join(title)}</g>'
            f'<g transform="translate(0 {top})">{"".join(self.parts)}</g>{legend}</svg>'
        )
