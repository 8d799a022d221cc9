"""envpool's C++ environments, by default with the settings that envpool gives them."""

from collections.abc import Collection, Mapping
from types import ModuleType

import gymnasium
import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees
from acmelite.environments import base, infos, keywords, spaces
from acmelite.errors import ConfigError, did_you_mean
from acmelite.system import activity, extras
from acmelite.trees import Tree

_SET_BY_THE_RUN = ("num_envs", "batch_size", "num_threads", "seed")


def _envpool() -> ModuleType:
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


def _clipped(spec: dm_specs.BoundedArray, batch: np.ndarray) -> np.ndarray:
    return batch.clip(spec.minimum, spec.maximum)


class _Pool(base.VectorEnvironment):
    """A pool takes its seed when it is built, and resets on the next step, as the runner does."""

    def __init__(
        self,
        task: str,
        env_kwargs: keywords.Keywords,
        frame_stack: int,
        indices: range,
        threads: int,
    ) -> None:
        """With a `frame_stack` above 1, the pool gives single frames and the runner stacks them."""
        self._task = task
        self._size = len(indices)
        self._threads = min(threads, self._size)
        self._name = base.name_of_group(indices)
        self._pool: gymnasium.vector.VectorEnv | None = None  # Until there is a seed.
        self._options = env_kwargs | {"stack_num": 1} if frame_stack > 1 else env_kwargs
        described = _envpool().make_spec(task, **self._options)
        self._own_observation = spaces.spec_of(described.gymnasium_observation_space, "observation")
        observation = trees.map_leaves(_channels_last, self._own_observation)
        if frame_stack > 1:
            observation = dm_specs.Array(observation.shape[:2], np.uint8)
        action = spaces.spec_of(described.gymnasium_action_space, "action")
        self.spec = specs.EnvironmentSpec(observation, action, frame_stack)

    def advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> base.VectorStep:
        step = base.VectorStep.starting(None, self._size)
        seed = resets.get(0)
        if seed is not None:  # With no reseed period, all get their seed at once.
            with activity.doing(f"resetting {self._name}"):
                self._pool = self._build(seed)
                observation, _ = self._pool.reset()
        else:
            assert self._pool is not None
            clipped = trees.map_leaves(_clipped, self.spec.action, actions)
            with activity.doing(f"stepping {self._name}"):
                observation, reward, terminated, truncated, info = self._pool.step(clipped)
            step.fill(reward, terminated, truncated)
            step = step._replace(infos=infos.of_last_rows(info, step.last))
        observation = trees.map_leaves(_converted, self._own_observation, observation)
        if self.spec.frame_stack > 1:
            observation = observation[..., 0]
        return step._replace(observation=observation)

    def _build(self, seed: int) -> gymnasium.vector.VectorEnv:
        return _envpool().make_gymnasium(
            self._task,
            num_envs=self._size,
            num_threads=self._threads,
            seed=seed // 2,  # envpool adds each environment's index, and the sum must fit 31 bits.
            **self._options,
        )

    def close(self) -> None:
        self._pool = None


def _settings(task: str, env_kwargs: keywords.Keywords) -> Tree:
    """envpool's named tuple of all the task's settings."""
    known = _envpool().make_spec(task).config._fields
    for name in env_kwargs:
        if name not in known:
            offered = [each for each in known if each not in _SET_BY_THE_RUN]
            raise ConfigError(
                f"envpool:{task} has no argument {name!r}. {did_you_mean(name, offered)}Correct "
                f"--env_kwargs. It takes: {', '.join(offered)}."
            )
    try:
        return _envpool().make_spec(task, **env_kwargs).config
    except TypeError:
        raise ConfigError(
            f"envpool:{task} refuses the type of a value in {keywords.as_text(env_kwargs)}. "
            f"Correct --env_kwargs. envpool.make_spec({task!r}).config shows the defaults."
        ) from None


class EnvPool(base.EnvironmentFactory):
    native = True
    follows_its_seed = True

    def __init__(self, task: str, env_kwargs: keywords.Keywords | None = None) -> None:
        known = _envpool().list_all_envs()
        if task not in known:
            raise ConfigError(
                f"envpool has no environment {task!r}. {did_you_mean(task, known, most=3)}"
                "envpool.list_all_envs() names them all."
            )
        self._task = task
        self.name = f"envpool:{task}"
        self._env_kwargs = env_kwargs or {}
        keywords.refuse_reserved(self._env_kwargs, _SET_BY_THE_RUN, self.name)
        settings = _settings(task, self._env_kwargs)
        # The runner stacks grey frames only. Under version 1 of the rules, envpool stacks all.
        self._grey_frames = settings.stack_num if getattr(settings, "gray_scale", False) else 1
        self.rules_version = 2 if self._grey_frames > 1 else 1

    def describe(self) -> dict[str, Tree]:
        return super().describe() | keywords.record(self._env_kwargs)

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        frame_stack = self._grey_frames if self.rules_version > 1 else 1
        return _Pool(self._task, self._env_kwargs, frame_stack, indices, threads)
