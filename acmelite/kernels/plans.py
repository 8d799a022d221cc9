"""Convolution, pooling and dense layers, forward and backward, as oneDNN plans.

Images are NHWC and convolution weights HWIO, as in Haiku. Each function's docstring lists the
buffers in the order in which their addresses arrive: inputs, then outputs.
"""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from acmelite.kernels import onednn as dnn

# Where oneDNN, which thinks in NCHW and OIHW, finds each of its axes.
_NHWC = 0, 3, 1, 2
_HWIO = 3, 2, 0, 1
_NO_DILATION = 0, 0


class Window(NamedTuple):
    """The geometry of a convolution or a pooling."""

    x: Sequence[int]  # The input's shape.
    y: Sequence[int]  # The output's shape.
    size: Sequence[int]  # This and the next three are each a height and a width.
    stride: Sequence[int]
    before: Sequence[int]  # The padding.
    after: Sequence[int]
    dtype: str


def _images(window: Window) -> tuple[dnn.Handle, dnn.Handle]:
    return dnn.layout(window.x, _NHWC, window.dtype), dnn.layout(window.y, _NHWC, window.dtype)


def _weights(window: Window, describe: Callable[..., dnn.Handle], dtype: str) -> dnn.Handle:
    return describe((*window.size, window.x[3], window.y[3]), _HWIO, dtype)


def _vector(length: int) -> dnn.Handle:
    return dnn.layout((length,), (0,), "float32")


def _matrix(shape: Sequence[int]) -> dnn.Handle:
    return dnn.layout(shape, (0, 1), "float32")


def _convolution_geometry(window: Window) -> list[object]:
    geometry = window.stride, _NO_DILATION, window.before, window.after
    return [dnn.dims(values) for values in geometry]


def _convolution_forward(window: Window, purpose: int, relu: bool) -> dnn.Handle:
    x, y = _images(window)
    w = _weights(window, dnn.any_layout, window.dtype)
    operands = x, w, _vector(window.y[3]), y, *_convolution_geometry(window)
    return dnn.describe("convolution_forward", purpose, dnn.DIRECT, *operands, relu=relu)


def _packed_weights(plan: dnn.Plan, window: Window, primitive: dnn.Handle) -> dnn.Handle:
    """Adds a step that copies the weights, which are buffer 1, into the primitive's arrangement."""
    packed = plan.temporary(dnn.layout_of(primitive, dnn.WEIGHTS))
    plan.reorder(plan.external(1, _weights(window, dnn.layout, "float32")), packed)
    return packed


def convolution(plan: dnn.Plan, window: Window, relu: bool) -> None:
    """x, w, b -> y"""
    x, y = _images(window)
    primitive = _convolution_forward(window, dnn.INFERENCE, relu)
    memories = {
        dnn.SRC: plan.external(0, x),
        dnn.WEIGHTS: _packed_weights(plan, window, primitive),
        dnn.BIAS: plan.external(2, _vector(window.y[3])),
        dnn.DST: plan.external(3, y),
    }
    plan.add(primitive, memories)


def convolution_input_gradient(plan: dnn.Plan, window: Window) -> None:
    """dy, w -> dx"""
    x, y = _images(window)
    w = _weights(window, dnn.any_layout, window.dtype)
    hint = _convolution_forward(window, dnn.TRAINING, relu=False)
    operands = x, w, y, *_convolution_geometry(window), hint
    primitive = dnn.describe("convolution_backward_data", dnn.DIRECT, *operands)
    memories = {
        dnn.DIFF_DST: plan.external(0, y),
        dnn.WEIGHTS: _packed_weights(plan, window, primitive),
        dnn.DIFF_SRC: plan.external(2, x),
    }
    plan.add(primitive, memories)


def convolution_weight_gradient(plan: dnn.Plan, window: Window) -> None:
    """x, dy -> dw, db"""
    x, y = _images(window)
    w = _weights(window, dnn.any_layout, "float32")
    b = _vector(window.y[3])
    hint = _convolution_forward(window, dnn.TRAINING, relu=False)
    operands = x, w, b, y, *_convolution_geometry(window), hint
    primitive = dnn.describe("convolution_backward_weights", dnn.DIRECT, *operands)
    packed = plan.temporary(dnn.layout_of(primitive, dnn.DIFF_WEIGHTS))
    memories = {
        dnn.SRC: plan.external(0, x),
        dnn.DIFF_DST: plan.external(1, y),
        dnn.DIFF_WEIGHTS: packed,
        dnn.DIFF_BIAS: plan.external(3, b),
    }
    plan.add(primitive, memories)
    plan.reorder(packed, plan.external(2, _weights(window, dnn.layout, "float32")))


def _pooling_operands(window: Window) -> list[object]:
    geometry = window.stride, window.size, _NO_DILATION, window.before, window.after
    return [dnn.POOLING_MAX, *_images(window), *map(dnn.dims, geometry)]


def max_pool(plan: dnn.Plan, window: Window, training: bool) -> None:
    """x -> y, and in training one byte per element of y that says where its maximum lay"""
    x, y = _images(window)
    purpose = dnn.TRAINING if training else dnn.INFERENCE
    primitive = dnn.describe("pooling_forward", purpose, *_pooling_operands(window))
    memories = {dnn.SRC: plan.external(0, x), dnn.DST: plan.external(1, y)}
    if training:
        memories[dnn.WORKSPACE] = plan.external(2, dnn.layout_of(primitive, dnn.WORKSPACE))
    plan.add(primitive, memories)


def max_pool_gradient(plan: dnn.Plan, window: Window) -> None:
    """dy, the places of the maxima -> dx"""
    x, y = _images(window)
    hint = dnn.describe("pooling_forward", dnn.TRAINING, *_pooling_operands(window))
    primitive = dnn.describe("pooling_backward", *_pooling_operands(window), hint)
    memories = {
        dnn.DIFF_DST: plan.external(0, y),
        dnn.WORKSPACE: plan.external(1, dnn.layout_of(hint, dnn.WORKSPACE)),
        dnn.DIFF_SRC: plan.external(2, x),
    }
    plan.add(primitive, memories)


def matmul(plan: dnn.Plan, left: Sequence[int], right: Sequence[int]) -> None:
    """a, b -> their product"""
    a = _matrix(left)
    b = _matrix(right)
    c = _matrix((left[0], right[1]))
    memories = {
        dnn.SRC: plan.external(0, a),
        dnn.WEIGHTS: plan.external(1, b),
        dnn.DST: plan.external(2, c),
    }
    plan.add(dnn.describe("matmul", a, b, None, c), memories)


def to_text(build: Callable[..., None], *arguments: object) -> str:
    """Describes the plan that `build`, a function of this module, makes of the arguments."""
    return json.dumps([build.__name__, *arguments])


def from_text(text: bytes) -> dnn.Plan:
    name, *arguments = json.loads(text)
    if name != matmul.__name__:  # All others take a window first, which JSON has made a list.
        arguments[0] = Window(*arguments[0])
    plan = dnn.Plan()
    globals()[name](plan, *arguments)
    return plan
