"""A group's unroll in JAX environments, as one pure function of the policy and the environments.

Its ticks, keys and records are those of `Actor` and `Group`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from acmelite import seeding, specs, trees
from acmelite.environments.jax_dynamics import Tick, where_rows
from acmelite.environments.jax_factory import JaxFactory
from acmelite.errors import SpecError
from acmelite.experience import Array, PolicyInput, Records
from acmelite.runner import jax_setup, plain_trees
from acmelite.runner.experiment import Experiment
from acmelite.trees import Tree


class GroupState(NamedTuple):
    """A group between two ticks. Every leaf has a row for each environment."""

    environments: Tick
    carry: Tree


class Counters(NamedTuple):
    """Where an unroll of T ticks in E environments stands in the run, and its random draws."""

    first_environment: Array  # Its index.
    first_tick: Array
    policy_keys: Array  # [T, E, 2]
    episode_seeds: Array  # [T, E] For an episode that starts at that tick.


class Played(NamedTuple):
    state: GroupState
    records: Records  # [E, T]
    faults: Array  # [E, T]


class CompiledUnroll:
    """`play` is the function to compile. The other methods give its arguments."""

    def __init__(self, experiment: Experiment) -> None:
        assert isinstance(experiment.environment, JaxFactory)
        self.dynamics = experiment.environment.dynamics()
        self._rollout = experiment.builder.make_rollout()
        self._policy = plain_trees.policy_of(experiment.builder, experiment.spec)
        self._seed = experiment.settings.seed

    def episode_seeds(self, indices: np.ndarray, ticks: ArrayLike) -> np.ndarray:
        """What `seeding.integer` gives for each pair."""
        keys = seeding.key_data(self._seed, seeding.Purpose.ENVIRONMENT, indices, ticks)
        return keys[..., 0] >> 1

    def counters(self, group: ArrayLike, first_tick: ArrayLike) -> Counters:
        """For one unroll, or for arrays of them, whose axis then comes first in each field."""
        first_environment = np.asarray(group) * self._rollout.group_size
        first_tick = np.asarray(first_tick)
        indices = first_environment[..., None, None] + np.arange(self._rollout.group_size)
        ticks = first_tick[..., None, None] + np.arange(self._rollout.unroll_length)[:, None]
        return Counters(
            first_environment=first_environment.astype(np.int32),
            first_tick=first_tick.astype(np.int32),
            policy_keys=seeding.key_data(self._seed, seeding.Purpose.POLICY, indices, ticks),
            episode_seeds=self.episode_seeds(indices, ticks),
        )

    def begin(self, episode_seeds: Array) -> GroupState:
        """Starts an episode in every environment."""
        return GroupState(self.dynamics.start(episode_seeds), self._initial_carry())

    def _initial_carry(self) -> Tree:
        return self._policy.initial_carry(self._rollout.group_size)

    def play(self, params: Tree, state: GroupState, counters: Counters) -> Played:
        """The group's next `unroll_length` ticks."""
        indices = counters.first_environment + jnp.arange(self._rollout.group_size, dtype=np.int32)
        ticks = counters.first_tick + jnp.arange(self._rollout.unroll_length, dtype=np.int32)

        def take_tick(state: GroupState, inputs: Tree) -> tuple[GroupState, Records]:
            tick, policy_keys, episode_seeds = inputs
            before = state.environments
            seen = PolicyInput(
                observation=before.observation,
                reward=before.reward,
                first=before.episode_step == 0,
                environment_index=indices,
                environment_step=jnp.full_like(indices, tick - 1),
            )
            keys = jax_setup.keys_from(policy_keys)
            action, extras, carry = self._policy.act(params, state.carry, seen, keys)
            action = self._conforming(action)
            after = self.dynamics.advance(before, action, episode_seeds)
            carry = where_rows(before.last, self._initial_carry(), carry)
            return GroupState(after, carry), self.record(after, state.carry, action, extras)

        inputs = ticks, counters.policy_keys, counters.episode_seeds
        state, records = jax.lax.scan(take_tick, state, inputs)
        records = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), records)
        faults = jax.vmap(self.dynamics.faults)(records.observation, records.reward)
        return Played(state, records, faults)

    def _conforming(self, action: Tree) -> Tree:
        wanted = specs.zeros(self.dynamics.spec.action, self._rollout.group_size)
        if jax.tree.map(np.shape, action) != jax.tree.map(np.shape, wanted):
            raise SpecError(
                f"The policy must return actions of shape {jax.tree.map(np.shape, wanted)}, but "
                f"returned {jax.tree.map(np.shape, action)}."
            )
        return trees.map_leaves(lambda like, leaf: leaf.astype(like.dtype), wanted, action)

    def record(self, tick: Tick, carry: Tree, action: Tree, extras: Tree) -> Records:
        """A tick, with the choice that led to it."""
        return Records(
            carry=carry if self._rollout.record_carry else (),
            action=action,
            extras=extras,
            observation=tick.observation,
            reward=tick.reward,
            discount=tick.discount,
            episode_step=tick.episode_step,
            last=tick.last,
        )
