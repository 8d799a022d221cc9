"""dm_env environments."""

import dataclasses
from collections.abc import Callable
from typing import Any

import dm_env
import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs, trees
from acmelite.environments import base, serial, spaces
from acmelite.errors import ConfigError, SpecError


def _is_range(spec: dm_specs.Array) -> bool:
    return isinstance(spec, dm_specs.BoundedArray) and not spec.shape and spec.dtype.kind in "iu"


def _action_spec(spec: dm_specs.Array) -> dm_specs.Array:
    if _is_range(spec):
        return spaces.spec_of_range(spec)
    return specs.narrow(spec)


def _to_action(spec: dm_specs.Array, value: Any) -> Any:
    if _is_range(spec):
        return spec.dtype.type(int(value) + int(spec.minimum))
    action = np.array(value, spec.dtype)
    bounded = isinstance(spec, dm_specs.BoundedArray)
    return np.clip(action, spec.minimum, spec.maximum) if bounded else action


class _DmAdapter(serial.Adapter):
    """dm_env takes its seed in the constructor, so a seeded reset builds the environment anew."""

    def __init__(self, make: Callable[[int], dm_env.Environment]) -> None:
        self._make, self.environment = make, make(0)
        observation, self._actions = (
            self.environment.observation_spec(),
            self.environment.action_spec(),
        )
        for tree, field in ((observation, "observation"), (self._actions, "action")):
            for name, leaf in trees.named_leaves(tree, field):
                if not isinstance(leaf, dm_specs.Array) or leaf.dtype.kind not in "biuf":
                    raise SpecError(
                        f"{name} has the spec {leaf}, but acmelite needs arrays of numbers. "
                        "Wrap the environment to convert or drop it."
                    )
        self.spec = specs.EnvironmentSpec(
            trees.map_leaves(specs.narrow, observation),
            trees.map_leaves(_action_spec, self._actions),
        )

    def reset(self, seed: int | None) -> trees.Tree:
        if seed is not None:
            self.environment.close()
            self.environment = self._make(seed)
        return self.environment.reset().observation

    def step(self, action: trees.Tree) -> tuple[trees.Tree, Any, float, bool]:
        step = self.environment.step(trees.map_leaves(_to_action, self._actions, action))
        return step.observation, step.reward, step.discount, step.last()


@dataclasses.dataclass
class _DmEnv(base.EnvironmentFactory):
    make: Callable[[int], dm_env.Environment]
    name: str

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        return serial.SerialEnvironments(lambda: _DmAdapter(self.make), indices)


def from_dm_env(
    make: Callable[[int], dm_env.Environment], name: str | None = None
) -> base.EnvironmentFactory:
    """Environments from `make(seed)`."""
    if not callable(make):
        raise ConfigError(
            "from_dm_env needs a function that makes an environment from a seed, as it makes "
            "several. Pass `lambda seed: MyEnvironment(seed=seed)`."
        )
    return _DmEnv(make, name or base.name_of(make))
