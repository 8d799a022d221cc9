"""An ONNX graph under construction, in which every tensor has the batch as its first axis."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

OPSET = 18
_BATCH_AXIS = "batch"


class ArrayType(Protocol):
    """The shape and the dtype of one example."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A value that depends on the model's inputs.

    `shape` and `dtype` are those that JAX has for one example. In the graph it has the shape
    [batch, *shape] and the dtype `carrier(dtype)`.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Operand = Tensor | np.ndarray | jax.Array
"""An array is a constant, and has no batch axis."""


def carrier(dtype: DTypeLike) -> np.dtype:
    """The dtype in which the graph holds such values. Runtimes lack kernels for the others."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return dtype
    if jnp.issubdtype(dtype, jnp.floating):
        return np.dtype(np.float64 if dtype == np.float64 else np.float32)
    return np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)


def integers(*values: int) -> np.ndarray:
    """A shape or a list of axes, as ONNX's operators take them."""
    return np.array(values, np.int64)


def _declared(name: str, array: ArrayType) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype))
    return helper.make_tensor_value_info(name, element, [_BATCH_AXIS, *array.shape])


class Graph:
    """Its methods add nodes. A `str` is the name of a node's output."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def add_input(self, name: str, array: ArrayType) -> str:
        self._inputs.append(_declared(name, array))
        return name

    def add_output(self, name: str, source: str, array: ArrayType) -> None:
        self._nodes.append(helper.make_node("Identity", [self.cast(source, array.dtype)], [name]))
        self._outputs.append(_declared(name, array))

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        name = f"{operator}_{len(self._nodes)}"
        sources = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        node = helper.make_node(operator, sources, [name], name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self._nodes.append(node)
        return name

    def _constant(self, array: np.ndarray) -> str:
        """Equal arrays are stored once."""
        stored = numpy_helper.from_array(np.asarray(array))
        stored.name = f"constant_{hashlib.sha256(stored.SerializeToString()).hexdigest()[:16]}"
        self._constants[stored.name] = stored
        return stored.name

    def cast(self, name: str, dtype: DTypeLike) -> str:
        return self.node("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def converted(self, name: str, array: ArrayType) -> Tensor:
        """From any dtype. Integers wrap around, and floats are rounded, as in `array.dtype`."""
        name = self.cast(name, array.dtype)
        if carrier(array.dtype) != array.dtype:
            name = self.cast(name, carrier(array.dtype))
        return Tensor(name, array.shape, array.dtype)

    def source(self, operand: Operand) -> str:
        """For an operator that broadcasts. A constant gets a batch axis of size 1."""
        if isinstance(operand, Tensor):
            return operand.name
        return self._constant(np.asarray(operand).astype(carrier(operand.dtype))[None])

    def batched(self, operand: Operand) -> str:
        """For an operator that does not broadcast. A constant is repeated for each example."""
        if isinstance(operand, Tensor):
            return operand.name
        batch_size = self.node("Shape", self._inputs[0].name, end=1)
        shape = self.node("Concat", batch_size, integers(*operand.shape), axis=0)
        return self.node("Expand", self.source(operand), shape)

    def reshape(self, operand: Operand, shape: Sequence[int]) -> Operand:
        if not isinstance(operand, Tensor):
            return np.reshape(np.asarray(operand), shape)
        if operand.shape == tuple(shape):
            return operand
        name = self.node("Reshape", operand.name, integers(0, *shape))  # 0 keeps the batch size.
        return Tensor(name, tuple(shape), operand.dtype)

    def transpose(self, operand: Operand, order: Sequence[int]) -> Operand:
        if not isinstance(operand, Tensor):
            return np.transpose(np.asarray(operand), order)
        if list(order) == sorted(order):
            return operand
        name = self.node("Transpose", operand.name, perm=[0, *(int(axis) + 1 for axis in order)])
        return Tensor(name, tuple(operand.shape[axis] for axis in order), operand.dtype)

    def guarded(self, name: str, is_wrong: str, message: str) -> str:
        """The tensor `name`, or a failed run if any element of `is_wrong` is true.

        ONNX has no assertion. This reads beyond the end of an axis, in a node that has `message` as
        its name, which runtimes quote in their error.
        """
        index = self.node("ReduceMax", self.cast(is_wrong, np.int32), keepdims=0)
        index = self.node("Max", index, np.array(0, np.int32))  # The batch may be empty.
        guarded = self.node("Gather", self.node("Unsqueeze", name, integers(0)), index)
        self._nodes[-1].name = message
        return guarded

    def model(self, name: str) -> onnx.ModelProto:
        """Without the nodes and the constants that no output needs."""
        needed = {output.name for output in self._outputs}
        nodes = []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [each for each in self._constants.values() if each.name in needed]
        graph = helper.make_graph(nodes[::-1], name, self._inputs, self._outputs, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        version = helper.find_min_ir_version_for(opsets)
        return helper.make_model(graph, opset_imports=opsets, ir_version=version)
