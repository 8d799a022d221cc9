"""Environments that are pure JAX functions. This module does not import JAX itself."""

import abc
import copy
import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import gymnasium

from acmelite.environments import base, jax_start
from acmelite.errors import ConfigError
from acmelite.experience import Array
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

if TYPE_CHECKING:
    from acmelite.environments.jax_dynamics import Dynamics

Reset = Callable[[Array], tuple[Tree, Tree]]
"""`(key) -> state, observation`"""

Step = Callable[[Tree, Tree, Array], tuple[Tree, Tree, Array, Array, Array]]
"""`(state, action, key) -> state, observation, reward, terminated, truncated`"""


class Functions(NamedTuple):
    """One environment."""

    reset: Reset
    step: Step
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    legal_actions: Callable[[Tree], Array] | None = None  # From the state.


class JaxFactory(base.EnvironmentFactory):
    """A run compiles its `dynamics` together with the policy. Evaluation uses `create`."""

    reseed_period = 1
    follows_its_seed = True

    _dynamics: "Dynamics | None" = None

    @abc.abstractmethod
    def functions(self) -> Functions: ...

    def __getstate__(self) -> dict[str, object]:
        """A copy may use action masks differently, and compiled code cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_dynamics"}

    def dynamics(self) -> "Dynamics":
        """The functions, checked against their spaces."""
        from acmelite.environments.jax_dynamics import Dynamics

        if self._dynamics is None:
            with jax_start.as_in_a_run():
                self._dynamics = Dynamics(self.functions(), self.name, self.uses_action_masks)
            self.mask_source = self._dynamics.mask_source
        return self._dynamics

    def read_spec(self) -> EnvironmentSpec:
        return self.dynamics().spec

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        from acmelite.environments.jax_vector import JaxEnvironments

        return JaxEnvironments(self.dynamics(), indices)

    def found_as(self, name: str) -> "JaxFactory":
        """The factory under the name with which `environments.make` finds it again."""
        factory = copy.copy(self)
        factory.name = name
        factory.is_found_by_name = True
        return factory


@dataclasses.dataclass
class _OwnFunctions(JaxFactory):
    reset: Reset
    step: Step
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    name: str

    def functions(self) -> Functions:
        return Functions(self.reset, self.step, self.observation_space, self.action_space)


def from_jax(
    reset: Reset,
    step: Step,
    observation_space: gymnasium.Space,
    action_space: gymnasium.Space,
    name: str | None = None,
) -> base.EnvironmentFactory:
    """Environments from the pure JAX functions of one environment. A run compiles them.

    Args:
      reset: `reset(key)` returns `state, observation`. The state is any tree of arrays.
      step: `step(state, action, key)` returns `state, observation, reward, terminated, truncated`.
        It need not reset: the run does that after an episode's last step.
      observation_space: a Gymnasium space.
      action_space: a Gymnasium space.
      name: for logs and reports. By default it is the name of `step`.
    """
    for role, function in (("reset", reset), ("step", step)):
        if not callable(function):
            raise ConfigError(
                f"from_jax needs a function as {role}, not a {type(function).__name__}. Call "
                "from_jax(reset, step, observation_space, action_space)."
            )
    for role, space in (("observation_space", observation_space), ("action_space", action_space)):
        if not isinstance(space, gymnasium.Space):
            raise ConfigError(
                f"from_jax needs a Gymnasium space as {role}, not {space!r}. Give one such as "
                "gymnasium.spaces.Discrete(2) or gymnasium.spaces.Box(-1, 1, (4,))."
            )
    return _OwnFunctions(reset, step, observation_space, action_space, base.name_of(step, name))
