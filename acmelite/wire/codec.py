"""Splits a tree into a JSON skeleton and its arrays. Decoding runs no code and imports nothing.

In a skeleton, None, numbers, text and lists stand for themselves. Checkpoints store skeletons, so
these forms must not change:

    {"array": 3}                            the array of that index
    {"scalar": 3}                           the NumPy scalar in that array
    {"bytes": {"array": 3}}                 the bytes of that array
    {"dict": [[key, value], ...]}           a dict, whose keys need not be text
    {"tuple": [child, ...]}                 a tuple
    {"tuple": [child, ...], "named": [module, class, field, ...]}
    {"other": ...}                          a leaf that the caller encodes itself
"""

import collections
import functools
import json
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from acmelite.errors import ConfigError
from acmelite.trees import Tree

ALIGNMENT = 64  # XLA uses a host buffer in place only at this alignment.
_HEADER_LENGTH = struct.Struct("<Q")

Buffer = bytes | bytearray | memoryview


class Parts(NamedTuple):
    skeleton: Tree
    arrays: list[np.ndarray]


def refuse(value: object) -> NoReturn:
    raise ConfigError(
        f"A {type(value).__name__} cannot be sent or stored. Use arrays, numbers and text, "
        "nested in dicts, lists, tuples and named tuples."
    )


# This is no inner function of `split`. One that called itself would form a reference cycle, and
# keep the arrays alive until the next garbage collection.
def _skeleton(node: Tree, arrays: list[np.ndarray], other: Callable[[object], Tree]) -> Tree:
    """The skeleton of `node`, whose arrays are appended to `arrays`."""
    if isinstance(node, bytes) and not isinstance(node, np.generic):
        return {"bytes": _skeleton(np.frombuffer(node, np.uint8), arrays, other)}
    if hasattr(node, "__array__") and not isinstance(node, str):
        arrays.append(_numeric_array(node))
        kind = "scalar" if isinstance(node, np.generic) else "array"
        return {kind: len(arrays) - 1}
    if node is None or isinstance(node, (bool, int, float, str)):
        return node
    if isinstance(node, dict):
        return {"dict": [_skeleton([key, value], arrays, other) for key, value in node.items()]}
    if not isinstance(node, (list, tuple)):
        return {"other": other(node)}
    children = [_skeleton(child, arrays, other) for child in node]
    if isinstance(node, list):
        return children
    if hasattr(node, "_fields"):
        named = [type(node).__module__, type(node).__name__, *node._fields]
        return {"tuple": children, "named": named}
    return {"tuple": children}


def _numeric_array(value: object) -> np.ndarray:
    """In this machine's byte order. Objects, text, dates and records are refused."""
    array = np.asarray(value)
    if array.dtype.kind in "OSUMm" or array.dtype.names:
        refuse(array.dtype)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def split(tree: Tree, other: Callable[[object], Tree] = refuse) -> Parts:
    """Takes a tree apart. `other` gives JSON for a leaf of any type that is not known here."""
    arrays: list[np.ndarray] = []
    return Parts(_skeleton(tree, arrays, other), arrays)


@functools.cache
def _stand_in(module: str, name: str, fields: tuple[str, ...]) -> type[tuple[Any, ...]]:
    # With the sender's module, a value that is passed on still finds its class where that exists.
    return collections.namedtuple(name, fields, module=module)


def _named_tuple(module: str, name: str, *fields: str) -> type[tuple[Any, ...]]:
    """The sender's class if this process has loaded it, or else one with the same fields."""
    known = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if isinstance(known, type) and issubclass(known, tuple):
        known_fields = getattr(known, "_fields", ())
        if known_fields == fields:
            return known
    return _stand_in(module, name, fields)


def join(
    skeleton: Tree, arrays: Sequence[np.ndarray], other: Callable[[Tree], object] = refuse
) -> Tree:
    """Undoes `split`."""
    if isinstance(skeleton, list):
        return [join(child, arrays, other) for child in skeleton]
    if not isinstance(skeleton, dict):
        return skeleton
    if "array" in skeleton:
        return arrays[skeleton["array"]]
    if "scalar" in skeleton:
        return arrays[skeleton["scalar"]][()]
    if "bytes" in skeleton:
        return join(skeleton["bytes"], arrays, other).tobytes()
    if "dict" in skeleton:
        return dict(join(skeleton["dict"], arrays, other))
    if "tuple" not in skeleton:
        return other(skeleton["other"])
    children = join(skeleton["tuple"], arrays, other)
    if "named" in skeleton:
        # The class's own constructor is not called, as that would run code.
        return tuple.__new__(_named_tuple(*skeleton["named"]), children)
    return tuple(children)


@functools.cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works it out anew each time, in Python.


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind not in "OSUTMm" and not issubclass(dtype.type, np.void)


@functools.cache
def dtype_named(name: str) -> np.dtype:
    """Only a dtype that `split` accepts. With any other, a message's bytes could be pointers."""
    try:
        dtype = np.dtype(name)
    except TypeError:
        import ml_dtypes  # JAX's extra types, such as bfloat16.

        dtype = np.dtype(getattr(ml_dtypes, name))
    if not is_numeric(dtype):
        refuse(dtype)
    return dtype


def raw_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def encode(tree: Tree, other: Callable[[object], Tree] = refuse) -> list[Buffer]:
    """Buffers whose concatenation `decode` reads. Contiguous arrays are not copied.

    They hold the header's length, the header as JSON, and then each array, aligned.
    """
    skeleton, arrays = split(tree, other)
    layouts = [(_name_of(array.dtype), array.shape) for array in arrays]
    header = json.dumps([skeleton, layouts]).encode()
    buffers: list[Buffer] = [_HEADER_LENGTH.pack(len(header)), header]
    offset = _HEADER_LENGTH.size + len(header)
    for array in arrays:
        padding = -offset % ALIGNMENT
        buffers += [bytes(padding), raw_bytes(array)]
        offset += padding + array.nbytes
    return buffers


def decode(buffer: Buffer | np.ndarray, other: Callable[[Tree], object] = refuse) -> Tree:
    """The tree in `buffer`. Its arrays are views."""
    data = np.frombuffer(buffer, np.uint8)
    (header_bytes,) = _HEADER_LENGTH.unpack_from(data.data)
    offset = _HEADER_LENGTH.size + header_bytes
    skeleton, layouts = json.loads(data[_HEADER_LENGTH.size : offset].tobytes())
    arrays = []
    for dtype, shape in layouts:
        offset += -offset % ALIGNMENT
        array = np.ndarray(shape, dtype_named(dtype), data, offset)
        arrays.append(array)
        offset += array.nbytes
    return join(skeleton, arrays, other)
