"""The steps that writers have sent to a server, stored once however many items read them.

The pages are numbered, kept and swept by the classes that a run's store uses. A table holds only a
`Reference` for each item.
"""

import collections
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import zstandard

from acmelite.errors import ConfigError
from acmelite.replay import columns
from acmelite.replay.frames import Compressed
from acmelite.replay.pages import Items, Layout, PageNumbers
from acmelite.replay.service import forms
from acmelite.replay.service.forms import Form, Leaf, PageKind
from acmelite.replay.service.messages import NewItems, NewPages, PagedSteps, Trajectories
from acmelite.trees import Tree
from acmelite.wire import codec

_NUMBER_BYTES = 4
_LARGEST_SWEEP_SHARE = 0.1  # Of the server's time.


class Reference(bytes):
    """An item as int32 numbers: its form, and then each leaf's offset and pages.

    Items of any length can so share a table, and those of one form join to an array in one call.
    """

    __slots__ = ()


def as_references(rows: np.ndarray) -> np.ndarray:
    """A column of objects, with a `Reference` for each row of numbers."""
    rows = np.ascontiguousarray(rows, np.int32)
    as_bytes = rows.view(f"V{rows.shape[1] * _NUMBER_BYTES}").ravel().tolist()
    return np.fromiter(map(Reference, as_bytes), object, len(rows))


class SameForm(NamedTuple):
    places: list[int]  # Of the items within a list.
    rows: np.ndarray  # Their references.


def by_form(items: Sequence[Tree]) -> Iterator[SameForm]:
    """The references among these items."""
    places_by_form = collections.defaultdict(list)
    for place, item in enumerate(items):
        if type(item) is Reference:
            places_by_form[item[:_NUMBER_BYTES]].append(place)
    for places in places_by_form.values():
        numbers = np.frombuffer(b"".join([items[place] for place in places]), np.int32)
        yield SameForm(places, numbers.reshape(len(places), -1))


def _located_leaves(form: Form, rows: np.ndarray) -> Iterator[tuple[Leaf, Items]]:
    """Each leaf of the references, described as a run's items are."""
    start = 1
    for leaf in form.leaves:
        stop = start + 1 + leaf.span
        lengths = columns.constant(len(rows), leaf.selection.reach - 1, np.int32)
        yield leaf, Items(rows[:, start + 1 : stop], rows[:, start], lengths, carry=[])
        start = stop


def checked_pages(pages: NewPages, most_bytes: int) -> NewPages:
    """Refuses pages that a sampler could not read. This needs no lock."""
    kind = PageKind.from_data(pages.kind)
    check_size("A page", kind.page_bytes, most_bytes)
    indexes = [int(index) for index in pages.indexes]
    content = pages.content
    if isinstance(content, Compressed) and kind.is_compressed:
        frames = content.split()
        is_valid = len(frames) == len(indexes) and _decompress_to(frames, kind.page_bytes)
    elif isinstance(content, np.ndarray) and not kind.is_compressed:
        shape = (len(indexes), kind.page_steps, *kind.step_shape)
        is_valid = content.shape == shape and content.dtype == codec.dtype_named(kind.dtype)
    else:
        is_valid = False
    if not (is_valid and indexes):
        raise ValueError("Its pages do not hold the steps that they should.")
    return NewPages(int(pages.column), kind, indexes, content)


def _decompress_to(frames: list[bytes], page_bytes: int) -> bool:
    decompressor = zstandard.ZstdDecompressor()
    for frame in frames:
        if zstandard.frame_content_size(frame) != page_bytes:
            return False
        decompressor.decompress(frame, allow_extra_data=False)
    return True


def check_size(what: str, num_bytes: int, most_bytes: int) -> None:
    if num_bytes > most_bytes:
        raise ConfigError(
            f"{what} of {num_bytes:,} bytes is past the server's max_message_bytes="
            f"{most_bytes:,}. Raise that, or write smaller items."
        )


class PagePool:
    """All pages of one kind, from every writer and for every table."""

    def __init__(self, kind: PageKind) -> None:
        self.numbers = PageNumbers()
        self.storage = kind.new_storage()

    def reserve(self, page_count: int) -> None:
        """Makes a new pool as large as a saved one, whose pages then keep their numbers."""
        numbers = self.numbers.allocate(page_count - 1)
        if len(numbers):
            self.storage.write(numbers[-1:], self.storage.zero_page())


WriterPages = dict[tuple[int, PageKind], dict[int, int]]
"""The pages that a connected writer may still use: by its column, then by the page's index."""


