"""dm_env environments."""

import dataclasses
from collections.abc import Callable

import dm_env

from acmelite import masks, specs, trees
from acmelite.environments import base, masking, serial
from acmelite.errors import ConfigError
from acmelite.trees import Tree


class _DmAdapter(serial.Adapter):
    """dm_env takes its seed in the constructor, so a seeded reset builds the environment anew."""

    def __init__(self, make: Callable[[int], dm_env.Environment]) -> None:
        self._make = make
        self.environment = make(0)
        self._actions = self.environment.action_spec()
        # A run shows its agent a dm_env's observations as they are, and stacks none of them.
        self.spec = specs.of_dm_env(self.environment).without_action_mask()._replace(frame_stack=1)

    def observe(self, observation: Tree) -> Tree:
        """A dm_env has no info. The mask of a `MaskedObservation` is passed on as if from one."""
        mask = masks.of(observation)
        self.info = None if mask is None else {masks.KEY: mask}
        return masks.without(observation)

    def reset(self, seed: int | None) -> Tree:
        if seed is not None:
            self.environment.close()
            self.environment = self._make(seed)
        return self.observe(self.environment.reset().observation)

    def step(self, action: Tree) -> serial.Step:
        step = self.environment.step(trees.map_leaves(specs.to_own_action, self._actions, action))
        return serial.Step(self.observe(step.observation), step.reward, step.discount, step.last())


@dataclasses.dataclass
class _DmEnv(masking.MaskingFactory):
    make: Callable[[int], dm_env.Environment]
    name: str

    def create_unmasked(self, indices: range) -> base.VectorEnvironment:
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
    return _DmEnv(make, base.name_of(make, name))
