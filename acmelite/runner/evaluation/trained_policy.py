"""A saved policy that acts in one environment, in a program of the user's."""

import os
from typing import Any

import numpy as np

from acmelite import seeding, specs, trees
from acmelite.builder import Builder
from acmelite.runner.actors.policy import Acting
from acmelite.runner.evaluation.saved_policy import Stored, environment_of, load, local_compute
from acmelite.trees import Tree


class TrainedPolicy:
    """Acts as in the run's last environment, where a ladder of rates explores least.

    `params` are its parameters, and `config` is the run's.
    """

    def __init__(self, stored: Stored, seed: int) -> None:
        builder, self._spec = stored.builder, stored.spec
        self.params, self.config = stored.params, stored.config
        self._acting, self._seed = Acting(builder, self._spec, local_compute(), size=1), seed
        self._params, self._steps = self._acting.load(self.params), 0
        self._index = builder.make_rollout().num_environments - 1
        self.reset()

    def environment(self, seed: int = 0) -> Any:
        """The run's environment, as a dm_env, if the run was given it by name."""
        return environment_of(self.config).single(seed)

    def reset(self) -> None:
        """Call it when an episode starts."""
        self._carry, self._episode_step = self._acting.initial_carry, 0
        self._observations = [specs.zeros(self._spec.observation, 1)] * self._spec.frame_stack

    def __call__(self, observation: Tree, reward: float | None = None) -> Tree:
        """Chooses an action. For Atari, `observation` is one frame: the policy keeps the stack."""
        newest = specs.zeros(self._spec.observation, 1)
        specs.write(self._spec.observation, observation, newest, 0, "observation")
        self._observations = [*self._observations[1:], newest]
        key = seeding.key_data(self._seed, seeding.Purpose.POLICY, 0, self._steps)
        numbers = np.array([[self._episode_step, self._index, self._steps, *key]], np.uint32)
        rewards = np.array([reward or 0], np.float32)
        action, _, self._carry = self._acting(
            self._params, self._carry, self._observations, numbers, rewards
        )
        self._steps, self._episode_step = self._steps + 1, self._episode_step + 1
        return trees.map_leaves(lambda leaf: leaf[0], action)


def load_policy(
    run_dir: str | os.PathLike[str], builder: Builder | None = None, *, seed: int = 0
) -> TrainedPolicy:
    """The policy of the run's latest whole checkpoint. The run may still be going."""
    return TrainedPolicy(load(run_dir, builder), seed)
