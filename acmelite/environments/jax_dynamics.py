"""The ticks of a batch of JAX environments, as pure functions of plain arrays.

As everywhere in a run, an environment takes one step in a tick, or starts an episode if it has
ended one. An episode has a seed, and the key of each of its steps is that seed and the step.
"""

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs as dm_specs
from gymnasium.spaces import Box, Dict, Space, Tuple

from acmelite import masks, specs, trees
from acmelite.environments import jax_checks, spaces
from acmelite.environments.base import MaskSource
from acmelite.environments.jax_factory import Functions
from acmelite.errors import RunError, SpecError
from acmelite.experience import Array, MaskedObservation
from acmelite.trees import Tree

_STEP_RESULTS = ("state", "observation", "reward", "terminated", "truncated")


class Tick(NamedTuple):
    """Environments after a tick. Every leaf is [B, ...]."""

    state: list[Array]  # The leaves of the environment's own state. A random key is its data.
    seed: Array  # Of the episode.
    observation: Tree
    reward: Array
    discount: Array
    episode_step: Array
    last: Array


class Fault(enum.IntEnum):
    """What can be wrong with a tick's values. Compiled code cannot raise, so it returns these."""

    NONE = 0
    REWARD = 1
    OBSERVATION = 2
    CATEGORY = 3
    NO_LEGAL_ACTION = 4


_COMPLAINTS = {
    Fault.REWARD: "gave a reward that is NaN or infinite",
    Fault.OBSERVATION: "gave an observation that is NaN or infinite",
    Fault.CATEGORY: "gave an observation outside its Discrete or MultiDiscrete space",
    Fault.NO_LEGAL_ACTION: "gave an action mask that allows no action, in an episode that goes on",
}


def raise_first_fault(faults: np.ndarray, indices: Sequence[int], first_tick: int) -> None:
    """`faults` are [environments, ticks], of the environments with those indices."""
    if faults.any():
        tick, row = np.argwhere(faults.T)[0]
        raise RunError(
            f"Environment {indices[row]} {_COMPLAINTS[Fault(faults[row, tick])]}, at its step "
            f"{first_tick + tick}. Correct the environment; the same command then goes on from "
            "the last good checkpoint."
        )


