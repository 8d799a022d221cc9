"""Reads which inputs and outputs a model declares."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import onnx


class Port(NamedTuple):
    """An input or an output of a model."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]  # After the batch axis.


def read(declared: "Iterable[onnx.ValueInfoProto]") -> list[Port]:
    from onnx import helper

    ports = []
    for each in declared:
        tensor = each.type.tensor_type
        shape = tuple(axis.dim_value for axis in tensor.shape.dim[1:])
        ports.append(Port(each.name, helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape))
    return ports
