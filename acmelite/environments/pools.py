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

    def __init__(self, task: str, frame_stack: int, indices: range, threads: int) -> None:
        """With a `frame_stack` above 1, the pool gives single frames and the runner stacks them."""
        self._task, self._size, self._threads = task, len(indices), min(threads, len(indices))
        self._name, self._pool = f"environments {indices[0]}-{indices[-1]}", None
        self._options = {"stack_num": 1} if frame_stack > 1 else {}
        described = _envpool().make_spec(task, **self._options)
        self._observation = spaces.spec_of(described.gymnasium_observation_space, "observation")
        observation = trees.map_leaves(_channels_last, self._observation)
        if frame_stack > 1:
            observation = dm_specs.Array(observation.shape[:2], np.uint8)
        action = spaces.spec_of(described.gymnasium_action_space, "action")
        self.spec = specs.EnvironmentSpec(observation, action, frame_stack)

    def advance(
        self, actions: trees.Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> base.VectorStep:
        step, seed = base.VectorStep.starting(None, self._size), resets.get(0)
        if seed is not None:  # With no reseed period, all get their seed at once.
            with activity.doing(f"resetting {self._name}"):
                options = {"num_envs": self._size, "num_threads": self._threads, "seed": seed // 2}
                self._pool = pool = _envpool().make_gymnasium(
                    self._task, **options, **self._options
                )
                observation, _ = pool.reset()
        else:
            assert self._pool is not None
            with activity.doing(f"stepping {self._name}"):
                outcome = self._pool.step(trees.map_leaves(_clipped, self.spec.action, actions))
            observation, step.reward[:], terminated, truncated, _ = outcome
            step.discount[terminated], step.last[:] = 0, terminated | truncated
        observation = trees.map_leaves(_converted, self._observation, observation)
        if self.spec.frame_stack > 1:
            observation = observation[..., 0]
        return step._replace(observation=observation)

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
        settings = _envpool().make_spec(task).config
        # The runner stacks grey frames only. The first rules left all stacking to envpool.
        self._grey_frames = settings.stack_num if getattr(settings, "gray_scale", False) else 1
        self.rules_version = 2 if self._grey_frames > 1 else 1

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        frame_stack = self._grey_frames if self.rules_version > 1 else 1
        return _Pool(self._task, frame_stack, indices, threads)