def where_rows(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """Chooses between two trees of [B, ...] arrays, by a [B] condition."""

    def choose(one: Array, other: Array) -> Array:
        return jnp.where(condition.reshape(-1, *[1] * (other.ndim - 1)), one, other)

    return jax.tree.map(choose, if_true, if_false)


def _key(seed: Array, episode_step: Array) -> jax.Array:
    data = jnp.stack([seed, episode_step.astype(np.uint32)])
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def _is_key(leaf: Array) -> bool:
    return bool(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _plain_leaves(state: Tree) -> list[Array]:
    return [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(state)]


def _own_action(space: Space, action: Tree) -> Tree:
    """The member of `space` that an agent's action stands for."""
    if isinstance(space, Dict):
        return {key: _own_action(child, action[key]) for key, child in space.items()}
    if isinstance(space, Tuple):
        return tuple(_own_action(child, part) for child, part in zip(space, action, strict=True))
    if not spaces.starts_at_zero(space):
        action = action + spaces.start_of(space)
    if isinstance(space, Box) and action.dtype != bool:
        action = jnp.clip(action, space.low, space.high).astype(action.dtype)
    return action


def _in_any_element(is_wrong: Array) -> Array:
    """From [B, ...] to [B]."""
    return is_wrong.any(axis=tuple(range(1, is_wrong.ndim)))


class Dynamics:
    """Traces the functions when it is made, and raises if they do not keep to their spaces."""

    def __init__(self, functions: Functions, name: str, uses_action_masks: bool) -> None:
        self._functions = functions
        self._name = name
        self.spec = specs.EnvironmentSpec(
            observation=spaces.spec_of(functions.observation_space, "observation"),
            action=spaces.spec_of(functions.action_space, "action"),
            in_jax=True,
        )
        self.mask_source = self._find_mask_source()
        if uses_action_masks and self.mask_source is not None:
            self.spec = self.spec.with_action_mask()
        self._key_kinds: list[Tree] = []  # For each leaf of the state, if it is a random key.
        seeds = jax.ShapeDtypeStruct((1,), np.uint32)
        self._template = jax.eval_shape(self._survey_state, np.uint32(0))
        tick = jax.eval_shape(self.start, seeds)
        arguments = tick, specs.zeros(self.spec.action, 1), seeds
        jax_checks.require_one_program(self.advance, arguments, name)

    def _find_mask_source(self) -> MaskSource | None:
        if not masks.choice_counts(self.spec.action):
            return None
        if self._functions.legal_actions is not None:
            return MaskSource.STATE
        return MaskSource.OBSERVATION if masks.is_in(self.spec.observation) else None

    # One environment.

    def _reset(self, seed: Array) -> tuple[Tree, Tree]:
        title = f"reset of {self._name}"
        arguments = {"key": _key(seed, jnp.int32(0))}
        state, observation = jax_checks.call(
            self._functions.reset, title, arguments, ("state", "observation")
        )
        state = jax_checks.first_state(state, f"In {title}, state")
        return state, self._observed(state, observation, f"In {title}, observation")

    def _survey_state(self, seed: Array) -> Tree:
        state, _ = self._reset(seed)
        self._key_kinds = [
            jax.random.key_impl(leaf) if _is_key(leaf) else None for leaf in jax.tree.leaves(state)
        ]
        return state

    def _own_state(self, leaves: list[Array]) -> Tree:
        """Undoes `_plain_leaves`."""
        typed = [
            leaf if kind is None else jax.random.wrap_key_data(leaf, impl=kind)
            for leaf, kind in zip(leaves, self._key_kinds, strict=True)
        ]
        return jax.tree.unflatten(jax.tree.structure(self._template), typed)

    def _observed(self, state: Tree, value: Tree, title: str) -> Tree:
        own_spec = masks.without(self.spec.observation)
        space = self._functions.observation_space
        observation = jax_checks.observation(space, own_spec, value, title)
        if self.spec.action_mask is None:
            return observation
        legal_actions = self._functions.legal_actions
        given = legal_actions(state) if legal_actions else observation[masks.KEY]
        mask = jnp.concatenate([part.ravel() != 0 for part in trees.leaves(given)])
        if mask.shape != self.spec.action_mask.shape:
            raise SpecError(
                f"The action mask of {self._name} has {mask.size} entries, and needs "
                f"{self.spec.action_mask.shape[0]}: one for each value of the action. To ignore "
                "the masks, add --noaction_masks."
            )
        return MaskedObservation(observation, mask)

    def _start_one(self, seed: Array) -> Tick:
        state, observation = self._reset(seed)
        return Tick(
            state=_plain_leaves(state),
            seed=seed,
            observation=observation,
            reward=jnp.float32(0),
            discount=jnp.float32(1),
            episode_step=jnp.int32(0),
            last=jnp.bool_(False),
        )

    def _step_one(self, tick: Tick, action: Tree) -> Tick:
        title = f"step of {self._name}"
        episode_step = tick.episode_step + 1
        arguments = {
            "state": self._own_state(tick.state),
            "action": _own_action(self._functions.action_space, action),
            "key": _key(tick.seed, episode_step),
        }
        state, observation, reward, terminated, truncated = jax_checks.call(
            self._functions.step, title, arguments, _STEP_RESULTS
        )
        state = jax_checks.next_state(state, self._template, f"In {title}, state")
        observation = self._observed(state, observation, f"In {title}, observation")
        terminated = jax_checks.flag(terminated, f"In {title}, terminated")
        last = terminated | jax_checks.flag(truncated, f"In {title}, truncated")
        if isinstance(observation, MaskedObservation):
            # An episode's last state needs no legal action, and its value must be a number.
            mask = observation.action_mask
            allows_all = terminated | (last & ~self._leaves_a_choice(mask))
            observation = observation._replace(action_mask=mask | allows_all)
        return Tick(
            state=_plain_leaves(state),
            seed=tick.seed,
            observation=observation,
            reward=jax_checks.reward(reward, f"In {title}, the reward"),
            discount=1 - terminated.astype(np.float32),
            episode_step=episode_step,
            last=last,
        )

    def _leaves_a_choice(self, mask: Array) -> Array:
        """Whether each element of the action has a legal value, by a [..., A] mask."""
        ends = np.cumsum(masks.choice_counts(self.spec.action))
        by_element = jnp.split(mask, ends[:-1], axis=-1)
        return functools.reduce(jnp.logical_and, [part.any(axis=-1) for part in by_element])

    # A batch of environments.

    def start(self, seeds: Array) -> Tick:
        """Starts an episode in each environment, from its uint32 seed."""
        return jax.vmap(self._start_one)(seeds)

    def advance(self, tick: Tick, actions: Tree, seeds: Array) -> Tick:
        """The next tick. Where an episode has ended, one starts from the seed instead of a step."""
        stepped = jax.vmap(self._step_one)(tick, actions)
        return where_rows(tick.last, self.start(seeds), stepped)

    @functools.cached_property
    def compiled_advance(self) -> "jax.stages.Wrapped":
        """`advance` with its `faults`, for callers that take one tick at a time."""

        def advance(tick: Tick, actions: Tree, seeds: Array) -> tuple[Tick, Array]:
            tick = self.advance(tick, actions, seeds)
            return tick, self.faults(tick.observation, tick.reward)

        return jax.jit(advance)

    def faults(self, observation: Tree, reward: Array) -> Array:
        """A `Fault` for each of N observations and rewards, as int8 [N]."""
        faults = jnp.where(jnp.isfinite(reward), Fault.NONE, Fault.REWARD)
        own_spec = masks.without(self.spec.observation)
        pairs = zip(trees.leaves(own_spec), trees.leaves(masks.without(observation)), strict=True)
        for spec, leaf in pairs:
            if spec.dtype.kind == "f":
                faults = jnp.where(_in_any_element(~jnp.isfinite(leaf)), Fault.OBSERVATION, faults)
            elif isinstance(spec, (dm_specs.DiscreteArray, specs.MultiDiscrete)):
                is_outside = (leaf < 0) | (leaf > spec.maximum)
                faults = jnp.where(_in_any_element(is_outside), Fault.CATEGORY, faults)
        if isinstance(observation, MaskedObservation):
            has_choice = self._leaves_a_choice(observation.action_mask)
            faults = jnp.where(has_choice, faults, Fault.NO_LEGAL_ACTION)
        return faults.astype(np.int8)

    def blank_tick(self, size: int) -> Tick:
        """Zeros in the shapes of a tick of that many environments."""
        shapes = jax.eval_shape(self.start, jax.ShapeDtypeStruct((size,), np.uint32))
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
