"""Turns a server's `Drawn` into samples or a batch. Compressed steps are unpacked only here."""

import operator

import numpy as np

from acmelite import trees
from acmelite.errors import ConfigError
from acmelite.replay import signatures
from acmelite.replay.frames import CompressedFrames, FrameStorage
from acmelite.replay.service import forms
from acmelite.replay.service.forms import Leaf, PageKind
from acmelite.replay.service.messages import Drawn, PagedSteps, Trajectories
from acmelite.replay.service.windows import WindowFrames
from acmelite.replay.table import Sample, Samples
from acmelite.system import host
from acmelite.trees import Tree
from acmelite.wire import codec

_MOST_THREADS = 4


class Unpacker:
    """For one thread, which shares large batches among a few more."""

    def __init__(self) -> None:
        self._storages: dict[tuple[PageKind, bool], FrameStorage] = {}

    def close(self) -> None:
        for storage in self._storages.values():
            storage.close()
        self._storages = {}

    def samples(self, drawn: Drawn) -> list[Sample]:
        fields = zip(
            drawn.keys.tolist(),
            self._items(drawn),
            drawn.probabilities.tolist(),
            drawn.table_sizes.tolist(),
            drawn.priorities,
            drawn.times_sampled,
            strict=True,
        )
        return [Sample._make(each) for each in fields]

    def batch(self, drawn: Drawn, table_name: str) -> Samples:
        if len(drawn.trajectories) == 1 and not drawn.whole_items:
            data = self._columns(drawn.trajectories[0])
        else:
            data = _stacked(self._items(drawn), table_name)
        return Samples(drawn.keys, data, drawn.probabilities, drawn.table_sizes)

    def _items(self, drawn: Drawn) -> list[Tree]:
        by_place = dict(drawn.whole_items)
        for trajectories in drawn.trajectories:
            columns = self._columns(trajectories)
            for row, place in enumerate(trajectories.places):
                by_place[place] = trees.map_leaves(operator.itemgetter(row), columns)
        return [by_place[place] for place in range(len(by_place))]

    def _columns(self, trajectories: Trajectories) -> Tree:
        form = forms.decoded(trajectories.form)
        leaves = [
            self._decompressed(leaf, steps) if isinstance(steps, PagedSteps) else steps
            for leaf, steps in zip(form.leaves, trajectories.leaves, strict=True)
        ]
        return trees.unflatten(form.structure, leaves)

    def _storage(self, leaf: Leaf) -> FrameStorage:
        kind, selection = leaf
        is_long_window = selection.picks is None and selection.reach >= 2 * kind.page_steps
        key = kind, is_long_window
        if key not in self._storages:
            step = np.zeros(kind.step_shape, codec.dtype_named(kind.dtype))
            storage = WindowFrames if is_long_window else CompressedFrames
            self._storages[key] = storage(step, kind.page_steps, min(host.cores(), _MOST_THREADS))
        return self._storages[key]

    def _decompressed(self, leaf: Leaf, steps: PagedSteps) -> np.ndarray:
        storage = self._storage(leaf)
        storage.write(np.arange(1, len(steps.pages.ends) + 1), steps.pages)
        return np.asarray(storage.read([steps.addresses])[0][0])


class MixedItemsError(ConfigError):
    items: list[Tree]
    """Those that were drawn. A queue has them no more."""


def _stacked(items: list[Tree], table_name: str) -> Tree:
    for item in items[1:]:
        if not _can_share_a_batch(items[0], item):
            one = signatures.described(signatures.of_item(items[0]))
            other = signatures.described(signatures.of_item(item))
            error = MixedItemsError(
                f"Table {table_name!r} holds items that cannot share a batch: {one}, and {other}. "
                "Draw them with sample(), or give the table a signature that keeps such items out. "
                "This error's `items` are those that were drawn."
            )
            error.items = items
            raise error
    return trees.map_leaves(lambda *leaves: np.stack(leaves), *items)


def _can_share_a_batch(one: Tree, other: Tree) -> bool:
    if trees.map_leaves(np.shape, one) != trees.map_leaves(np.shape, other):
        return False
    return all(map(_stack_without_change, trees.leaves(one), trees.leaves(other)))


def _stack_without_change(one: Tree, other: Tree) -> bool:
    """0 and 0.5 do. A number and a text do not, nor a float and an integer that it would round."""
    if np.asarray(one).dtype == np.asarray(other).dtype:
        return True
    pair = [np.asarray(one).tolist(), np.asarray(other).tolist()]
    stacked = np.stack([one, other])
    return bool(np.all((stacked.astype(object) == np.array(pair, object)) | (stacked != stacked)))
