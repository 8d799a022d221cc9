"""One self-contained HTML file about any number of runs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from acmelite.config import Config, setting
from acmelite.errors import ConfigError
from acmelite.results import arms, runs
from acmelite.results.report import atari_section, sections
from acmelite.results.report.page import Page


@dataclasses.dataclass(frozen=True)
class ReportSettings(Config):
    output: str = setting("report.html", "The HTML file to write.")
    export: str | None = setting(None, "A folder for each table as CSV and each chart as SVG.")
    scores: str = setting(
        "training", "The episodes that Atari scores come from.", choices=tuple(sections.SOURCES)
    )
    median: float = setting(50.0, "The human-normalised median, in per cent, to give the time to.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if Path(self.output).suffix.lower() not in (".html", ".htm"):
            raise ConfigError(f"output={self.output!r} is not valid. It must end in .html.")


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Choose another place."
        ) from error


class Written(NamedTuple):
    run_count: int
    notes: list[str]  # They also stand at the top of the report.


def write(folders: Sequence[str], settings: ReportSettings) -> Written:
    page = Page()
    notes: list[str] = []
    found = runs.find(folders, notes)
    sorted_arms = arms.sort(found, notes)
    page.notes(notes)
    if found:
        sections.overview(page, found)
        atari_section.add(page, sorted_arms, settings.scores, settings.median)
        sections.environments(page, sorted_arms)
        sections.differences(page, found)
    _write(Path(settings.output).expanduser(), page.html())
    if settings.export:
        for name, content in page.exports.items():
            _write(Path(settings.export).expanduser() / name, content)
    return Written(len(found), notes)
