"""Checks each run of a sweep as `acmelite.run` does before it builds anything."""

import dataclasses
import json

from acmelite import errors
from acmelite.builder import Builder
from acmelite.environments import EnvironmentFactory
from acmelite.replay import reverb_tables
from acmelite.runner import action_masks, jax_setup
from acmelite.runner.monitoring import logger_threads
from acmelite.runner.planning import limits
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import origin, own_code
from acmelite.runner.training import warm_start
from acmelite.specs import EnvironmentSpec
from acmelite.sweep.settings import SweepSettings
from acmelite.system import extras


def _check_installation(settings: RunSettings) -> None:
    if settings.replay == "reverb":
        extras.require_reverb("reverb", reverb_tables.USER)
    if settings.kernels in ("onednn", "sparse"):
        jax_setup.choose(settings, notify=lambda _: None)
    if settings.logger:
        logger_threads.check_name(settings.logger)


class Checker:
    """Makes each environment once, to read its spec."""

    def __init__(self, sweep: SweepSettings) -> None:
        self._runs_here = sweep.ray_address is None
        self._specs: dict[str, EnvironmentSpec] = {}

    def _spec(
        self, builder: Builder, environment: EnvironmentFactory, settings: RunSettings
    ) -> EnvironmentSpec:
        environment = action_masks.suited_to(builder, environment, settings)
        key = json.dumps([environment.describe(), environment.uses_action_masks])
        if key not in self._specs:
            try:
                self._specs[key] = environment.read_spec()
            except errors.AcmeliteError:
                raise
            except Exception as error:
                raise errors.blame(environment.name, error) from error
        return self._specs[key]

    def check(
        self, builder: Builder, environment: EnvironmentFactory, settings: RunSettings
    ) -> Builder:
        """Returns the configured builder."""
        limits.check_environment(environment)
        if self._runs_here:
            _check_installation(settings)
        else:  # Each run compares itself with the host that it gets.
            settings = dataclasses.replace(settings, check_resources=False)
        return limits.check_run(builder, self._spec(builder, environment, settings), settings)

    def check_origin(
        self, configured: Builder, environment: EnvironmentFactory, settings: RunSettings
    ) -> None:
        """For runs that have not begun. A builder of the user's own is traced only by its run."""
        source = origin.read(settings)
        if source is not None and not own_code.has_own_code(configured):
            warm_start.check_by_tracing(
                source, configured, self._spec(configured, environment, settings)
            )
