"""A saved policy that acts in one environment, in a program of the user's."""

import functools
import os
import warnings
from typing import Any, NamedTuple

import dm_env
import gymnasium
import numpy as np

from acmelite import masks, seeding, specs, trees
from acmelite.builder import Builder
from acmelite.environments import spaces
from acmelite.errors import AcmeliteError, ConfigError
from acmelite.runner.actors.policy import CompiledPolicy, greedy_builder
from acmelite.runner.evaluation.saved_policy import Stored, environment_of, load, local_compute
from acmelite.runner.storage import versions
from acmelite.runner.storage.formats import RunConfig
from acmelite.runner.storage.policy_choice import Choice
from acmelite.trees import Tree


class _Spaces(NamedTuple):
    observation: gymnasium.Space[Any]
    action: gymnasium.Space[Any]


def with_own_spaces(spec: specs.EnvironmentSpec, config: RunConfig) -> specs.EnvironmentSpec:
    """A run's spec. If it does not record the environment's own spaces, the environment tells."""
    if versions.records_own_spaces(config):
        return spec
    try:
        current = environment_of(config).read_spec()
    except AcmeliteError:
        current = None
    if current and specs.describe(current[:2]) == specs.describe(spec[:2]):
        return current
    warnings.warn(
        "This run did not record where its discrete spaces start, and its environment cannot be "
        "made by name, so they are taken to start at 0. To record them, resume the run for a few "
        "steps.",
        stacklevel=5,
    )
    return spec


class TrainedPolicy:
    """Acts as in the run's last environment, where a ladder of rates explores least.

    `params` are its parameters, `actor_steps` the steps that the run had taken by then, and
    `config` is the run's. A policy that depends on `environment_step` goes on from that step.
    """

    def __init__(self, stored: Stored, seed: int, greedy: bool = False) -> None:
        self.params = stored.params
        self.actor_steps = stored.actor_steps
        self.config = stored.config
        self._statistics = stored.part.get("statistics", {})
        self._builder = stored.builder
        self._spec = stored.spec
        self._seed = seed
        self._is_greedy = greedy
        self._compute = local_compute()
        self._acting = CompiledPolicy(self._builder, self._spec, self._compute, size=1)
        self._params = self._acting.load(self.params)
        environments = self._builder.make_rollout().num_environments
        self._index = environments - 1
        self._first_step = stored.actor_steps // environments
        self._steps = 0
        self.reset()

    @functools.cached_property
    def _greedy_acting(self) -> CompiledPolicy:
        greedy = greedy_builder(self._builder)
        return CompiledPolicy(greedy, self._spec, self._compute, size=1)

    @functools.cached_property
    def _spaces(self) -> _Spaces:
        spec = with_own_spaces(self._spec, self.config)
        observation = masks.without(spec.observation)
        return _Spaces(spaces.space_of(observation), spaces.space_of(spec.action))

    def environment(self, seed: int = 0) -> dm_env.Environment:
        """The run's environment, as a dm_env for `policy(...)`, if the run was given it by name."""
        return environment_of(self.config).frozen(self._statistics).single(seed)

    def reset(self) -> None:
        """Call it when an episode starts."""
        self._carry = self._acting.initial_carry
        self._episode_step = 0
        self._observations = [specs.zeros(self._spec.observation, 1)] * self._spec.frame_stack

    def act(
        self,
        observation: Tree,
        *,
        greedy: bool | None = None,
        reward: float | None = None,
        action_mask: Tree = None,
    ) -> Tree:
        """From a value of the environment's observation space to one of its action space.

        With `greedy` it takes its best action, and otherwise it explores as in training. The
        default is what `load_policy` was given. `reward` is the last one, for a policy that reads
        it. For Atari, `observation` is one frame: the policy keeps the stack. A policy that was
        trained with action masks needs `action_mask`, unless the observation has that key.
        """
        if action_mask is not None and self._spec.action_mask is None:
            raise ConfigError(
                "This policy was trained without action masks, so it cannot obey one. Leave out "
                "action_mask, or start a new run on an environment that gives masks."
            )
        if greedy is None:
            greedy = self._is_greedy
        acting = self._greedy_acting if greedy else self._acting
        seen = spaces.from_observation(self._spaces.observation, masks.without(observation))
        mask = masks.of(observation) if action_mask is None else action_mask
        seen = specs.as_observed(self._spec, seen, mask)
        return spaces.to_action(self._spaces.action, self._step(acting, seen, reward))

    def __call__(self, observation: Tree, reward: float | None = None) -> Tree:
        """`act` for `environment()`, where discrete values count from 0 and actions get clipped."""
        acting = self._greedy_acting if self._is_greedy else self._acting
        return self._step(acting, specs.as_observed(self._spec, observation), reward)

    def _step(self, acting: CompiledPolicy, observation: Tree, reward: float | None) -> Tree:
        newest = specs.zeros(self._spec.observation, 1)
        specs.write(self._spec.observation, observation, newest, 0, "observation")
        self._observations = [*self._observations[1:], newest]
        key = seeding.key_data(self._seed, seeding.Purpose.POLICY, 0, self._steps)
        step = self._first_step + self._steps
        numbers = np.array([[self._episode_step, self._index, step, *key]], np.uint32)
        rewards = np.array([0.0 if reward is None else reward], np.float32)
        action, _, self._carry = acting(
            self._params, self._carry, self._observations, numbers, rewards
        )
        self._steps += 1
        self._episode_step += 1
        return trees.map_leaves(lambda leaf: leaf[0], action)


def load_policy(
    run_dir: str | os.PathLike[str],
    builder: Builder | str | None = None,
    *,
    seed: int = 0,
    checkpoint: Choice = "last",
    greedy: bool = False,
) -> TrainedPolicy:
    """A policy that a run has saved. The run may still be going.

    Args:
      run_dir: the run.
      builder: needed only if the run was started from Python with code of your own, or if its
        builder's module has moved. A name like "my_module:MyBuilder" gets the run's settings.
      seed: decides the policy's random choices.
      checkpoint: "last", "best" by the run's evaluations, or the step count of a snapshot.
      greedy: whether it takes its best action. Otherwise it samples, as in training.
    """
    return TrainedPolicy(load(run_dir, builder, checkpoint), seed, greedy)
