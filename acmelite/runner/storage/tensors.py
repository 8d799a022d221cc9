"""A tree as the named arrays that a safetensors file can hold, and as a hash."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np

from acmelite import trees
from acmelite.trees import Tree
from acmelite.wire import codec


def from_tree(tree: Tree) -> dict[str, np.ndarray]:
    """The arrays are numbered. One more, `tree`, is the JSON that nests them."""
    skeleton, arrays = codec.split(tree)
    tensors = {}
    exotic = {}  # The dtype and shape of each array that is stored as bytes.
    for index, array in enumerate(arrays):
        if array.dtype.kind not in "biuf" or array.dtype.isbuiltin != 1:  # Such as bfloat16.
            exotic[str(index)] = array.dtype.name, array.shape
            array = np.frombuffer(codec.raw_bytes(array), np.uint8)
        tensors[str(index)] = np.asarray(array, order="C")
    tensors["tree"] = np.frombuffer(json.dumps([skeleton, exotic]).encode(), np.uint8)
    return tensors


def to_tree(tensors: Mapping[str, np.ndarray]) -> Tree:
    arrays = dict(tensors)
    skeleton, exotic = json.loads(arrays.pop("tree").tobytes())
    for name, (dtype, shape) in exotic.items():
        arrays[name] = arrays[name].view(codec.dtype_named(dtype)).reshape(shape)
    return codec.join(skeleton, [arrays[str(index)] for index in range(len(arrays))])


def params_sha256(params: Tree) -> str:
    digest = hashlib.sha256()
    for leaf in trees.leaves(params):
        digest.update(f"{leaf.dtype.name}{leaf.shape}".encode())
        digest.update(codec.raw_bytes(leaf))
    return digest.hexdigest()
