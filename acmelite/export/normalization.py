"""Gymnasium's NormalizeObservation inside a model. An agent's own statistics are parameters."""

from typing import NamedTuple

import numpy as np
from dm_env import specs as dm_specs

from acmelite import masks, specs
from acmelite.environments import normalizers
from acmelite.errors import ConfigError
from acmelite.runner.evaluation.saved_policy import Stored

_EPSILON = 1e-8  # The wrapper's default.


class Normalization(NamedTuple):
    """The policy gets `(observation - mean) / deviation`."""

    mean: np.ndarray
    deviation: np.ndarray


def _is_wrappers_own_space(spec: object, moments: normalizers.Moments) -> bool:
    if not isinstance(spec, dm_specs.Array) or spec.shape != moments.mean.shape:
        return False
    return spec.dtype.kind == "f" and bool(np.isinf(specs.limits(spec)).all())


def of(stored: Stored) -> Normalization | None:
    """None if the run had no such wrapper."""
    statistics = stored.part.get("statistics", {})
    found = [each for name, each in statistics.items() if name.startswith(normalizers.OBSERVATION)]
    if not found:
        return None
    moments = found[0]
    if len(found) > 1 or not _is_wrappers_own_space(
        masks.without(stored.spec.observation), moments
    ):
        raise ConfigError(
            f"Another wrapper changes the observations after {normalizers.OBSERVATION}, so the "
            "model cannot do that wrapper's work. Add --nonormalize, or normalize=False in Python, "
            "and give the model observations that have passed all the wrappers."
        )
    deviation = np.sqrt(moments.variance + _EPSILON)
    return Normalization(moments.mean.astype(np.float32), deviation.astype(np.float32))
