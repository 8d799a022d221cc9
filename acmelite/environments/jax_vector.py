"""JAX environments stepped one tick at a time, for evaluation and for loops of your own."""

from collections.abc import Collection, Mapping

import jax
import numpy as np

from acmelite import seeding
from acmelite.environments import jax_dynamics, jax_start
from acmelite.environments.base import VectorEnvironment, VectorStep
from acmelite.system import activity
from acmelite.trees import Tree


class JaxEnvironments(VectorEnvironment):
    """They run on the CPU, as the evaluation policy does, so that placement changes no bit."""

    def __init__(self, dynamics: jax_dynamics.Dynamics, indices: range) -> None:
        self.spec = dynamics.spec
        self._dynamics = dynamics
        self._indices = indices
        with jax_start.as_in_a_run():
            self._device = jax.local_devices(backend="cpu")[0]
        self._tick = dynamics.blank_tick(len(indices))
        self._tick_count = 0

    def advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep:
        restarts = np.zeros(len(self._indices), bool)
        seeds = np.zeros(len(self._indices), np.uint32)
        for row, seed in resets.items():
            restarts[row] = True
            if seed is None:  # The last episode's seed decides the next one's.
                seed = seeding.integer(int(self._tick.seed[row]), seeding.Purpose.ENVIRONMENT)
            seeds[row] = seed % 2**32
        before = self._tick._replace(last=restarts)
        with activity.doing("stepping environments"), jax.default_device(self._device):
            result = self._dynamics.compiled_advance(before, actions, seeds)
            tick, faults = jax.tree.map(np.array, result)
        faults[list(idle)] = jax_dynamics.Fault.NONE
        jax_dynamics.raise_first_fault(faults[:, None], self._indices, self._tick_count)
        self._tick = tick
        self._tick_count += 1
        return VectorStep(tick.observation, tick.reward.astype(float), tick.discount, tick.last)

    def close(self) -> None:
        """They hold nothing but arrays."""
