"""Reads an older checkpoint's parts as the current format has them. The files stay as they are.

Format 1 held replay as chunks of any length, each with its outcomes and observations in one
compressed block, and as one window per item. It held at most one drawn batch, and the priorities
of one step.

Formats 1 and 2 held an Atari game as its actions since a seeded reset, and not as a saved state.
Format 3 holds other environments in that way too, so those actions are replayed as they are.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import zstandard

from acmelite import trees
from acmelite.builder import Rollout
from acmelite.experience import Records
from acmelite.replay import columns, frames, pages, snapshots
from acmelite.replay.pages import Items
from acmelite.replay.store import Store
from acmelite.replay.streams import Unfinished
from acmelite.runner.storage.checkpoints import Checkpoint
from acmelite.system import interrupts
from acmelite.trees import Tree

_LARGEST_PACKED = 1024  # Bytes per step. In format 1, smaller leaves lay together, step by step.
_RUNS_PER_PIECE = 128


def run_part(checkpoint: Checkpoint) -> dict[str, Tree]:
    saved = checkpoint.read("run")
    if checkpoint.manifest["format_version"] > 1:
        return dict(saved)
    drawn = []
    delayed = []
    if saved["drawn"]:
        keys, *content = saved["drawn"]
        drawn = [(_keys(keys), *content)]
    if saved["delayed"]:
        keys, priorities = saved["delayed"]
        delayed = [(saved["progress"]["learner_steps"] - 1, _keys(keys)[None], priorities[None])]
    return {**saved, "drawn": drawn, "delayed": delayed, "loss_allows_slices": None}


def _keys(keys: list[int]) -> np.ndarray:
    return np.array(keys, np.uint64).view(np.int64)  # Reverb's use all 64 bits.


def replay_pieces(checkpoint: Checkpoint, store: Store, rollout: Rollout) -> Iterator[Tree]:
    """What `snapshots.restore` takes. `store` has the shapes that the checkpoint was saved with."""
    pieces = checkpoint.pieces("replay")
    if checkpoint.manifest["format_version"] > 1:
        return pieces
    saved = next(pieces)
    return _Repaging(store, pieces).convert(saved, rollout)


class _Repaging:
    """Turns runs of consecutive chunks into pages, with zeros in front where they do not fit."""

    def __init__(self, store: Store, pieces: Iterator[Tree]) -> None:
        self._store = store
        self._layout = store.steps.layout
        self._blocks: list[bytes] = []
        self._lengths: list[int] = []
        for piece in pieces:
            bounds = itertools.pairwise([0, *piece["ends"].tolist()])
            self._blocks += [piece["data"][start:end] for start, end in bounds]
            self._lengths += piece["lengths"].tolist()
        self._pages_of_run: dict[tuple[int, ...], range] = {}
        self._page_count = 1

    def _run_pages(self, run: tuple[int, ...]) -> range:
        if run not in self._pages_of_run:
            count = math.ceil(sum(self._lengths[chunk] for chunk in run) / self._layout.page_steps)
            self._pages_of_run[run] = range(self._page_count, self._page_count + count)
            self._page_count += count
        return self._pages_of_run[run]

    def _pages(self, chunks: Sequence[int]) -> list[int]:
        """The pages that end where these chunks do."""
        # An actor's chunks, but for its first, are whole pages. Those of demonstrations are not.
        are_whole = all(self._lengths[c] == self._layout.page_steps for c in chunks[1:])
        runs = [(chunk,) for chunk in chunks] if are_whole else [tuple(chunks)]
        return [page for run in runs for page in self._run_pages(run)]

    def _items(self, windows: dict[str, Tree], length: int) -> Items | None:
        """From format 1's windows, each of which lists its chunks and its start in the first."""
        slots = np.flatnonzero(windows["filled"])
        span = self._layout.span(length)
        if not len(slots):
            return None
        total = len(windows["filled"])
        page_steps = self._layout.page_steps
        carry = [np.zeros((total, *leaf.shape[1:]), leaf.dtype) for leaf in windows["carry"]]
        offsets, lengths = np.zeros((2, total), np.int32)
        items = Items(np.zeros((total, span), np.int32), offsets, lengths, carry)
        for column, leaf in zip(
            [items.length, *carry], [windows["lengths"], *windows["carry"]], strict=True
        ):
            column[slots] = leaf
        numbers = iter(windows["chunks"].tolist())
        for slot, count, start in zip(
            slots, windows["counts"].tolist(), windows["starts"].tolist(), strict=True
        ):
            interrupts.check()
            chunks = list(itertools.islice(numbers, count))
            own = [0] * span + self._pages(chunks)  # Before a stream's start, there are zeros.
            start += len(own) * page_steps - sum(self._lengths[chunk] for chunk in chunks)
            first, items.offset[slot] = divmod(start - self._layout.history, page_steps)
            needed = own[first : (start + int(items.length[slot])) // page_steps + 1]
            items.pages[slot, : len(needed)] = needed
        return items

    def _unfinished(self, streams: Sequence[Tree], length: int) -> Unfinished:
        """From the (chunks, start, tail) of each environment of a group."""
        width = self._layout.span(length) + 1
        longest = max(len(tail[0]) for *_, tail in streams)

        def with_zeros_in_front(leaf: np.ndarray) -> np.ndarray:
            return np.concatenate(
                [np.zeros((longest - len(leaf), *leaf.shape[1:]), leaf.dtype), leaf]
            )[None]

        tail = columns.joined([list(map(with_zeros_in_front, tail)) for *_, tail in streams])
        starts = np.array([longest - len(tail[0]) for *_, tail in streams])
        latest = [([0] * width + self._pages(chunks.tolist()))[-width:] for chunks, *_ in streams]
        return Unfinished(tail, starts, np.array(latest, np.int32))

    def _records(self, chunk: int) -> Records:
        """[1, T], without the carry."""
        record = self._store.steps.record._replace(carry=None)
        length = self._lengths[chunk]
        likes = trees.leaves(record)
        data = zstandard.decompress(self._blocks[chunk])
        small = [
            (str(i), x.dtype, x.shape) for i, x in enumerate(likes) if x.nbytes <= _LARGEST_PACKED
        ]
        packed = np.frombuffer(data, np.dtype(small, align=True), length)
        leaves = []
        offset = packed.nbytes
        for index, like in enumerate(likes):
            if like.nbytes <= _LARGEST_PACKED:
                leaves.append(packed[str(index)][None])
            else:
                leaves.append(np.ndarray((1, length, *like.shape), like.dtype, data, offset))
                offset += leaves[-1].nbytes
        return trees.unflatten(record, leaves)

    def _piece(self, runs: Sequence[tuple[int, ...]]) -> dict[str, Tree]:
        parts = []
        for run in runs:
            records = columns.joined([self._records(chunk) for chunk in run], axis=1)
            observations = pages.paginated(records.observation, self._layout.page_steps)
            numbers = np.array(self._pages_of_run[run])
            parts.append((numbers, self._store.steps.packed(records), observations))
        numbers, outcomes, observations = columns.joined(parts)
        return snapshots.pack_pages(numbers, outcomes, frames.compress(observations))

    def convert(self, saved: dict[str, Tree], rollout: Rollout) -> Iterator[Tree]:
        live = [feed.adder.length for feed in self._store.live_feeds]
        tables = [
            (state, self._items(windows, feed.adder.length))
            for feed, (state, windows) in zip(self._store.feeds, saved["tables"], strict=False)
        ]
        pending = []
        for length, (windows, priorities) in zip(live, saved["pending"], strict=True):
            first_priorities = None if None in priorities else np.array(priorities)
            pending.append([(self._items(windows, length), first_priorities)] if priorities else [])
        streams = {}
        for group in map(rollout.environments, range(rollout.num_groups)):
            if group.start in saved["streams"]:
                by_feed = zip(*(saved["streams"][each] for each in group), strict=True)
                streams[group.start] = list(map(self._unfinished, by_feed, live))
        converted = {"tables": tables, "pending": pending, "streams": streams}
        yield {**saved, **converted, "page_count": self._page_count}
        runs = list(self._pages_of_run)
        for start in range(0, len(runs), _RUNS_PER_PIECE):
            interrupts.check()
            yield self._piece(runs[start : start + _RUNS_PER_PIECE])
