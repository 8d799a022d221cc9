"""The part of oneDNN's C interface that the kernels use. Constants are from `dnnl_types.h`."""

import ctypes
import functools
import importlib.metadata
from collections.abc import Mapping, Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

DISTRIBUTION = "onednn-cpu-gomp"

SRC, DST, WEIGHTS, BIAS, WORKSPACE = 1, 17, 33, 41, 64
DIFF_SRC, DIFF_DST, DIFF_WEIGHTS, DIFF_BIAS = 129, 145, 161, 169
TRAINING, INFERENCE = 64, 96
DIRECT, POOLING_MAX = 1, 511

_SCRATCHPAD = 80
_DATA_TYPES = {"bfloat16": 2, "float32": 3}
_ANY_FORMAT = _CPU = _IN_ORDER = _OWN_SCRATCHPAD = 1
_RELU = 32
_QUERY_ARGUMENT = 255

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


def _call(function: str, *arguments: Any) -> None:
    status = getattr(library(), f"dnnl_{function}")(*arguments)
    if status:
        raise RuntimeError(f"oneDNN's {function} returned status {status}. Try --kernels=xla.")


def _create(function: str, *arguments: Any) -> Handle:
    handle = Handle()
    _call(function, byref(handle), *arguments)
    return handle


@functools.cache
def _engine() -> Handle:
    return _create("engine_create", _CPU, c_size_t(0))


def dims(values: Sequence[int]) -> Any:
    return (c_int64 * 12)(*values)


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


def describe(kind: str, *arguments: Any, relu: bool = False) -> Handle:
    """Asks oneDNN for a primitive, such as `convolution_forward`."""
    # oneDNN splits its sums by the calling thread's OpenMP count. One keeps the bits fixed.
    library().omp_set_num_threads(1)
    return _create(f"{kind}_primitive_desc_create", _engine(), *arguments, _attributes(relu))


def layout_of(primitive: Handle, role: int) -> Handle:
    return Handle(library().dnnl_primitive_desc_query_md(primitive, _QUERY_ARGUMENT, role))


def size_of(description: Handle) -> int:
    return int(library().dnnl_memory_desc_get_size(description))


class Plan:
    """Primitives in order, over buffers whose addresses come with each run. One run at a time."""

    def __init__(self) -> None:
        self._stream = _create("stream_create", _engine(), _IN_ORDER)
        self._external: list[tuple[int, Handle]] = []
        self._steps: list[tuple[Handle, Handle, int, Any]] = []
        self._storage: list[np.ndarray] = []
        # Through PyDLL these short calls keep the interpreter lock, which is dear to win back.
        quick = ctypes.PyDLL(library()._name)
        self._bind, self._set_threads = quick.dnnl_memory_set_data_handle, quick.omp_set_num_threads
        self._bind.argtypes = [c_void_p, c_void_p]

    def external(self, position: int, description: Handle) -> Handle:
        """The memory of the buffer at `position` among a run's addresses."""
        memory = _create("memory_create", description, _engine(), None)
        self._external.append((position, memory))
        return memory

    def temporary(self, description: Handle) -> Handle:
        storage = np.zeros(size_of(description) + 64, np.uint8)
        self._storage.append(storage)
        aligned = storage.ctypes.data + -storage.ctypes.data % 64
        return _create("memory_create", description, _engine(), c_void_p(aligned))

    def add(self, primitive: Handle, memories: Mapping[int, Handle]) -> None:
        memories = {**memories, _SCRATCHPAD: self.temporary(layout_of(primitive, _SCRATCHPAD))}
        arguments = (_Argument * len(memories))(*(_Argument(*pair) for pair in memories.items()))
        step = _create("primitive_create", primitive)
        self._steps.append((step, self._stream, len(memories), arguments))

    def reorder(self, source: Handle, target: Handle) -> None:
        """Copies between two memories that hold one array in different arrangements."""
        descriptions = Handle(), Handle()
        for memory, description in zip((source, target), descriptions, strict=True):
            _call("memory_get_memory_desc", memory, byref(description))
        arguments = descriptions[0], _engine(), descriptions[1], _engine(), _attributes(False)
        self.add(_create("reorder_primitive_desc_create", *arguments), {SRC: source, DST: target})

    def run(self, addresses: Sequence[int]) -> None:
        self._set_threads(1)  # This thread may not be the one that described the primitives.
        for position, memory in self._external:
            self._bind(memory, addresses[position])
        for step in self._steps:
            _call("primitive_execute", *step)
