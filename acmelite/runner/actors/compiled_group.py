"""What the host keeps of a group of JAX environments: its tick, its returns and its cursor."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from acmelite.environments import jax_dynamics
from acmelite.runner.actors.actor import Episodes
from acmelite.runner.actors.compiled_unroll import GroupState
from acmelite.runner.actors.journal import Cursor


def _types(leaves: Sequence[np.ndarray]) -> list[tuple[tuple[int, ...], np.dtype]]:
    return [(leaf.shape, leaf.dtype) for leaf in leaves]


def state_at(cursor: Cursor, template: GroupState) -> GroupState | None:
    """None if the saved state does not have the shapes and dtypes of `template`."""
    leaves, structure = jax.tree.flatten(template.environments)
    if cursor.states is None or _types(cursor.states) != _types(leaves):
        return None
    return GroupState(jax.tree.unflatten(structure, cursor.states), cursor.carry)


@dataclasses.dataclass
class Scorekeeper:
    """Follows a group through its unrolls. It sums rewards in 64 bits, which JAX does not."""

    indices: range
    tick: int
    episode_return: np.ndarray

    def follow(
        self, reward: np.ndarray, episode_step: np.ndarray, last: np.ndarray, faults: np.ndarray
    ) -> Episodes:
        """Takes the [environments, ticks] arrays of an unroll. Returns the episodes that ended."""
        jax_dynamics.raise_first_fault(faults, self.indices, self.tick)
        # The returns so far go in front as one more tick. Each stretch of an episode is then a run
        # of the flattened array, and one call sums them all.
        rewards = np.column_stack([self.episode_return, reward])
        is_start = np.ones(rewards.shape, bool)
        is_start[:, 1:] = episode_step == 0
        stretches = is_start.cumsum().reshape(rewards.shape)
        returns = np.bincount(stretches.ravel(), rewards.ravel())
        self.episode_return = returns[stretches[:, -1]]
        self.tick += reward.shape[1]
        ticks, rows = last.T.nonzero()
        return Episodes(returns[stretches[rows, ticks + 1]], episode_step[rows, ticks])

    def cursor(self, state: GroupState) -> Cursor:
        """`state` is in NumPy. The cursor holds all of it, so nothing is replayed on a resume."""
        environments = state.environments
        return Cursor(
            tick=self.tick,
            anchors=self.tick - 1 - environments.episode_step.astype(np.int64),
            carry=state.carry,
            reward=environments.reward,
            episode_step=environments.episode_step,
            episode_return=self.episode_return,
            last=environments.last,
            fingerprints=np.zeros(0, np.uint32),  # They check a replay.
            states=jax.tree.leaves(environments),
        )
