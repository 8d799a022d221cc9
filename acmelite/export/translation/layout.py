"""Rules for the primitives that move elements without changing them."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from acmelite.export.translation.graph import Graph, Operand, Tensor, integers
from acmelite.export.translation.rules import Call, Rule, UntranslatableError


def _reshape(call: Call, x: Operand) -> Operand:
    if call.params.get("dimensions") and call.primitive.name == "reshape":
        x = call.graph.transpose(x, call.params["dimensions"])
    return call.graph.reshape(x, call.result.shape)


def _broadcast(call: Call, x: Operand) -> Operand:
    sizes = dict(zip(call.params["broadcast_dimensions"], x.shape, strict=True))
    x = call.graph.reshape(x, [sizes.get(axis, 1) for axis in range(len(call.result.shape))])
    if x.shape == call.result.shape:
        return x
    shape = integers(1, *call.result.shape)
    return call.tensor(call.graph.node("Expand", call.graph.source(x), shape))


def _sliced(graph: Graph, x: Tensor, ranges: Sequence[range]) -> Tensor:
    shape = tuple(len(each) for each in ranges)
    if shape == x.shape:
        return x
    starts = integers(*(each.start for each in ranges))
    stops = integers(*(each.stop for each in ranges))
    steps = integers(*(each.step for each in ranges))
    axes = integers(*range(1, len(shape) + 1))
    return Tensor(graph.node("Slice", x.name, starts, stops, axes, steps), shape, x.dtype)


def _slice(call: Call, x: Tensor) -> Operand:
    strides = call.params["strides"] or (1,) * len(x.shape)
    ranges = map(range, call.params["start_indices"], call.params["limit_indices"], strides)
    return _sliced(call.graph, x, list(ranges))


def _split(call: Call, x: Tensor) -> list[Operand]:
    ranges = [range(size) for size in x.shape]
    parts: list[Operand] = []
    for start, stop in itertools.pairwise(np.cumsum([0, *call.params["sizes"]])):
        ranges[call.params["axis"]] = range(start, stop)
        parts.append(_sliced(call.graph, x, ranges))
    return parts


def _joined(graph: Graph, operands: Sequence[Operand], axis: int) -> str:
    sources = [graph.batched(each) for each in operands if each.size]
    return graph.node("Concat", *sources, axis=axis + 1)


def _concatenate(call: Call, *operands: Operand) -> Operand:
    return call.tensor(_joined(call.graph, operands, call.params["dimension"]))


def _positions(x: Operand, start: int = 0) -> np.ndarray:
    """The place of each element in the flattened array."""
    return np.arange(start, start + x.size, dtype=np.int32).reshape(x.shape)


def _rearranged(call: Call, *operands: Operand, indices: Sequence[int] = ()) -> list[Operand]:
    """Any move that does not depend on the inputs. `indices` says which operands are not moved.

    The primitive itself is applied to the elements' positions, which tells where each one goes.
    """
    graph = call.graph
    arguments = []
    moved: list[Operand] = []
    for number, operand in enumerate(operands):
        if number not in indices:
            arguments.append(_positions(operand, sum(each.size for each in moved)))
            moved.append(graph.reshape(operand, [operand.size]))
        elif isinstance(operand, Tensor):
            raise UntranslatableError(f"{call.primitive.name} at a place that depends on its input")
        else:
            arguments.append(np.asarray(operand))
    flat = _joined(graph, moved, axis=0)
    results = jax.tree.leaves(call.primitive.bind(*arguments, **call.params))
    return [
        Tensor(graph.node("Gather", flat, np.asarray(each), axis=1), each.shape, call.result.dtype)
        for each in results
    ]


def _pad(call: Call, x: Operand, value: Operand) -> Operand | list[Operand]:
    before, after, between = zip(*call.params["padding_config"], strict=True)
    if any(between) or isinstance(value, Tensor):
        return _rearranged(call, x, value)
    graph = call.graph
    filler = graph.node("Squeeze", graph.source(value))
    return call.tensor(graph.node("Pad", graph.source(x), integers(0, *before, 0, *after), filler))


def _update_slice(call: Call, *operands: Operand) -> list[Operand]:
    return _rearranged(call, *operands, indices=range(2, len(operands)))


def _scatter(call: Call, x: Operand, indices: Operand, updates: Operand) -> list[Operand]:
    return _rearranged(call, x, indices, updates, indices=[1])


def _taken(call: Call, x: Operand, positions: Operand) -> Operand:
    """The elements at these places of the flattened `x`."""
    graph = call.graph
    flat = graph.reshape(x, [x.size])
    if not isinstance(positions, Tensor):
        return call.tensor(graph.node("Gather", graph.source(flat), np.asarray(positions), axis=1))
    if not isinstance(flat, Tensor):
        table = graph.node("Squeeze", graph.source(flat), integers(0))
        return call.tensor(graph.node("Gather", table, positions.name))
    places = graph.source(graph.reshape(positions, [positions.size]))
    taken = graph.node("GatherElements", flat.name, places, axis=1)
    return call.tensor(graph.node("Reshape", taken, integers(0, *positions.shape)))


def _strides(x: Operand) -> np.ndarray:
    return np.array([math.prod(x.shape[axis + 1 :]) for axis in range(len(x.shape))], np.int32)


def _dynamic_slice(call: Call, x: Operand, *starts: Operand) -> Operand:
    sizes = call.params["slice_sizes"]
    at_origin = _positions(x)[tuple(slice(size) for size in sizes)]

    def positions(*starts: jax.Array) -> jax.Array:
        clipped = jnp.clip(jnp.stack(starts).astype(np.int32), 0, np.subtract(x.shape, sizes))
        return at_origin + jnp.sum(clipped * _strides(x))

    return _taken(call, x, call.translate(positions, *starts))


def _gather(call: Call, x: Operand, indices: Operand) -> Operand:
    """An element's position is the one that it has with indices of 0, plus what they add."""
    numbers = call.params["dimension_numbers"]
    sizes = call.params["slice_sizes"]
    indexed_axes = list(numbers.start_index_map)
    last_starts = np.subtract(x.shape, sizes)[indexed_axes]
    zeros = np.zeros(indices.shape, np.int32)
    at_origin = np.asarray(jax.lax.gather(_positions(x), zeros, numbers, sizes))

    def positions(indices: jax.Array) -> jax.Array:
        starts = jnp.clip(indices.astype(np.int32), 0, last_starts)
        offsets = jnp.sum(starts * _strides(x)[indexed_axes], axis=-1)
        return at_origin + jnp.expand_dims(offsets, numbers.offset_dims)

    def filled(taken: jax.Array, indices: jax.Array) -> jax.Array:
        is_inside = jnp.all((indices >= 0) & (indices <= last_starts), axis=-1)
        filler = np.array(call.params["fill_value"], taken.dtype)
        return jnp.where(jnp.expand_dims(is_inside, numbers.offset_dims), taken, filler)

    taken = _taken(call, x, call.translate(positions, indices))
    if call.params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP:
        return call.translate(filled, taken, indices)
    return taken


def _stack(call: Call, *operands: Operand) -> Operand:
    axis = call.params["axis"]

    def stacked(*arrays: jax.Array) -> jax.Array:
        return jnp.concatenate([jnp.expand_dims(each, axis) for each in arrays], axis)

    return call.translate(stacked, *operands)


RULES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _update_slice,
    "gather": _gather,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _rearranged,
    "scatter": _scatter,
    "slice": _slice,
    "split": _split,
    "squeeze": _reshape,
    "stack": _stack,
    "tile": _rearranged,
    "transpose": lambda call, x: call.graph.transpose(x, call.params["permutation"]),
    "unstack": _rearranged,
}