class TrajectoryStore:
    """One thread at a time may call."""

    def __init__(self) -> None:
        self.pools: dict[PageKind, PagePool] = {}
        self.encoded_forms: list[bytes] = []
        self._form_numbers: dict[bytes, int] = {}
        self._next_sweep_time = 0.0

    def pool(self, kind: PageKind) -> PagePool:
        if kind not in self.pools:
            self.pools[kind] = PagePool(kind)
        return self.pools[kind]

    def form_number(self, encoded: bytes) -> int:
        if encoded not in self._form_numbers:
            self._form_numbers[encoded] = len(self.encoded_forms)
            self.encoded_forms.append(encoded)
        return self._form_numbers[encoded]

    def write(self, writer: WriterPages, pages: NewPages) -> None:
        """Stores pages that have passed `checked_pages`."""
        pool = self.pool(pages.kind)
        known = writer.setdefault((pages.column, pages.kind), {})
        new = [index for index in pages.indexes if index not in known]
        known.update(zip(new, pool.numbers.allocate(len(new)).tolist(), strict=True))
        numbers = np.array([known[index] for index in pages.indexes])
        content = pages.content
        pool.storage.write(numbers, content if isinstance(content, Compressed) else [content])

    def references(self, writer: WriterPages, items: NewItems) -> np.ndarray:
        """The items as a table holds them."""
        parts = []
        leaves = forms.decoded(items.form).leaves
        for leaf, column, starts in zip(leaves, items.columns, items.starts.T, strict=True):
            known = writer.get((column, leaf.kind), {})
            parts += [starts[:, None] % leaf.kind.page_steps, _page_numbers(known, leaf, starts)]
        form_numbers = np.full((len(items.starts), 1), self.form_number(items.form))
        return as_references(np.concatenate([form_numbers, *parts], axis=1))

    def read(self, items: Sequence[Tree]) -> list[Trajectories]:
        """Copies of the steps of those items that are references. Nothing is decompressed."""
        groups = []
        for places, rows in by_form(items):
            encoded = self.encoded_forms[rows[0, 0]]
            located = _located_leaves(forms.decoded(encoded), rows)
            leaves = [self._read_leaf(leaf, where) for leaf, where in located]
            groups.append(Trajectories(encoded, places, leaves))
        return groups

    def _read_leaf(self, leaf: Leaf, where: Items) -> np.ndarray | PagedSteps:
        storage = self.pools[leaf.kind].storage
        if not leaf.kind.is_compressed:
            return np.asarray(storage.read([_addresses(leaf, where)])[0][0])
        pages, places = np.unique(where.pages, return_inverse=True)
        renumbered = where._replace(pages=places.reshape(where.pages.shape) + 1)
        return PagedSteps(storage.export(pages), _addresses(leaf, renumbered))

    def pages_read_by(self, items: Sequence[Tree]) -> dict[PageKind, list[np.ndarray]]:
        pages: dict[PageKind, list[np.ndarray]] = {kind: [] for kind in self.pools}
        for _, rows in by_form(items):
            form = forms.decoded(self.encoded_forms[rows[0, 0]])
            for leaf, where in _located_leaves(form, rows):
                pages[leaf.kind].append(where.pages)
        return pages

    def is_due_for_sweep(self) -> bool:
        # A small pool is due often, and a sweep looks at every item of every table.
        if time.monotonic() < self._next_sweep_time:
            return False
        return any(pool.numbers.is_due_for_sweep() for pool in self.pools.values())

    def sweep(self, items: Sequence[Tree], writers: Iterable[WriterPages]) -> None:
        """Frees the pages that none of the items reads and none of the writers may still use."""
        start = time.monotonic()
        needed = self.pages_read_by(items)
        for writer in writers:
            for (_, kind), known in writer.items():
                needed[kind].append(np.fromiter(known.values(), np.int64))
        for kind, pool in self.pools.items():
            pool.storage.release(pool.numbers.sweep(needed[kind]))
        self._next_sweep_time = start + (time.monotonic() - start) / _LARGEST_SWEEP_SHARE


def forget_pages(writer: WriterPages, oldest_step: int) -> None:
    for (_, kind), known in writer.items():
        oldest_index = oldest_step // kind.page_steps
        for index in [index for index in known if index < oldest_index]:
            del known[index]


def _page_numbers(known: dict[int, int], leaf: Leaf, starts: np.ndarray) -> np.ndarray:
    # The first check keeps a false length from taking memory.
    if leaf.span <= len(known) + 1:
        indexes = leaf.page_indexes(starts)
        numbers = [known.get(index, 0) for index in indexes.ravel().tolist()]
        if all(numbers):
            return np.reshape(numbers, indexes.shape)
    raise ValueError("An item reads steps that were not sent.")


def _addresses(leaf: Leaf, where: Items) -> np.ndarray:
    """[N, steps], or [N] for a leaf without an axis of time."""
    reach, picks, is_squeezed = leaf.selection
    by_step = Layout(leaf.kind.page_steps, history=0).addresses(where, reach - 1)
    if is_squeezed:
        return by_step[0]
    if picks is not None:
        by_step = by_step[list(picks)]
    return np.ascontiguousarray(by_step.T)
