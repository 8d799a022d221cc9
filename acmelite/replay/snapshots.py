"""A store as plain arrays, and back. A chunk that many items share is written once."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from acmelite import trees
from acmelite.replay.chunks import Chunk, Window
from acmelite.replay.store import Store

_PIECE_BYTES = 32 * 2**20  # Saving and loading hold one piece at a time.


class _Numbering:
    def __init__(self) -> None:
        self.chunks: dict[Chunk, int] = {}

    def of(self, chunks: Iterable[Chunk]) -> np.ndarray:
        known = self.chunks
        return np.fromiter((known.setdefault(chunk, len(known)) for chunk in chunks), np.int64)

    def windows(self, slots: Sequence[Window | None]) -> dict[str, Any]:
        windows = [window for window in slots if window]
        carries = zip(*(window.carry for window in windows), strict=True)
        return {
            "filled": np.fromiter((slot is not None for slot in slots), bool),
            "chunks": self.of(itertools.chain.from_iterable(w.chunks for w in windows)),
            "counts": np.fromiter((len(window.chunks) for window in windows), np.int32),
            "starts": np.fromiter((window.start for window in windows), np.int32),
            "lengths": np.fromiter((window.length for window in windows), np.int32),
            "carry": [np.stack(leaves) for leaves in carries],
        }


def _windows(saved: dict[str, Any], chunks: Sequence[Chunk]) -> list[Any]:
    slots: list[Any] = [None] * len(saved["filled"])
    numbers = iter(saved["chunks"].tolist())
    columns = np.flatnonzero(saved["filled"]), saved["counts"], saved["starts"], saved["lengths"]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    shared: tuple[Chunk, ...] = ()
    for row, (slot, count, start, length) in enumerate(rows):
        own = tuple(chunks[number] for number in itertools.islice(numbers, count))
        shared = shared if own == shared else own
        carry = tuple(leaf[row].copy() for leaf in saved["carry"])
        slots[slot] = Window(shared, start, length, carry)
    return slots


def table_bytes(store: Store) -> int:
    """Roughly what the tables' contents would add to a snapshot, from a few of their items."""
    total = 0.0
    for table, adder, *_ in store.feeds:
        costs = [
            len(store.format.compressed(item.chunks[0]))
            / item.chunks[0].length
            * min(item.length, adder.steps_per_item)
            + trees.nbytes(item.carry)
            for item in table.spread(16)
        ]
        total += len(table) * sum(costs) / max(len(costs), 1)
    return int(total)


def save(store: Store, with_tables: bool) -> Iterator[trees.Tree]:
    """Yields the bookkeeping, and then the chunks in pieces."""
    numbering = _Numbering()
    tables = [feed.table.save() for feed in store.feeds if with_tables and store.is_embedded]
    yield {
        "tables": [(state, numbering.windows(items)) for state, items in tables],
        "pending": [
            (numbering.windows([w for w, _ in items]), [p for _, p in items])
            for items in store.pending
        ],
        "streams": {
            environment: [(numbering.of(s.chunks), s.start, s.tail) for s in own]
            for environment, own in store.streams.items()
        },
        "largest_priority": store.largest_priority,
    }
    remaining = iter(numbering.chunks)
    while True:
        blobs, lengths, size = [], [], 0
        while size < _PIECE_BYTES and (chunk := next(remaining, None)):
            blobs.append(store.format.compressed(chunk))
            lengths.append(chunk.length)
            size += len(blobs[-1])
        if not blobs:
            return
        ends = np.cumsum([len(blob) for blob in blobs])
        yield {"data": b"".join(blobs), "ends": ends, "lengths": np.array(lengths)}


def restore(store: Store, pieces: Iterator[trees.Tree]) -> bool:
    """Undoes `save` in a new store. Returns whether the tables are back."""
    saved, chunks = next(pieces), []
    for piece in pieces:
        bounds = itertools.pairwise([0, *piece["ends"].tolist()])
        for (start, end), length in zip(bounds, piece["lengths"].tolist(), strict=True):
            chunk = Chunk(length, piece["data"][start:end])
            if not store.format.compress:
                chunk.data = store.format.arrays(chunk)
            chunks.append(chunk)
    tables = saved["tables"] if store.is_embedded else []
    for feed, (state, items) in zip(store.feeds, tables, strict=False):
        feed.table.restore(state, _windows(items, chunks))
    for pending, (items, priorities) in zip(store.pending, saved["pending"], strict=True):
        pending += zip(_windows(items, chunks), priorities, strict=True)
    for environment, states in saved["streams"].items():
        for stream, state in zip(store.start_stream(environment), states, strict=True):
            numbers, stream.start, stream.tail = state
            stream.chunks = [chunks[number] for number in numbers]
    store.largest_priority = saved["largest_priority"]
    return bool(tables)
