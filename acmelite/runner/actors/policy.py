"""A builder's policy, compiled, on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from acmelite import specs, trees
from acmelite.builder import Builder
from acmelite.errors import SpecError
from acmelite.experience import PolicyInput, Records
from acmelite.runner import jax_setup, plain_trees, stacking
from acmelite.trees import Tree


class Acting:
    """Acts in `size` environments. By default on the CPU, so that placement changes no bit."""

    def __init__(
        self,
        builder: Builder,
        spec: specs.EnvironmentSpec,
        how: jax_setup.Compute,
        size: int,
        device: Any = None,
    ) -> None:
        self._policy, self._spec, self._size = plain_trees.policy_of(builder, spec), spec, size
        self._records_carry = builder.make_rollout().record_carry
        self._device = device or jax.local_devices(backend="cpu")[0]
        self._compute = jax_setup.for_acting(how, self._device)
        self._step = jax_setup.Compiled("the policy", self._act, self._compute, self._device)
        with jax_setup.tracing(self._compute, self._device):
            self.initial_carry = jax.tree.map(np.array, self._policy.initial_carry(size))

    def _act(
        self, params: Tree, carry: Tree, observations: Sequence[Tree], numbers: Any, reward: Any
    ) -> Tree:
        episode_step, index, step = (numbers[:, column].astype(np.int32) for column in range(3))
        seen = observations[0]
        if self._spec.frame_stack > 1:
            seen = stacking.stack(observations, episode_step)
        inputs = PolicyInput(seen, reward, episode_step == 0, index, step)
        keys = jax_setup.keys_from(numbers[:, 3:])
        action, extras, carry = self._policy.act(params, carry, inputs, keys)
        return self._conforming(action), extras, carry

    def _conforming(self, action: Tree) -> Tree:
        wanted = specs.zeros(self._spec.action, self._size)
        shapes = [trees.map_leaves(lambda x: str(list(x.shape)), tree) for tree in (wanted, action)]
        if shapes[0] != shapes[1]:
            raise SpecError(
                f"The policy must return actions of shape {shapes[0]}, but returned {shapes[1]}."
            )
        return trees.map_leaves(lambda like, x: x.astype(like.dtype), wanted, action)

    def load(self, params: Tree) -> Tree:
        return jax.device_put(params, self._device)

    def __call__(
        self, params: Tree, carry: Tree, observations: Sequence[Tree], numbers: Any, reward: Any
    ) -> tuple[Tree, Tree, Tree]:
        """Returns the action, the extras and the next carry.

        `observations` are the latest `frame_stack`. `numbers` is uint32 [size, 5]: the episode's
        step, the environment's index, its step, and a key. One array is quicker to pass than four.
        """
        outputs = self._step(params, carry, tuple(observations), numbers, reward)
        return jax.tree.map(np.asarray, outputs)

    def recorded(self, carry: Tree) -> Tree:
        return carry if self._records_carry else ()

    def record(self, params: Tree) -> Records:
        """One record of zeros, with the shapes that this policy produces."""
        observations = (specs.zeros(self._spec.observation, self._size),) * self._spec.frame_stack
        numbers, reward = np.zeros((self._size, 5), np.uint32), np.zeros(self._size, np.float32)
        with jax_setup.tracing(self._compute, self._device):
            outputs = jax.eval_shape(
                self._act, params, self.initial_carry, observations, numbers, reward
            )
        action, extras, carry = jax.tree.map(lambda x: np.zeros(x.shape[1:], x.dtype), outputs)
        scalars = (np.zeros((), dtype) for dtype in (np.float32, np.float32, np.int32, bool))
        observation = specs.zeros(self._spec.observation)
        return Records(self.recorded(carry), action, extras, observation, *scalars)
