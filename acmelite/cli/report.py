"""`acmelite report`."""

from collections.abc import Sequence

from acmelite.cli.flags import Flags
from acmelite.errors import ConfigError
from acmelite.results.report import document
from acmelite.results.wording import counted

_USAGE = "usage: acmelite report DIR... [flags]\nEach DIR is a run directory, or a folder of them."
_MOST_NOTES = 10


def main(arguments: Sequence[str]) -> None:
    flags = Flags()
    flags.add("Report", document.ReportSettings)
    texts, folders = flags.parse(arguments, _USAGE, paths=True)
    if not folders:
        raise ConfigError("Name the runs: acmelite report runs")
    settings = document.ReportSettings.from_mapping(flags.values(texts))
    run_count, notes = document.write(folders, settings)
    for note in notes[:_MOST_NOTES]:
        print(f"Note: {note}")
    if len(notes) > _MOST_NOTES:
        print(f"The report has {len(notes) - _MOST_NOTES} more notes.")
    written = f"a report on {counted(run_count, 'run')} to {settings.output}"
    if settings.export:
        written += f", and its tables and charts to {settings.export}"
    print(f"Wrote {written}.")
