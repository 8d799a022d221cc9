"""Checks what a JAX environment's functions return, while they are traced. Nothing is computed."""

import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Space, Tuple

from acmelite import specs
from acmelite.environments import probe, spaces
from acmelite.errors import AcmeliteError, ConfigError, SpecError
from acmelite.experience import Array
from acmelite.trees import Tree

_NOT_TRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
_CORRECT_THE_SPACE = "Correct the function, or the space that it declares."


def _place_of(error: Exception) -> str:
    """The last line outside JAX and NumPy that the error came through."""
    libraries = [Path(str(module.__file__)).parent for module in (jax, np)]
    for frame in reversed(traceback.extract_tb(error.__traceback__)[1:]):
        if not any(Path(frame.filename).is_relative_to(folder) for folder in libraries):
            return f" at line {frame.lineno} of {frame.filename}"
    return ""


def call(
    function: Callable[..., Tree], title: str, arguments: Mapping[str, Tree], results: Sequence[str]
) -> tuple[Tree, ...]:
    """Calls a function that must return `results`. Errors call it `title`."""
    form = f"It must take ({', '.join(arguments)}) and return ({', '.join(results)})."
    generators = probe.global_generators()
    try:
        returned = function(*arguments.values())
    except AcmeliteError:
        raise
    except _NOT_TRACEABLE as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise ConfigError(
            f"JAX cannot trace {title}{_place_of(error)}: {cause}. In place "
            "of if, while, int(), float() and NumPy on its arrays, use jnp.where, jax.lax.cond "
            "and jax.numpy. Or make it a Gymnasium environment."
        ) from error
    except Exception as error:
        raise ConfigError(f"{title} raised {error!r}{_place_of(error)}. {form}") from error
    if probe.global_generators() != generators:
        raise ConfigError(
            f"{title} draws from numpy.random or random. It is traced once, so every call would "
            "get that same draw. Use jax.random with the key that it is given."
        )
    if not isinstance(returned, (tuple, list)) or len(returned) != len(results):
        raise ConfigError(f"{title} returned {specs.describe_value(returned)}. {form}")
    return tuple(returned)


def _is_same_constant(one: Tree, other: Tree) -> bool:
    return one is other or np.asarray(one).tobytes() == np.asarray(other).tobytes()


def require_one_program(
    function: Callable[..., Tree], arguments: Sequence[Tree], name: str
) -> None:
    """Traces the function twice, and raises unless both give the same program."""
    # JAX would keep the trace of a function that it has seen, so each gets a new one.
    first, second = (jax.make_jaxpr(lambda *given: function(*given))(*arguments) for _ in range(2))
    texts = {re.sub(r"0x[0-9a-f]+", "", str(program)) for program in (first, second)}
    if len(texts) > 1 or not all(map(_is_same_constant, first.consts, second.consts)):
        raise ConfigError(
            f"reset or step of {name} computes something else each time that it is traced, as "
            "with a generator of NumPy's, a counter or a clock. Compiled code would keep the first "
            "value for ever. Draw from jax.random with the key, and keep counters in the state."
        )


def as_array(value: object, title: str) -> Array:
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError, OverflowError):
        raise SpecError(
            f"{title} is {specs.describe_value(value)}, but it must be an array or a number. "
            "Correct the function, and check the order of what it returns."
        ) from None


def _describe(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _one_value(value: object, title: str) -> Array:
    array = as_array(value, title)
    if array.size != 1:
        raise SpecError(
            f"{title} is {_describe(array)}, but it must be one value. Write the functions for "
            "one environment, and check the order of what they return."
        )
    return array.reshape(())


def reward(value: object, title: str) -> Array:
    return _one_value(value, title).astype(np.float32)


def flag(value: object, title: str) -> Array:
    """As a boolean. A whole number is taken for its truth."""
    array = _one_value(value, title)
    if jnp.issubdtype(array.dtype, jnp.floating):
        raise SpecError(
            f"{title} is {_describe(array)}, but it must be a boolean. Check the order of what the "
            "function returns, or compare the number with zero."
        )
    return array.astype(bool)


def observation(space: Space, spec: Tree, value: Tree, title: str) -> Tree:
    """What an agent gets for a member of `space`, whose specs are `spec`."""
    if isinstance(space, Dict):
        if not isinstance(value, Mapping) or set(value) != set(space):
            raise _mismatch(title, f"a dict with keys {list(space)}", value)
        return {
            key: observation(child, spec[key], value[key], f"{title}[{key!r}]")
            for key, child in space.items()
        }
    if isinstance(space, Tuple):
        if not isinstance(value, (tuple, list)) or len(value) != len(space):
            raise _mismatch(title, f"a tuple of {len(space)}", value)
        return tuple(
            observation(child, spec[index], value[index], f"{title}[{index}]")
            for index, child in enumerate(space)
        )
    array = as_array(value, title)
    would_be_rounded = jnp.issubdtype(array.dtype, jnp.floating) and spec.dtype.kind != "f"
    is_wider = array.dtype.itemsize > spec.dtype.itemsize and not array.weak_type
    could_wrap = isinstance(space, Box) and spec.dtype.kind in "iu" and is_wider
    if array.shape != spec.shape or would_be_rounded or could_wrap:
        raise _mismatch(title, f"{spec.dtype}{list(spec.shape)}", array)
    return spaces.from_observation(space, array).astype(spec.dtype)


def _mismatch(title: str, expected: str, value: object) -> SpecError:
    if isinstance(value, jax.Array):
        came = _describe(value)
    elif isinstance(value, Mapping):
        came = f"keys {list(value)}"
    else:
        came = specs.describe_value(value)
    return SpecError(
        f"{title} breaks its space: expected {expected}, got {came}. {_CORRECT_THE_SPACE}"
    )


def first_state(state: Tree, title: str) -> Tree:
    """With arrays in place of Python's numbers."""
    return jax.tree_util.tree_map_with_path(
        lambda path, leaf: as_array(leaf, title + jax.tree_util.keystr(path)), state
    )


def next_state(state: Tree, template: Tree, title: str) -> Tree:
    """The state that `step` returned, in the types of the one that `reset` returns."""
    structure: object = jax.tree.structure(state)
    wanted: object = jax.tree.structure(template)
    if structure != wanted:
        raise SpecError(
            f"{title} has the structure {structure}, but reset's has {wanted}. Make them the "
            "same, and return the state first."
        )

    def conforming(path: Tree, leaf: Tree, like: Array) -> Array:
        name = title + jax.tree_util.keystr(path)
        array = as_array(leaf, name)
        if array.shape == like.shape and array.dtype == like.dtype:
            return array
        if array.shape == like.shape and _fits(array, like.dtype):
            return array.astype(like.dtype)
        raise SpecError(
            f"{name} is {_describe(array)}, but reset's is {_describe(like)}. Give both one shape "
            "and one dtype. For a real number, write 0.0 and not 0."
        )

    return jax.tree_util.tree_map_with_path(conforming, state, template)


def _fits(array: Array, dtype: np.dtype) -> bool:
    """Whether JAX's own arithmetic would turn the array into that type."""
    try:
        return bool(jnp.result_type(array, dtype) == dtype)
    except (TypeError, ValueError):  # One of them is a random key.
        return False
