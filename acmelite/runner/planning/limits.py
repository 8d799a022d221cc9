"""The checks of a run that need nothing built."""

from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.replay.store import is_paced
from acmelite.runner.settings import RunSettings
from acmelite.specs import EnvironmentSpec


def _check_feeds(builder: Builder, spec: EnvironmentSpec, settings: RunSettings) -> None:
    feeds = builder.make_feeds(spec)
    for feed in feeds:
        feed.table.check_progress(feed.batch_size)
    if settings.schedule == "reproducible" and not is_paced(feeds):
        raise ConfigError(
            f"{builder.name}'s limiters never stop the learner, so the clock would decide how "
            "often it steps. Use SampleToInsertRatio or Queue, or --schedule=free."
        )


def check_run(builder: Builder, spec: EnvironmentSpec, settings: RunSettings) -> Builder:
    """Returns the configured builder, once the run has passed every check that builds nothing."""
    builder = builder.configure(spec)
    _check_feeds(builder, spec, settings)
    return builder
