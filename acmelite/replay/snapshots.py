"""A store as plain arrays, and back. A page that many items share is written once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import zstandard

from acmelite import trees
from acmelite.replay import columns
from acmelite.replay.frames import Compressed
from acmelite.replay.pages import Items
from acmelite.replay.store import Store
from acmelite.replay.streams import NewItems, Unfinished
from acmelite.replay.table import NO_KEY
from acmelite.trees import Tree

_PIECE_BYTES = 32 * 2**20  # Saving and loading hold one piece at a time.
_ITEMS_MEASURED = 16


def _pages_at_once(store: Store) -> int:
    """How many pages may be held raw on their way into a piece, or out of one."""
    step_bytes = trees.nbytes(store.steps.record._replace(carry=None))
    return max(_PIECE_BYTES // (step_bytes * store.steps.layout.page_steps), 1)


def _page_bytes(store: Store, pages: np.ndarray) -> float:
    """What a snapshot holds for each of these pages, on average."""
    piece = pack_pages(pages, *store.steps.export(pages))
    return (len(piece["outcomes"]) + piece["frames"].nbytes) / len(pages)


def table_bytes(store: Store) -> int:
    """Roughly what the tables' contents would add to a snapshot, from a few of their items."""
    store.assembler.finish()
    total = 0.0
    for table, adder, *_ in store.feeds:
        items = table.spread(_ITEMS_MEASURED)
        if items and len(items.length):
            step_bytes = _page_bytes(store, items.pages.max(axis=1)) / store.steps.layout.page_steps
            steps = np.minimum(items.length, adder.steps_per_item).mean()
            total += len(table) * (steps * step_bytes + trees.nbytes(items) / len(items.length))
    return int(total)


def pack_pages(pages: np.ndarray, outcomes: np.ndarray, frames: Compressed) -> dict[str, Any]:
    packed = zstandard.compress(outcomes.tobytes(), level=1)
    return {"pages": pages, "outcomes": packed, "frames": frames.data, "ends": frames.ends}


def unpack_pages(piece: dict[str, Any]) -> tuple[np.ndarray, Compressed]:
    outcomes = np.frombuffer(zstandard.decompress(piece["outcomes"]), np.uint8)
    return outcomes, Compressed(piece["frames"], piece["ends"])


def _saved_tables(store: Store) -> list[tuple[dict[str, Any], Items | None]]:
    tables = []
    for feed in store.feeds:
        state, items = feed.table.save()
        if items:
            is_filled = state["columns"]["keys"] != NO_KEY
            items = items._replace(pages=items.pages * is_filled[:, None])
        tables.append((state, items or None))
    return tables


def save(store: Store, with_tables: bool) -> Iterator[Tree]:
    """Yields the bookkeeping, and then the pages in pieces."""
    store.assembler.finish()
    tables = _saved_tables(store) if with_tables and store.is_embedded else []
    references = [*store.pages_outside_tables(), *(items.pages for _, items in tables if items)]
    pages = np.flatnonzero(store.pages.named_in(references))[1:]
    yield {
        "tables": tables,
        "pending": [list(pending) for pending in store.pending],
        "streams": {first: [s.save() for s in own] for first, own in store.streams.items()},
        "largest_priority": store.largest_priority,
        "page_count": store.pages.count,
    }
    at_once, start = _pages_at_once(store), 0
    while start < len(pages):
        first, parts, size = start, [], 0
        while start < len(pages) and size < _PIECE_BYTES:
            outcomes, frames = store.steps.export(pages[start : start + at_once])
            parts.append((outcomes, Compressed(frames.data, np.diff(frames.ends, prepend=0))))
            start, size = start + at_once, size + trees.nbytes(parts[-1])
        outcomes, (data, sizes) = columns.joined(parts)
        yield pack_pages(pages[first:start], outcomes, Compressed(data, sizes.cumsum()))


def restore(store: Store, pieces: Iterator[Tree]) -> bool:
    """Undoes `save` in a new store. Returns whether the tables are back."""
    store.assembler.finish()
    saved = next(pieces)
    new_page = np.zeros(saved["page_count"], np.int32)  # For each page of the snapshot.
    at_once = _pages_at_once(store)
    for piece in pieces:
        pages = new_page[piece["pages"]] = store.pages.allocate(len(piece["pages"]))
        outcomes, frames = unpack_pages(piece)
        outcomes, blobs = outcomes.reshape(len(pages), -1), frames.split()
        for start in range(0, len(pages), at_once):
            part = slice(start, start + at_once)
            store.steps.load(pages[part], outcomes[part], Compressed.joining(blobs[part]))

    def renumbered(items: Tree) -> Items:
        return Items(new_page[items[0]], *items[1:])

    tables = saved["tables"] if store.is_embedded else []
    for feed, (state, items) in zip(store.feeds, tables, strict=False):
        feed.table.restore(state, items and renumbered(items))
    for pending, blocks in zip(store.pending, saved["pending"], strict=True):
        pending += (NewItems(renumbered(items), priorities) for items, priorities in blocks)
    for first, states in saved["streams"].items():
        for stream, (tail, starts, pages) in zip(store.start_streams(first), states, strict=True):
            stream.restore(Unfinished(tail, starts, new_page[pages]), store.steps.record)
    store.largest_priority = saved["largest_priority"]
    return bool(tables)
