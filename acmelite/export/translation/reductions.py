"""Rules for the primitives that combine elements: reductions, products and convolutions."""

import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from acmelite.export.translation.graph import Operand, Tensor, carrier, integers
from acmelite.export.translation.rules import Call, Rule, UntranslatableError

_REDUCTIONS = {
    "reduce_and": "ReduceMin",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_or": "ReduceMax",
    "reduce_prod": "ReduceProd",
    "reduce_sum": "ReduceSum",
}


def _as_numbers(call: Call, x: Tensor) -> str:
    return call.graph.cast(x.name, np.int32) if x.dtype == bool else x.name


def _reduce(operator: str, call: Call, x: Tensor) -> Operand:
    if call.primitive.name in ("reduce_and", "reduce_or") and x.dtype != bool:
        raise UntranslatableError("a bitwise reduction")
    axes = integers(*call.params["axes"]) + 1
    name = call.graph.node(operator, _as_numbers(call, x), axes, keepdims=0, noop_with_empty_axes=1)
    return call.graph.converted(name, call.result)


def _index_of(operator: str, call: Call, x: Tensor) -> Operand:
    (axis,) = call.params["axes"]
    name = call.graph.node(operator, _as_numbers(call, x), axis=axis + 1, keepdims=0)
    return call.graph.converted(name, call.result)


def _cumulative_sum(call: Call, x: Tensor) -> Operand:
    axis = np.array(call.params["axis"] + 1, np.int64)
    name = call.graph.node("CumSum", x.name, axis, reverse=int(call.params["reverse"]))
    return call.graph.converted(name, call.result)


def _pool(
    combine: Callable[[jax.Array, jax.Array], jax.Array], neutral: float, call: Call, x: Tensor
) -> Operand:
    """Combines strided slices, one for each place in the window."""
    params = call.params
    if set(params["base_dilation"]) != {1} or not jnp.issubdtype(x.dtype, jnp.floating):
        raise UntranslatableError("pooling over integers, or over a dilated input")
    strides = params["window_strides"]
    span = (np.array(call.result.shape) - 1) * strides + 1

    def pooled(x: jax.Array) -> jax.Array:
        padded = jnp.pad(x, params["padding"], constant_values=neutral)
        places = itertools.product(*map(range, params["window_dimensions"]))
        starts = [np.multiply(place, params["window_dilation"]) for place in places]
        slices = [jax.lax.slice(padded, start, start + span, strides) for start in starts]
        return functools.reduce(combine, slices)

    return call.translate(pooled, x)


def _dot(call: Call, left: Operand, right: Operand) -> Operand:
    """As [stacked, rows, summed] times [stacked, summed, columns]."""
    graph = call.graph
    (left_summed, right_summed), (left_stacked, right_stacked) = call.params["dimension_numbers"]

    def others(x: Operand, *taken: int) -> list[int]:
        return [axis for axis in range(len(x.shape)) if axis not in taken]

    def matrices(x: Operand, *groups: list[int]) -> Operand:
        if x.dtype != call.result.dtype:
            x = call.translate(lambda x: x.astype(call.result.dtype), x)
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return graph.reshape(graph.transpose(x, [*itertools.chain(*groups)]), sizes)

    left = matrices(left, left_stacked, others(left, *left_stacked, *left_summed), left_summed)
    columns = others(right, *right_stacked, *right_summed)
    right = matrices(right, right_stacked, right_summed, columns)
    if isinstance(right, Tensor) or right_stacked:
        product = graph.node("MatMul", graph.source(left), graph.source(right))
    else:  # With a plain matrix of weights, a runtime takes the whole batch in one product.
        weights = np.asarray(right)[0].astype(carrier(right.dtype))
        product = graph.node("MatMul", graph.source(left), weights)
    shaped = graph.node("Reshape", product, integers(0, *call.result.shape))
    return graph.converted(shaped, call.result)


def _convolution(call: Call, images: Operand, weights: Operand) -> Operand:
    """ONNX has channels before the spatial axes, and one axis for all the images of a batch."""
    graph = call.graph
    params = call.params
    if isinstance(weights, Tensor):
        raise UntranslatableError("a convolution whose weights depend on its input")
    if params["batch_group_count"] != 1:
        raise UntranslatableError("a convolution with batch groups")
    image_axes, weight_axes, result_axes = params["dimension_numbers"]
    images = graph.transpose(images, image_axes)
    before, after = zip(*params["padding"], strict=True)
    if set(params["lhs_dilation"]) != {1} or min(*before, *after) < 0:
        gaps = [dilation - 1 for dilation in params["lhs_dilation"]]
        padding = [(0, 0, 0), (0, 0, 0), *zip(before, after, gaps, strict=True)]
        images = call.translate(lambda x: jax.lax.pad(x, np.zeros((), x.dtype), padding), images)
        before = after = (0,) * len(gaps)
    convolved = graph.node(
        "Conv",
        graph.node("Reshape", graph.source(images), integers(-1, *images.shape[1:])),
        np.transpose(np.asarray(weights), weight_axes).astype(carrier(weights.dtype)),
        strides=list(params["window_strides"]),
        pads=[*before, *after],
        dilations=list(params["rhs_dilation"]),
        group=params["feature_group_count"],
    )
    shape = tuple(call.result.shape[axis] for axis in result_axes)
    result = Tensor(graph.node("Reshape", convolved, integers(-1, *shape)), shape, images.dtype)
    in_order = graph.transpose(result, np.argsort(result_axes).tolist())
    return graph.converted(graph.source(in_order), call.result)


RULES: dict[str, Rule] = {
    **{name: functools.partial(_reduce, each) for name, each in _REDUCTIONS.items()},
    "argmax": functools.partial(_index_of, "ArgMax"),
    "argmin": functools.partial(_index_of, "ArgMin"),
    "conv_general_dilated": _convolution,
    "cumsum": _cumulative_sum,
    "dot_general": _dot,
    "reduce_window_max": functools.partial(_pool, jnp.maximum, -np.inf),
    "reduce_window_min": functools.partial(_pool, jnp.minimum, np.inf),
    "reduce_window_sum": functools.partial(_pool, jnp.add, 0.0),
}
