"""The running statistics in Gymnasium's NormalizeObservation and NormalizeReward.

A policy works only with the statistics that it was trained with. So a run saves them, and
evaluation uses them without changing them.
"""

import collections
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, ParamSpec, TypeVar

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.wrappers.utils import RunningMeanStd

OBSERVATION = "NormalizeObservation"
REWARD = "NormalizeReward"

P = ParamSpec("P")
Environment = TypeVar("Environment")

_ObservationWrapper = wrappers.NormalizeObservation | wrappers.vector.NormalizeObservation
_RewardWrapper = wrappers.NormalizeReward | wrappers.vector.NormalizeReward


class Moments(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    samples: float


# By a normaliser's name. A second one of a kind, further inside, is "NormalizeReward 2".
Statistics = Mapping[str, Moments]


class State(NamedTuple):
    """All that one normaliser carries from one episode to the next."""

    name: str
    moments: Moments
    discounted_return: np.ndarray | None


class Normalizer:
    """One such wrapper, in one environment or around a vector of them."""

    def __init__(self, name: str, wrapper: _ObservationWrapper | _RewardWrapper) -> None:
        self.name = name
        self._wrapper = wrapper
        self._running: RunningMeanStd
        if isinstance(wrapper, _ObservationWrapper):
            self._running = wrapper.obs_rms
        else:
            self._running = wrapper.return_rms

    def state(self) -> State:
        running = self._running
        moments = Moments(np.array(running.mean), np.array(running.var), float(running.count))
        if isinstance(self._wrapper, wrappers.NormalizeReward):
            return State(self.name, moments, np.array(self._wrapper.discounted_reward))
        return State(self.name, moments, None)

    def fits(self, moments: Moments) -> bool:
        return bool(moments.mean.shape == np.shape(self._running.mean))

    def set_moments(self, moments: Moments) -> None:
        self._running.mean = np.array(moments.mean)
        self._running.var = np.array(moments.variance)
        self._running.count = moments.samples

    def restore(self, state: State) -> None:
        self.set_moments(state.moments)
        has_return = state.discounted_return is not None
        if has_return and isinstance(self._wrapper, wrappers.NormalizeReward):
            self._wrapper.discounted_reward = np.array(state.discounted_return)

    def freeze(self) -> None:
        self._wrapper.update_running_mean = False


def _inner_layers(layer: object) -> list[object]:
    if isinstance(layer, gymnasium.vector.SyncVectorEnv):
        return list(layer.envs)
    inner = getattr(layer, "env", None)
    is_environment = isinstance(inner, (gymnasium.Env, gymnasium.vector.VectorEnv))
    return [inner] if is_environment and inner is not layer else []


def _walk(layer: object, outer_kinds: list[str]) -> Iterator[Normalizer]:
    """From the outside in. `outer_kinds` lists the normalisers around `layer`."""
    if isinstance(layer, _ObservationWrapper | _RewardWrapper) and layer.update_running_mean:
        kind = OBSERVATION if isinstance(layer, _ObservationWrapper) else REWARD
        outer_kinds = [*outer_kinds, kind]
        place = outer_kinds.count(kind)
        yield Normalizer(kind if place == 1 else f"{kind} {place}", layer)
    for inner in _inner_layers(layer):
        yield from _walk(inner, outer_kinds)


def find(environment: object) -> list[Normalizer]:
    """Those that this process can reach, but not those that the user has frozen."""
    return list(_walk(environment, []))


def restore(normalizers: Sequence[Normalizer], states: Sequence[State]) -> None:
    """Does nothing if the states are of other wrappers, as after a change of the environment."""
    if [each.name for each in normalizers] == [state.name for state in states]:
        for normalizer, state in zip(normalizers, states, strict=True):
            if normalizer.fits(state.moments):
                normalizer.restore(state)


def adopt(normalizers: Iterable[Normalizer], statistics: Statistics) -> list[Normalizer]:
    """Returns the normalisers that `statistics` had moments for."""
    adopted = []
    for normalizer in normalizers:
        if normalizer.name in statistics and normalizer.fits(statistics[normalizer.name]):
            normalizer.set_moments(statistics[normalizer.name])
            adopted.append(normalizer)
    return adopted


def _freeze(environment: object, statistics: Statistics) -> None:
    found = find(environment)
    adopted = adopt(found, statistics)
    for normalizer in adopted:
        normalizer.freeze()
    for name in sorted({each.name for each in found if each not in adopted}):
        warnings.warn(
            f"The run has saved no statistics for {name}, so they start from nothing, and the "
            "policy may do worse than in training. Resume the run to gather them.",
            stacklevel=2,
        )
    if OBSERVATION in statistics and not any(each.name == OBSERVATION for each in found):
        warnings.warn(
            f"The policy was trained behind {OBSERVATION}, and this environment has none that "
            "could take the run's statistics. Wrap it as in training.",
            stacklevel=2,
        )


def freezing(make: Callable[P, Environment], statistics: Statistics) -> Callable[P, Environment]:
    """Like `make`, but the normalisers of what it makes have these statistics, and keep them."""

    def make_frozen(*args: P.args, **kwargs: P.kwargs) -> Environment:
        environment = make(*args, **kwargs)
        _freeze(environment, statistics)
        return environment

    return make_frozen


def _merged(parts: Sequence[Moments]) -> Moments:
    samples = [part.samples for part in parts]
    means = np.array([part.mean for part in parts], np.float64)
    variances = np.array([part.variance for part in parts], np.float64)
    mean = np.average(means, axis=0, weights=samples)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=samples)
    dtype = parts[0].mean.dtype
    return Moments(np.array(mean, dtype), np.array(variance, dtype), sum(samples))


def pooled(states: Iterable[State]) -> dict[str, Moments]:
    """Each environment has normalisers of its own. These are the moments of all that they saw."""
    by_name = collections.defaultdict(list)
    for state in states:
        by_name[state.name].append(state.moments)
    return {name: _merged(parts) for name, parts in by_name.items()}
