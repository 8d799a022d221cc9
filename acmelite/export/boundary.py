"""The model's first and last nodes: between the environment's own spaces and the agent's values.

They do what `environments.spaces` does for a loaded policy. They are not traced from it, as JAX
would take values of 64 bits for values of 32.
"""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs as dm_specs
from gymnasium.spaces import Box, Space

from acmelite import masks, specs, trees
from acmelite.environments import spaces
from acmelite.export.translation import programs
from acmelite.export.translation.graph import Graph, Operand, Tensor, carrier
from acmelite.trees import Tree


def names_of(tree: Tree, root: str) -> Tree:
    """For each leaf, a name like `observation.goal.0`."""
    return jax.tree.map_with_path(
        lambda path, _: ".".join([root, *(jax.tree_util.keystr((x,), simple=True) for x in path)]),
        tree,
    )


def _own_type(space: Space) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(space.shape, space.dtype)


def _shift(space: Space) -> np.ndarray:
    """What is added to the environment's value to give the agent's."""
    with np.errstate(over="ignore"):
        return np.asarray(spaces.from_observation(space, np.zeros(space.shape, space.dtype)))


def add_observation(graph: Graph, name: str, spec: dm_specs.Array) -> Tensor:
    """An input for one array of the observation."""
    space = spaces.space_of(spec)
    value = graph.add_input(name, _own_type(space))
    if not spaces.starts_at_zero(space):
        value = graph.node("Add", graph.cast(value, np.int64), _shift(space).astype(np.int64))
    if isinstance(spec, (dm_specs.DiscreteArray, specs.MultiDiscrete)):
        value = graph.cast(value, np.int64)
        low, high = (bound.astype(np.int64) for bound in specs.limits(spec))
        is_below = graph.node("Less", value, low)
        is_outside = graph.node("Or", is_below, graph.node("Greater", value, high))
        value = graph.guarded(value, is_outside, f"{name} is outside its space")
    return graph.converted(value, spec)


def add_action(graph: Graph, name: str, spec: dm_specs.Array, action: Operand) -> None:
    """An output for one array of the action."""
    space = spaces.space_of(spec)
    own = _own_type(space)
    dtype = carrier(own.dtype)
    value = graph.cast(graph.batched(action), dtype)
    if not spaces.starts_at_zero(space):
        value = graph.node("Sub", graph.cast(value, np.int64), _shift(space).astype(np.int64))
        value = graph.cast(value, own.dtype)
        value = graph.cast(value, dtype)
    if isinstance(space, Box) and space.dtype != bool:
        for beyond, bound in (("Less", space.low), ("Greater", space.high)):
            limit = bound.astype(dtype)
            value = graph.node("Where", graph.node(beyond, value, limit), limit, value)
    graph.add_output(name, value, own)


def mask_places(spec: specs.EnvironmentSpec) -> np.ndarray | None:
    """Where the mask lies among the elements under the observation's key for it, if it has one."""
    observation = masks.without(spec.observation)
    if spec.action_mask is None or not masks.is_in(observation):
        return None
    places: list[np.ndarray] = []
    for leaf in trees.leaves(specs.zeros(observation[masks.KEY])):
        start = sum(earlier.size for earlier in places)
        places.append(start + np.arange(leaf.size).reshape(leaf.shape))
    newest = masks.Reader(spec.action).newest(trees.unflatten(observation[masks.KEY], places))
    return np.concatenate([np.ravel(part) for part in trees.leaves(newest)])


def add_action_mask(graph: Graph, spec: specs.EnvironmentSpec, observation: Tree) -> Tensor | None:
    """An input for the mask, unless the observation has it."""
    if spec.action_mask is None:
        return None
    places = mask_places(spec)
    if places is None:
        mask = graph.add_input(masks.KEY, spec.action_mask)
    else:

        def from_entry(*parts: jax.Array) -> jax.Array:
            return jnp.concatenate([part.ravel() != 0 for part in parts])[places]

        entry = trees.leaves(observation[masks.KEY])
        mask = graph.source(programs.translate(graph, from_entry, *entry))

    def lacks_choice(mask: jax.Array) -> jax.Array:
        ends = np.cumsum(masks.choice_counts(spec.action))
        return ~jnp.stack([part.any() for part in jnp.split(mask, ends[:-1])])

    is_wrong = programs.translate(graph, lacks_choice, graph.converted(mask, spec.action_mask))
    mask = graph.guarded(mask, graph.source(is_wrong), "The action mask allows no action")
    return graph.converted(mask, spec.action_mask)
