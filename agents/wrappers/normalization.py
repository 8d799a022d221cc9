"""Running normalisation of observations."""

import dataclasses

from dm_env import specs as dm_specs

from acmelite import specs, trees
from acmelite.agents.common.standardization import Standardizer
from acmelite.agents.wrappers.base import Wrapper
from acmelite.builder import Builder, Learner, Policy
from acmelite.config import setting
from acmelite.errors import SpecError

_MEMORY = 1e6  # Beyond it, a float32 mean would no longer move.


def _is_real(spec: dm_specs.Array) -> bool:
    return bool(spec.dtype.kind == "f")


@dataclasses.dataclass(frozen=True)
class NormalizeObservations(Wrapper):
    """Standardises each real-valued element by its mean and deviation over the batches so far.

    Integers, such as uint8 pixels, stay as they are. Replay stores raw observations, and actors
    get the statistics with the parameters.
    """

    clip: float = setting(10.0, "The largest result, in deviations.", above=0)

    def configure(self, spec: specs.EnvironmentSpec) -> Builder:
        if not any(map(_is_real, trees.leaves(spec.agent_observation))):
            raise SpecError(
                "NormalizeObservations needs real numbers, but observation is "
                f"{specs.describe(spec.agent_observation)}. Leave the wrapper out."
            )
        return super().configure(spec)

    def _standardizer(self, spec: specs.EnvironmentSpec) -> Standardizer:
        return Standardizer(
            spec.agent_observation,
            selects=_is_real,
            clip=self.clip,
            least_variance=1e-8,
            memory=_MEMORY,
        )

    def _inner_spec(self, spec: specs.EnvironmentSpec) -> specs.EnvironmentSpec:
        inner = spec._replace(observation=self._standardizer(spec).output_spec())
        return inner if spec.action_mask is None else inner.with_action_mask()

    def make_policy(self, spec: specs.EnvironmentSpec) -> Policy:
        return self._standardizer(spec).policy(self.inner.make_policy(self._inner_spec(spec)))

    def make_learner(self, spec: specs.EnvironmentSpec) -> Learner:
        return self._standardizer(spec).learner(self.inner.make_learner(self._inner_spec(spec)))
