"""The part of oneDNN's C interface that the kernels use. Constants are from `dnnl_types.h`."""

import ctypes
import functools
import importlib.metadata
from collections.abc import Mapping, Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import NamedTuple

import numpy as np

DISTRIBUTION = "onednn-cpu-gomp"

# The roles of a primitive's arguments. DIFF_ marks a gradient.
SRC = 1
DST = 17
WEIGHTS = 33
BIAS = 41
WORKSPACE = 64
_SCRATCHPAD = 80
DIFF_SRC = 129
DIFF_DST = 145
DIFF_WEIGHTS = 161
DIFF_BIAS = 169

# What a forward primitive is for.
TRAINING = 64
INFERENCE = 96

# Algorithms.
DIRECT = 1
POOLING_MAX = 511
_RELU = 32

_DATA_TYPES = {"bfloat16": 2, "float32": 3}
_ANY_FORMAT = 1
_CPU = 1
_IN_ORDER = 1
_OWN_SCRATCHPAD = 1
_QUERY_ARGUMENT = 255
_MOST_AXES = 12
_ALIGNMENT = 64

Handle = c_void_p


class _Argument(ctypes.Structure):
    _fields_ = [("role", c_int), ("memory", c_void_p)]


@functools.cache
def library() -> ctypes.CDLL:
    """Loads oneDNN. Raises OSError, with the reason, where it cannot."""
    try:
        files = importlib.metadata.files(DISTRIBUTION) or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    paths = [str(file.locate()) for file in files if file.name == "libdnnl.so.3"]
    if not paths:
        raise OSError(f"{DISTRIBUTION} is not installed; it exists for x86-64 Linux only")
    dnnl = ctypes.CDLL(paths[0])
    dnnl.dnnl_primitive_desc_query_md.restype = c_void_p
    dnnl.dnnl_memory_desc_get_size.restype = c_size_t
    return dnnl


def _call(function: str, *arguments: object) -> None:
    status = getattr(library(), f"dnnl_{function}")(*arguments)
    if status:
        raise RuntimeError(f"oneDNN's {function} returned status {status}. Try --kernels=xla.")


def _create(function: str, *arguments: object) -> Handle:
    handle = Handle()
    _call(function, byref(handle), *arguments)
    return handle


@functools.cache
def _engine() -> Handle:
    return _create("engine_create", _CPU, c_size_t(0))


def dims(values: Sequence[int]) -> "ctypes.Array[c_int64]":
    return (c_int64 * _MOST_AXES)(*values)


def layout(shape: Sequence[int], order: Sequence[int], dtype: str) -> Handle:
    """Describes a row-major array of `shape`, whose axes oneDNN reads in `order`."""
    strides = [int(np.prod(shape[axis + 1 :])) for axis in order]
    sizes = dims([shape[axis] for axis in order])
    return _create(
        "memory_desc_create_with_strides", len(shape), sizes, _DATA_TYPES[dtype], dims(strides)
    )


def any_layout(shape: Sequence[int], order: Sequence[int], dtype: str) -> Handle:
    """Like `layout`, but leaves the arrangement in memory to the primitive."""
    sizes = dims([shape[axis] for axis in order])
    return _create(
        "memory_desc_create_with_tag", len(shape), sizes, _DATA_TYPES[dtype], _ANY_FORMAT
    )


def _attributes(relu: bool) -> Handle:
    attributes = _create("primitive_attr_create")
    _call("primitive_attr_set_scratchpad_mode", attributes, _OWN_SCRATCHPAD)
    if relu:
        post_ops = _create("post_ops_create")
        _call("post_ops_append_eltwise", post_ops, _RELU, c_float(0), c_float(0))
        _call("primitive_attr_set_post_ops", attributes, post_ops)
    return attributes


def describe(kind: str, *arguments: object, relu: bool = False) -> Handle:
    """Asks oneDNN for a primitive, such as `convolution_forward`."""
    # oneDNN splits its sums by the calling thread's OpenMP count. One keeps the bits fixed.
    library().omp_set_num_threads(1)
    return _create(f"{kind}_primitive_desc_create", _engine(), *arguments, _attributes(relu))


def layout_of(primitive: Handle, role: int) -> Handle:
    return Handle(library().dnnl_primitive_desc_query_md(primitive, _QUERY_ARGUMENT, role))


def _description_of(memory: Handle) -> Handle:
    description = Handle()
    _call("memory_get_memory_desc", memory, byref(description))
    return description


def size_of(description: Handle) -> int:
    return int(library().dnnl_memory_desc_get_size(description))


class _External(NamedTuple):
    position: int  # Among a run's addresses.
    memory: Handle


class _Step(NamedTuple):
    primitive: Handle
    arguments: "ctypes.Array[_Argument]"


class Plan:
    """Primitives in order, over buffers whose addresses come with each run. One run at a time."""

    def __init__(self) -> None:
        self._stream = _create("stream_create", _engine(), _IN_ORDER)
        self._external: list[_External] = []
        self._steps: list[_Step] = []
        self._storage: list[np.ndarray] = []
        # Through PyDLL these short calls keep the interpreter lock, which is dear to win back.
        quick = ctypes.PyDLL(library()._name)
        self._set_threads = quick.omp_set_num_threads
        self._bind = quick.dnnl_memory_set_data_handle
        self._bind.argtypes = [c_void_p, c_void_p]

    def external(self, position: int, description: Handle) -> Handle:
        """The memory of the buffer at `position` among a run's addresses."""
        memory = _create("memory_create", description, _engine(), None)
        self._external.append(_External(position, memory))
        return memory

    def temporary(self, description: Handle) -> Handle:
        """Memory that the plan owns."""
        storage = np.zeros(size_of(description) + _ALIGNMENT, np.uint8)
        self._storage.append(storage)
        aligned = storage.ctypes.data + -storage.ctypes.data % _ALIGNMENT
        return _create("memory_create", description, _engine(), c_void_p(aligned))

    def add(self, primitive: Handle, memories: Mapping[int, Handle]) -> None:
        """Appends a primitive, with the memory for each of its roles."""
        scratchpad = self.temporary(layout_of(primitive, _SCRATCHPAD))
        arguments = [_Argument(role, memory) for role, memory in memories.items()]
        arguments.append(_Argument(_SCRATCHPAD, scratchpad))
        array = (_Argument * len(arguments))(*arguments)
        self._steps.append(_Step(_create("primitive_create", primitive), array))

    def reorder(self, source: Handle, target: Handle) -> None:
        """Copies between two memories that hold one array in different arrangements."""
        primitive = _create(
            "reorder_primitive_desc_create",
            _description_of(source),
            _engine(),
            _description_of(target),
            _engine(),
            _attributes(relu=False),
        )
        self.add(primitive, {SRC: source, DST: target})

    def run(self, addresses: Sequence[int]) -> None:
        self._set_threads(1)  # This thread may not be the one that described the primitives.
        for position, memory in self._external:
            self._bind(memory, addresses[position])
        for primitive, arguments in self._steps:
            _call("primitive_execute", primitive, self._stream, len(arguments), arguments)
