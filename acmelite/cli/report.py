"""`acmelite report`."""

from collections.abc import Sequence

from acmelite.cli.flags import Flags
from acmelite.errors import ConfigError
from acmelite.results.report import document

_USAGE = "usage: acmelite report DIR... [flags]\nEach DIR is a run directory, or a folder of them."
_MOST_NOTES = 10


def main(arguments: Sequence[str]) -> None:
    flags = Flags()
    flags.add("Report", document.ReportSettings)
    texts, folders = flags.parse(arguments, _USAGE, paths=True)
    if not folders:
        raise ConfigError("Name the runs: acmelite report runs")
    settings = document.ReportSettings.from_mapping(flags.values(texts))
    count, notes = document.write(folders, settings)
    for note in notes[:_MOST_NOTES]:
        print(f"Note: {note}")
    if len(notes) > _MOST_NOTES:
        print(f"The report has {len(notes) - _MOST_NOTES} more notes.")
    exported = f", and its tables and charts to {settings.export}" * bool(settings.export)
    print(f"Wrote a report on {count} run{'s' * (count != 1)} to {settings.output}{exported}.")
