"""A learner's state as named NumPy arrays, for a checkpoint, and back."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np

from acmelite.errors import ConfigError
from acmelite.experience import Array
from acmelite.runner import jax_setup
from acmelite.trees import Tree


def _is_key(leaf: Array) -> bool:
    return bool(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def leaves_by_path(state: Tree) -> dict[str, Array]:
    leaves = jax.tree_util.tree_leaves_with_path(state)
    return {jax.tree_util.keystr(path): leaf for path, leaf in leaves}


def to_array(leaf: Array) -> np.ndarray:
    return np.array(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def to_arrays(state: Tree) -> dict[str, np.ndarray]:
    return {path: to_array(leaf) for path, leaf in leaves_by_path(state).items()}


def _with_wanted_counts(
    saved: dict[str, np.ndarray], wanted: Collection[str]
) -> dict[str, np.ndarray]:
    """An optax schedule adds a count of steps to the state. A resume may turn one on or off."""
    counts = [leaf for path, leaf in saved.items() if path.endswith((".count", ".steps"))]
    if not counts:
        return saved
    arrays = {path: counts[0] for path in wanted if path.endswith(".count")}
    for path, leaf in saved.items():
        if path in wanted or not path.endswith(".count"):
            arrays[path] = leaf
    return arrays


def describe(leaf: Array | None) -> str:
    return "absent" if leaf is None else f"{leaf.dtype}{list(leaf.shape)}"


def from_arrays(saved: dict[str, np.ndarray], template: Tree, device: jax.Device) -> Tree:
    """Undoes `to_arrays`. `template` has the structure and the shapes that the state must have."""
    wanted = leaves_by_path(template)
    found: dict[str, Array] = {}
    for path, leaf in _with_wanted_counts(saved, wanted).items():
        is_key = path in wanted and _is_key(wanted[path])
        found[path] = jax_setup.keys_from(leaf) if is_key else leaf
    for path in wanted | found:
        then = describe(found.get(path))
        now = describe(wanted.get(path))
        if now != then:
            raise ConfigError(
                f"The stored learner does not fit this agent: state{path} was {then} and is "
                f"now {now}. Go back to the earlier settings, or use a new --run_dir."
            )
    # The copy is XLA's own memory, which a step may use up.
    leaves = [jnp.copy(jax.device_put(found[path], device)) for path in wanted]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)
