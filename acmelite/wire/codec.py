"""Splits a tree into a JSON skeleton and its arrays. Decoding runs no code and imports nothing."""

import collections
import functools
import json
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from acmelite import trees
from acmelite.errors import ConfigError

ALIGNMENT = 64  # XLA uses a host buffer in place only at this alignment.
_LENGTH = struct.Struct("<Q")


def _refuse(value: Any) -> Any:
    raise ConfigError(
        f"A {type(value).__name__} cannot be sent or stored. Use arrays, numbers and text, "
        "nested in dicts, lists, tuples and named tuples."
    )


# No inner function: one that calls itself would keep the arrays until a garbage collection.
def _skeleton(node: Any, arrays: list[np.ndarray], other: Callable[[Any], Any]) -> Any:
    visit = functools.partial(_skeleton, arrays=arrays, other=other)
    if isinstance(node, bytes) and not isinstance(node, np.generic):
        return {"bytes": visit(np.frombuffer(node, np.uint8))}
    if hasattr(node, "__array__") and not isinstance(node, str):
        array = np.asarray(node)
        if array.dtype.kind in "OSUMm" or array.dtype.names:
            _refuse(array.dtype)
        arrays.append(array.astype(array.dtype.newbyteorder("="), copy=False))
        return {"scalar" if isinstance(node, np.generic) else "array": len(arrays) - 1}
    if node is None or isinstance(node, (bool, int, float, str)):
        return node
    if isinstance(node, dict):
        return {"dict": [[visit(key), visit(value)] for key, value in node.items()]}
    if isinstance(node, list):
        return [visit(child) for child in node]
    if isinstance(node, tuple):
        skeleton: dict[str, Any] = {"tuple": [visit(child) for child in node]}
        if hasattr(node, "_fields"):
            skeleton["named"] = [type(node).__module__, type(node).__name__, *node._fields]
        return skeleton
    return {"other": other(node)}


def split(tree: trees.Tree, other: Callable[[Any], Any] = _refuse) -> tuple[Any, list[np.ndarray]]:
    """Returns the skeleton and the arrays. `other` gives JSON for a leaf of any other type."""
    arrays: list[np.ndarray] = []

    return _skeleton(tree, arrays, other), arrays


@functools.cache
def _stand_in(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields)


def _named_tuple(module: str, name: str, *fields: str) -> Any:
    """The sender's class if this process has loaded it, or else one with the same fields."""
    known = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    is_tuple = isinstance(known, type) and issubclass(known, tuple)
    return (
        known if is_tuple and getattr(known, "_fields", ()) == fields else _stand_in(name, fields)
    )


def _filled(node: Any, arrays: Sequence[np.ndarray], other: Callable[[Any], Any]) -> Any:
    if isinstance(node, list):
        return [_filled(child, arrays, other) for child in node]
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if "scalar" in node:
        return arrays[node["scalar"]][()]
    if "bytes" in node:
        return _filled(node["bytes"], arrays, other).tobytes()
    if "dict" in node:
        return dict(_filled(node["dict"], arrays, other))
    if "tuple" in node:
        children = _filled(node["tuple"], arrays, other)
        named = node.get("named")
        return tuple.__new__(_named_tuple(*named), children) if named else tuple(children)
    return other(node["other"])


def join(
    skeleton: Any, arrays: Sequence[np.ndarray], other: Callable[[Any], Any] = _refuse
) -> trees.Tree:
    """Undoes `split`."""

    return _filled(skeleton, arrays, other)


@functools.cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works it out anew each time, in Python.


@functools.cache
def dtype_named(name: str) -> np.dtype:
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes  # JAX's extra types, such as bfloat16.

        return np.dtype(getattr(ml_dtypes, name))


def raw_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def encode(tree: trees.Tree, other: Callable[[Any], Any] = _refuse) -> list[bytes | memoryview]:
    """Buffers whose concatenation `decode` reads. Contiguous arrays are not copied."""
    skeleton, arrays = split(tree, other)
    header = json.dumps(
        [skeleton, [(_name_of(array.dtype), array.shape) for array in arrays]]
    ).encode()
    buffers: list[bytes | memoryview] = [_LENGTH.pack(len(header)), header]
    offset = _LENGTH.size + len(header)
    for array in arrays:
        padding = -offset % ALIGNMENT
        buffers += [bytes(padding), raw_bytes(array)]
        offset += padding + array.nbytes
    return buffers


def decode(buffer: Any, other: Callable[[Any], Any] = _refuse) -> trees.Tree:
    """The tree in `buffer`. Its arrays are views."""
    data = np.frombuffer(buffer, np.uint8)
    offset = _LENGTH.size + _LENGTH.unpack_from(data.data)[0]
    skeleton, layouts = json.loads(data[_LENGTH.size : offset].tobytes())
    arrays = []
    for dtype, shape in layouts:
        offset += -offset % ALIGNMENT
        arrays.append(np.ndarray(shape, dtype_named(dtype), data, offset))
        offset += arrays[-1].nbytes
    return join(skeleton, arrays, other)
