"""What every node of a run is told."""

import dataclasses
from typing import Any

from acmelite.builder import Builder
from acmelite.environments import EnvironmentFactory
from acmelite.runner.compute import Compute
from acmelite.runner.settings import RunSettings
from acmelite.specs import EnvironmentSpec


@dataclasses.dataclass(frozen=True)
class Experiment:
    builder: Builder
    environment: EnvironmentFactory
    spec: EnvironmentSpec
    settings: RunSettings
    compute: Compute
    config: dict[str, Any]  # The content of config.json.
