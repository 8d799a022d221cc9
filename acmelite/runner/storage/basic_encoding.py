"""Keeps the encoding of a stored run whose builder, being the user's own, has no setting for it."""

import dataclasses
from typing import Any

from acmelite.agents.wrappers import Wrapper
from acmelite.builder import Learner, Policy
from acmelite.networks import encodings
from acmelite.specs import EnvironmentSpec

KEY = "basic_encoding"  # Among the hyperparameters of such a run.


def _basic(spec: EnvironmentSpec) -> EnvironmentSpec:
    return spec._replace(observation=encodings.basic(spec.observation))


@dataclasses.dataclass(frozen=True)
class BasicEncoding(Wrapper):
    """Gives the builder specs from which `networks.Encoder` builds the network that it had."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.inner.name)

    def hyperparameters(self) -> dict[str, Any]:
        return self.inner.hyperparameters() | {KEY: True}

    def make_policy(self, spec: EnvironmentSpec) -> Policy:
        return self.inner.make_policy(_basic(spec))

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        return self.inner.make_learner(_basic(spec))
