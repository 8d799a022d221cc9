"""Random keys as pure functions of the seed and of counters, never of a process or a clock."""

import enum

import numpy as np
from numpy.typing import ArrayLike


class Purpose(enum.IntEnum):
    """Keeps the streams apart. Stored runs depend on these values."""

    ENVIRONMENT = 1
    POLICY = 2
    PARAMETERS = 3
    LEARNER = 4
    TABLE = 5
    EVALUATION = 6


def _mix(x: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def key_data(seed: int, purpose: Purpose, index: ArrayLike = 0, step: ArrayLike = 0) -> np.ndarray:
    """Threefry key data, uint32 [..., 2], where `index` and `step` broadcast to [...]."""
    state = np.zeros(1, np.uint64)
    for part in (seed, int(purpose), index, step):
        state = _mix(state ^ np.asarray(part, np.uint64)[..., None])
    return state.view(np.uint32)


def integer(seed: int, purpose: Purpose, index: int = 0, step: int = 0) -> int:
    """A seed of 31 bits, which every environment accepts."""
    return int(key_data(seed, purpose, index, step)[0]) >> 1
