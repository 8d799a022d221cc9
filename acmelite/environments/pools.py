"""envpool's C++ environments, with the settings that envpool gives them."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees
from acmelite.environments import base, spaces
from acmelite.errors import ConfigError
from acmelite.system import activity, extras


def _envpool() -> Any:
    return extras.load("envpool", "An envpool: environment", "envpool")


def _has_channels_first(spec: dm_specs.Array) -> bool:
    return spec.dtype == np.uint8 and len(spec.shape) == 3 and spec.shape[0] < min(spec.shape[1:])


def _channels_last(spec: dm_specs.Array) -> dm_specs.Array:
    if not _has_channels_first(spec):
        return spec
    return dm_specs.Array((*spec.shape[1:], spec.shape[0]), np.uint8)


def _converted(spec: dm_specs.Array, batch: np.ndarray) -> np.ndarray:
    batch = batch.transpose(0, 2, 3, 1) if _has_channels_first(spec) else batch
    return np.array(batch, spec.dtype, order="C")


def _clipped(spec: Any, batch: np.ndarray) -> np.ndarray:
    return batch.clip(spec.minimum, spec.maximum)


class _Pool(base.VectorEnvironment):
    """A pool takes its seed when it is built, and resets on the next step, as the runner does."""

    def __init__(self, task: str, indices: range, threads: int) -> None:
        self._task, self._size, self._threads = task, len(indices), min(threads, len(indices))
        self._name, self._pool = f"environments {indices[0]}-{indices[-1]}", None
        described = _envpool().make_spec(task)
        self._observation = spaces.spec_of(described.gymnasium_observation_space, "observation")
        self.spec = specs.EnvironmentSpec(
            trees.map_leaves(_channels_last, self._observation),
            spaces.spec_of(described.gymnasium_action_space, "action"),
        )

    def advance(
        self, actions: trees.Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> base.VectorStep:
        step, seed = base.VectorStep.starting(None, self._size), resets.get(0)
        if seed is not None:  # With no reseed period, all get their seed at once.
            with activity.doing(f"resetting {self._name}"):
                options = {"num_envs": self._size, "num_threads": self._threads, "seed": seed // 2}
                self._pool = pool = _envpool().make_gymnasium(self._task, **options)
                observation, _ = pool.reset()
        else:
            assert self._pool is not None
            with activity.doing(f"stepping {self._name}"):
                outcome = self._pool.step(trees.map_leaves(_clipped, self.spec.action, actions))
            observation, step.reward[:], terminated, truncated, _ = outcome
            step.discount[terminated], step.last[:] = 0, terminated | truncated
        return step._replace(
            observation=trees.map_leaves(_converted, self._observation, observation)
        )

    def close(self) -> None:
        self._pool = None


class EnvPool(base.EnvironmentFactory):
    native = True
    follows_its_seed = True

    def __init__(self, task: str) -> None:
        known = _envpool().list_all_envs()
        if task not in known:
            nearest = " or ".join(difflib.get_close_matches(task, known))
            hint = f"Did you mean {nearest}?" if nearest else "envpool.list_all_envs() names them."
            raise ConfigError(f"envpool has no environment {task!r}. {hint}")
        self._task, self.name = task, f"envpool:{task}"

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        return _Pool(self._task, indices, threads)
