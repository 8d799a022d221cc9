"""A store as plain arrays, and back. A page that many items share is written once."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import zstandard

from acmelite import trees
from acmelite.replay import columns
from acmelite.replay.frames import Compressed
from acmelite.replay.pages import Items
from acmelite.replay.slots import NO_KEY
from acmelite.replay.steps import PageContent
from acmelite.replay.store import Feed, Store
from acmelite.replay.streams import NewItems, Unfinished
from acmelite.replay.table import Table, TableState
from acmelite.trees import Tree

_PIECE_BYTES = 32 * 2**20  # Saving and loading hold one piece at a time.
_ITEMS_MEASURED = 16


class StoreState(TypedDict):
    """The first piece of a snapshot: all but the content of the pages."""

    tables: list[tuple[TableState, Items | None]]  # Empty if the tables were left out.
    pending: list[list[NewItems]]  # By live feed.
    streams: dict[int, list[Unfinished]]  # By a group's first environment, then by live feed.
    largest_priority: float
    page_count: int


class PackedPages(TypedDict):
    """Each further piece of a snapshot."""

    pages: np.ndarray  # The numbers that the saved items know them by.
    outcomes: bytes  # Of all the pages, compressed together.
    frames: np.ndarray  # With `ends`, the two fields of `Compressed`.
    ends: np.ndarray


def pack_pages(pages: np.ndarray, outcomes: np.ndarray, frames: Compressed) -> Tree:
    """The `PackedPages` of pages with these numbers and this content."""
    compressed = zstandard.compress(outcomes.tobytes(), level=1)
    return PackedPages(pages=pages, outcomes=compressed, frames=frames.data, ends=frames.ends)


def _unpack_pages(piece: PackedPages) -> PageContent:
    outcomes = np.frombuffer(zstandard.decompress(piece["outcomes"]), np.uint8)
    by_page = outcomes.reshape(len(piece["pages"]), -1)
    return PageContent(by_page, Compressed(piece["frames"], piece["ends"]))


def _pages_at_once(store: Store) -> int:
    """How many pages may be held raw on their way into a piece, or out of one."""
    step_bytes = trees.nbytes(store.steps.record._replace(carry=None))
    return max(_PIECE_BYTES // (step_bytes * store.steps.layout.page_steps), 1)


def table_bytes(store: Store) -> int:
    """Roughly what the tables' contents would add to a snapshot, from a few of their items."""
    store.assembler.finish()
    return int(sum(len(feed.table) * _bytes_per_item(store, feed) for feed in store.feeds))


def _bytes_per_item(store: Store, feed: Feed) -> float:
    items = feed.table.spread(_ITEMS_MEASURED)
    if not items or len(items.length) == 0:
        return 0
    pages = items.pages.max(axis=1)  # Of each item, one that is not the page of zeros.
    content = store.steps.export(pages)
    piece = pack_pages(pages, content.outcomes, content.frames)
    page_bytes = (len(piece["outcomes"]) + piece["frames"].nbytes) / len(pages)
    step_bytes = page_bytes / store.steps.layout.page_steps
    new_steps = np.minimum(items.length, feed.adder.steps_per_item).mean()
    return new_steps * step_bytes + trees.nbytes(items) / len(items.length)


def save(store: Store, with_tables: bool) -> Iterator[StoreState | PackedPages]:
    """Yields the bookkeeping, and then the pages in pieces."""
    store.assembler.finish()
    tables = []
    if with_tables and store.is_embedded:
        tables = [_saved_table(feed.table) for feed in store.feeds]
    references = [items.pages for _, items in tables if items]
    references += store.pages_outside_tables()
    pages = np.flatnonzero(store.pages.named_in(references))[1:]  # Every store has page 0.
    streams = {first: [stream.save() for stream in own] for first, own in store.streams.items()}
    yield StoreState(
        tables=tables,
        pending=[list(pending) for pending in store.pending],
        streams=streams,
        largest_priority=store.largest_priority,
        page_count=store.pages.count,
    )
    while len(pages):
        piece = _next_piece(store, pages)
        pages = pages[len(piece["pages"]) :]
        yield piece


def _saved_table(table: Table) -> tuple[TableState, Items | None]:
    state, items = table.save()
    if not items:
        return state, None
    # An empty slot still shows its last item, whose pages need not be saved.
    is_filled = state["columns"]["keys"] != NO_KEY
    return state, items._replace(pages=np.where(is_filled[:, None], items.pages, 0))


def _next_piece(store: Store, pages: np.ndarray) -> PackedPages:
    """As many of the first pages as fill a piece."""
    at_once = _pages_at_once(store)
    parts = []
    page_count = 0
    piece_bytes = 0
    while page_count < len(pages) and piece_bytes < _PIECE_BYTES:
        parts.append(store.steps.export(pages[page_count : page_count + at_once]))
        page_count += at_once
        piece_bytes += trees.nbytes(parts[-1])
    outcomes = columns.joined([part.outcomes for part in parts])
    data = columns.joined([part.frames.data for part in parts])
    sizes = columns.joined([np.diff(part.frames.ends, prepend=0) for part in parts])
    return pack_pages(pages[:page_count], outcomes, Compressed(data, sizes.cumsum()))


def restore(store: Store, pieces: Iterator[Tree]) -> bool:
    """Undoes `save` in a new store. Returns whether the tables are back."""
    store.assembler.finish()
    saved: StoreState = next(pieces)
    new_page = np.zeros(saved["page_count"], np.int32)  # For each page of the snapshot.
    for piece in pieces:
        new_page[piece["pages"]] = _load_piece(store, piece)

    def renumbered(items: Items) -> Items:
        pages, offset, length, carry = items
        return Items(new_page[pages], offset, length, carry)

    tables = saved["tables"] if store.is_embedded else []
    for feed, (state, items) in zip(store.feeds, tables, strict=False):
        feed.table.restore(state, renumbered(items) if items else None)
    for pending, waiting in zip(store.pending, saved["pending"], strict=True):
        pending.extend(NewItems(renumbered(items), priorities) for items, priorities in waiting)
    for first, states in saved["streams"].items():
        for stream, (tail, starts, pages) in zip(store.start_streams(first), states, strict=True):
            stream.restore(Unfinished(tail, starts, new_page[pages]), store.steps.record)
    store.largest_priority = saved["largest_priority"]
    return bool(tables)


def _load_piece(store: Store, piece: PackedPages) -> np.ndarray:
    """Returns the numbers that its pages have in this store."""
    pages = store.pages.allocate(len(piece["pages"]))
    content = _unpack_pages(piece)
    frames = content.frames.split()
    at_once = _pages_at_once(store)
    for start in range(0, len(pages), at_once):
        part = slice(start, start + at_once)
        part_frames = Compressed.joining(frames[part])
        store.steps.load(pages[part], PageContent(content.outcomes[part], part_frames))
    return pages
