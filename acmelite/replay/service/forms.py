"""How a trajectory lies in pages. The writer, the server and the sampling client all go by this.

A writer keeps each leaf of its steps as a column, and cuts each column into pages. An item is a
`Form`, which many items share, and for each of its leaves the step at which it starts.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from acmelite import trees
from acmelite.replay.frames import CompressedFrames, FrameStorage, RawFrames
from acmelite.replay.pages import Layout
from acmelite.replay.signatures import Spec
from acmelite.trees import Tree
from acmelite.wire import codec

_LEAST_COMPRESSED_STEP_BYTES = 1024  # Smaller steps are kept raw, and gathered in one call.
_LEAST_RAW_PAGE_STEPS = 16
_LEAST_RAW_PAGE_BYTES = 512
_COMPRESSED_PAGE_BYTES = 2**18  # Before compression.
_DEEPEST_TREE = 32
_MOST_AXES = 24


class PageKind(NamedTuple):
    """What the pages of a column hold."""

    dtype: str
    step_shape: tuple[int, ...]
    page_steps: int

    @classmethod
    def for_steps(cls, step: np.ndarray, longest_item_steps: int) -> "PageKind":
        page_steps = max(_LEAST_RAW_PAGE_STEPS, _LEAST_RAW_PAGE_BYTES // step.nbytes)
        if step.nbytes >= _LEAST_COMPRESSED_STEP_BYTES:
            # Long pages compress well, but a sample has to decompress each page that it touches.
            page_steps = min(max(_COMPRESSED_PAGE_BYTES // step.nbytes, 1), longest_item_steps)
        return cls(step.dtype.name, step.shape, page_steps)

    @classmethod
    def from_data(cls, data: Tree) -> "PageKind":
        """Checks what a message or a file says."""
        dtype, step_shape, page_steps = data
        _require(_are_counts((*step_shape, page_steps), least=1), "A page's shape is not valid.")
        _require(len(step_shape) <= _MOST_AXES, "A step has too many axes.")
        return cls(codec.dtype_named(dtype).name, tuple(step_shape), page_steps)

    @property
    def step_bytes(self) -> int:
        return math.prod(self.step_shape) * codec.dtype_named(self.dtype).itemsize

    @property
    def page_bytes(self) -> int:
        return self.page_steps * self.step_bytes

    @property
    def is_compressed(self) -> bool:
        return self.step_bytes >= _LEAST_COMPRESSED_STEP_BYTES

    def new_storage(self) -> FrameStorage:
        step = np.zeros(self.step_shape, codec.dtype_named(self.dtype))
        storage = CompressedFrames if self.is_compressed else RawFrames
        return storage(step, self.page_steps)


class Selection(NamedTuple):
    """Which steps of a column a leaf takes, counted from the earliest of them."""

    reach: int  # How many steps lie from the earliest to the latest, with both.
    picks: tuple[int, ...] | None  # None takes all of those, in order.
    is_squeezed: bool  # One step, without an axis of time.

    @property
    def time_shape(self) -> tuple[int, ...]:
        if self.is_squeezed:
            return ()
        return (self.reach if self.picks is None else len(self.picks),)


class Leaf(NamedTuple):
    kind: PageKind
    selection: Selection

    @property
    def span(self) -> int:
        """The most pages that the leaf can touch."""
        return Layout(self.kind.page_steps, history=0).span(self.selection.reach - 1)

    def page_indexes(self, starts: np.ndarray) -> np.ndarray:
        """[N, span]: the column's pages that leaves with these starts read. The last repeats."""
        first = starts // self.kind.page_steps
        last = (starts + self.selection.reach - 1) // self.kind.page_steps
        return np.minimum(first[:, None] + np.arange(self.span), last[:, None])


class Form(NamedTuple):
    structure: Tree  # Of the item, with 0 for each leaf.
    leaves: list[Leaf]

    @property
    def item_bytes(self) -> int:
        return sum(math.prod(each.time_shape) * kind.step_bytes for kind, each in self.leaves)

    @property
    def specs(self) -> Tree:
        specs = [
            Spec(selection.time_shape + kind.step_shape, codec.dtype_named(kind.dtype))
            for kind, selection in self.leaves
        ]
        return trees.unflatten(self.structure, specs)

    def encoded(self) -> bytes:
        """Messages and checkpoints hold a form as these bytes, which also identify it."""
        leaves = [(tuple(kind), tuple(selection)) for kind, selection in self.leaves]
        return b"".join(codec.encode((self.structure, leaves)))


@functools.lru_cache(maxsize=1024)
def decoded(data: bytes) -> Form:
    """Undoes `Form.encoded`, and refuses a form that a sampler could not read."""
    structure, leaves = codec.decode(data)
    check_depth(structure)
    _require(0 < len(leaves) == len(trees.leaves(structure)), "An item's leaves do not add up.")
    checked = [Leaf(PageKind.from_data(kind), _selection(*each)) for kind, each in leaves]
    return Form(trees.map_leaves(lambda _: 0, structure), checked)


def _selection(reach: int, picks: tuple[int, ...] | None, is_squeezed: bool) -> Selection:
    is_valid = _are_counts((reach,), least=1)
    if picks is not None:
        is_valid = is_valid and _are_counts(picks, least=0) and max(picks) < reach
    if is_squeezed:
        is_valid = is_valid and reach == 1 and picks is None
    _require(is_valid, "An item's steps are not valid.")
    return Selection(reach, None if picks is None else tuple(picks), bool(is_squeezed))


def check_depth(tree: Tree, depth: int = 0) -> None:
    """Refuses a tree so deep that it might arrive, and then fail to be sent on or saved."""
    _require(depth <= _DEEPEST_TREE, f"An item is nested more than {_DEEPEST_TREE} deep.")
    if isinstance(tree, dict):
        tree = [*tree.keys(), *tree.values()]
    if isinstance(tree, (list, tuple)):
        for child in tree:
            check_depth(child, depth + 1)


def _are_counts(values: tuple[int, ...], least: int) -> bool:
    return all(type(value) is int and least <= value < 2**31 for value in values)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
