"""The observations of a store's pages, raw or compressed. Every kind gives the same batches."""

import abc
import concurrent.futures
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import zstandard

from acmelite import trees
from acmelite.experience import Array
from acmelite.replay import columns
from acmelite.replay.pages import by_address
from acmelite.trees import Tree

_LEAST_BYTES_PER_THREAD = 2 * 2**20  # For less, waking a thread costs more than it saves.
_SCRATCH_BYTES = 2**20  # Pages are decompressed in pieces that stay in a core's cache.
_SMALL_READ_BYTES = 2**16  # XLA copies this much in less time than it takes to align it for XLA.


class Compressed(NamedTuple):
    """Pages of observations. Each is a Zstandard frame of its leaves, one after another."""

    data: np.ndarray  # uint8
    ends: np.ndarray  # Of each page within `data`.

    @classmethod
    def joining(cls, pages: Sequence[bytes]) -> "Compressed":
        ends = np.fromiter(map(len, pages), np.int64, len(pages)).cumsum()
        return cls(np.frombuffer(b"".join(pages), np.uint8), ends)

    def split(self) -> list[bytes]:
        data = self.data.tobytes()
        return [data[start:end] for start, end in itertools.pairwise([0, *self.ends.tolist()])]


class InShard(NamedTuple):
    """Compressed pages that an actor has put into a shard."""

    shard: int
    pages: np.ndarray  # The shard's own numbers for them.
    compressed_bytes: int


Pages = list[np.ndarray] | Compressed | InShard
"""The observation's leaves, each [pages, page_steps, ...], or all of them in one of these forms."""


def compress(leaves: list[np.ndarray]) -> Compressed:
    """Compresses each page of the [pages, page_steps, ...] leaves by itself."""
    as_bytes = [np.ascontiguousarray(leaf).reshape(len(leaf), -1).view(np.uint8) for leaf in leaves]
    compressor = zstandard.ZstdCompressor(level=1)
    pages = columns.joined(as_bytes, axis=1)
    return Compressed.joining([compressor.compress(page) for page in pages])


class FrameStorage(abc.ABC):
    """`observation` is one observation, for its shapes. One thread at a time may call."""

    name: str

    def __init__(self, observation: Tree, page_steps: int) -> None:
        self._leaves = [np.zeros(leaf.shape, leaf.dtype) for leaf in trees.leaves(observation)]
        self._page_steps = page_steps
        self._step_bytes = trees.nbytes(observation)
        self._page_bytes = page_steps * self._step_bytes

    @abc.abstractmethod
    def write(self, pages: np.ndarray, content: Pages) -> None: ...

    @abc.abstractmethod
    def read(self, addresses: Sequence[np.ndarray]) -> list[list[Array]]:
        """The leaves of the observations at each array of addresses, whose first axis is items."""

    @abc.abstractmethod
    def export(self, pages: np.ndarray) -> Compressed: ...

    def release(self, pages: np.ndarray) -> None:  # noqa: B027
        """Nobody reads these pages until they are written again."""

    def close(self) -> None:  # noqa: B027
        """Ends the threads, if there are any."""

    def zero_page(self) -> list[np.ndarray]:
        return [np.zeros((1, self._page_steps, *like.shape), like.dtype) for like in self._leaves]

    def _decompressed(
        self, data: bytes | np.ndarray, target: np.ndarray, decompressor: zstandard.ZstdDecompressor
    ) -> list[np.ndarray]:
        """Fills [pages, bytes] in one call. Returns its leaves, which are views."""
        reader = decompressor.stream_reader(memoryview(data), read_across_frames=True)
        if reader.readinto(target.data) != target.nbytes:
            raise ValueError("Compressed observations do not have the size of their pages.")
        leaves = []
        offset = 0
        for like in self._leaves:
            shape = (len(target), self._page_steps, *like.shape)
            strides = (self._page_bytes, like.nbytes, *like.strides)
            leaves.append(np.ndarray(shape, like.dtype, target, offset, strides))
            offset += self._page_steps * like.nbytes
        return leaves

    def raw(self, content: Pages) -> list[np.ndarray]:
        """The leaves of these pages, decompressed if need be."""
        assert not isinstance(content, InShard)
        if not isinstance(content, Compressed):
            return content
        target = np.empty((len(content.ends), self._page_bytes), np.uint8)
        return self._decompressed(content.data, target, zstandard.ZstdDecompressor())


class _HostFrames(FrameStorage):
    """Large reads are shared among `threads`. Copies and Zstandard release the interpreter lock."""

    def __init__(self, observation: Tree, page_steps: int, threads: int) -> None:
        super().__init__(observation, page_steps)
        self._threads = threads
        self._pool = concurrent.futures.ThreadPoolExecutor(max(threads - 1, 1))

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    @abc.abstractmethod
    def _gather(self, addresses: Sequence[np.ndarray], targets: list[list[np.ndarray]]) -> None:
        """Fills the leaves that `read` returns."""

    def _in_parts(self, work: Callable[[int, int], None], count: int, total_bytes: int) -> None:
        """Calls `work(start, stop)` on ranges that cover `count`."""
        parts = max(min(self._threads, total_bytes // _LEAST_BYTES_PER_THREAD), 1)
        bounds = [count * part // parts for part in range(parts + 1)]
        others = itertools.pairwise(bounds[1:])
        futures = [self._pool.submit(work, start, stop) for start, stop in others]
        work(bounds[0], bounds[1])
        for future in futures:
            future.result()

    def _empty_leaves(self, shape: tuple[int, ...]) -> list[np.ndarray]:
        return [columns.aligned_empty(shape + like.shape, like.dtype) for like in self._leaves]

    def read(self, addresses: Sequence[np.ndarray]) -> list[list[Array]]:
        targets = [self._empty_leaves(each.shape) for each in addresses]
        self._gather(addresses, targets)
        return targets


def _copy_steps(
    steps: list[np.ndarray],
    addresses: Sequence[np.ndarray],
    targets: list[list[np.ndarray]],
    items: slice,
) -> None:
    """For each array of addresses, copies the steps of those items into its target leaves."""
    for own_addresses, own_targets in zip(addresses, targets, strict=True):
        for leaf, target in zip(steps, own_targets, strict=True):
            # In its default mode, `take` would copy through a buffer.
            leaf.take(own_addresses[items], axis=0, out=target[items], mode="clip")


class RawFrames(_HostFrames):
    """Room for `pages` is reserved, and takes memory only as it is written."""

    name = "raw"

    def __init__(
        self, observation: Tree, page_steps: int, threads: int = 1, pages: int = 1
    ) -> None:
        super().__init__(observation, page_steps, threads)
        self._arrays = self.zero_page()
        self._reserve(pages)

    def _reserve(self, pages: int) -> None:
        self._steps: list[np.ndarray] = []  # Views of the arrays, which must not keep old ones.
        for index, old in enumerate(self._arrays):
            self._arrays[index] = np.empty((pages, *old.shape[1:]), old.dtype)
            self._arrays[index][: len(old)] = old
            self._steps.append(by_address(self._arrays[index]))

    def write(self, pages: np.ndarray, content: Pages) -> None:
        highest = int(columns.largest(pages))
        if highest >= len(self._arrays[0]):
            self._reserve(highest + highest // 4 + 1)
        for array, leaf in zip(self._arrays, self.raw(content), strict=True):
            array[pages] = leaf

    def read(self, addresses: Sequence[np.ndarray]) -> list[list[Array]]:
        if addresses[0].size * self._step_bytes > _SMALL_READ_BYTES:
            return super().read(addresses)
        return [[leaf.take(each, axis=0) for leaf in self._steps] for each in addresses]

    def _gather(self, addresses: Sequence[np.ndarray], targets: list[list[np.ndarray]]) -> None:
        def copy(start: int, stop: int) -> None:
            _copy_steps(self._steps, addresses, targets, slice(start, stop))

        total_bytes = sum(each.size for each in addresses) * self._step_bytes
        self._in_parts(copy, len(addresses[0]), total_bytes)

    def export(self, pages: np.ndarray) -> Compressed:
        return compress([array[pages] for array in self._arrays])


class _Pieces(NamedTuple):
    """A batch in pieces of `item_count` items. The pages of a piece are decompressed together."""

    item_count: int
    pages: np.ndarray  # Compressed, piece after piece.
    bounds: np.ndarray  # Of the pieces within `pages`.
    addresses: list[np.ndarray]  # Each within the pages of its own piece.


class CompressedPages:
    """Keeps each page as one object of bytes, under its number."""

    def __init__(self) -> None:
        self._pages = np.empty(1, object)

    def write(self, pages: np.ndarray, content: Compressed) -> None:
        highest = int(columns.largest(pages))
        if highest >= len(self._pages):
            self._pages = columns.grown(self._pages, 2 * highest, None)
        self._pages[pages] = np.array(content.split(), object)

    def take(self, pages: np.ndarray) -> np.ndarray:
        return self._pages[pages]

    def release(self, pages: np.ndarray) -> None:
        self._pages[pages[pages < len(self._pages)]] = None  # Some may never have been written.


class CompressedFrames(_HostFrames):
    """Decompresses the pages that a batch needs, and no others."""

    name = "compressed"

    def __init__(self, observation: Tree, page_steps: int, threads: int = 1) -> None:
        super().__init__(observation, page_steps, threads)
        self._pages = CompressedPages()
        self._pages.write(np.zeros(1, np.int32), compress(self.zero_page()))

    def write(self, pages: np.ndarray, content: Pages) -> None:
        assert not isinstance(content, InShard)
        self._pages.write(pages, content if isinstance(content, Compressed) else compress(content))

    def release(self, pages: np.ndarray) -> None:
        self._pages.release(pages)

    def _take(self, pages: np.ndarray) -> np.ndarray:
        """An object of bytes for each of these pages."""
        return self._pages.take(pages)

    def _pieces(self, addresses: Sequence[np.ndarray]) -> _Pieces:
        by_item = np.concatenate([each.reshape(len(each), -1) for each in addresses], axis=1)
        page_of, step_of = np.divmod(by_item, self._page_steps)
        pages_per_item = 1 + np.count_nonzero(np.diff(page_of)) / len(by_item)
        items_per_piece = max(int(_SCRATCH_BYTES / self._page_bytes / pages_per_item), 1)
        piece_of = np.arange(len(by_item))[:, None] // items_per_piece
        piece_count = piece_of[-1, 0] + 1

        # One number stands for a piece and a page, so that a piece decompresses each page once.
        page_count = int(columns.largest(page_of.ravel())) + 1
        pairs, pair_of = np.unique(piece_of * page_count + page_of, return_inverse=True)
        bounds = pairs.searchsorted(np.arange(piece_count + 1) * page_count)

        page_in_piece = pair_of.reshape(by_item.shape) - bounds[piece_of]
        in_piece = page_in_piece * self._page_steps + step_of
        ends = np.cumsum([each[0].size for each in addresses])
        parts = np.split(in_piece, ends[:-1], axis=1)
        shaped = [part.reshape(each.shape) for part, each in zip(parts, addresses, strict=True)]
        return _Pieces(items_per_piece, self._take(pairs % page_count), bounds, shaped)

    def _gather(self, addresses: Sequence[np.ndarray], targets: list[list[np.ndarray]]) -> None:
        pieces = self._pieces(addresses)

        def copy(start: int, stop: int) -> None:
            decompressor = zstandard.ZstdDecompressor()
            scratch = np.empty((np.diff(pieces.bounds).max(), self._page_bytes), np.uint8)
            for piece in range(start, stop):
                pages = pieces.pages[pieces.bounds[piece] : pieces.bounds[piece + 1]]
                leaves = self._decompressed(b"".join(pages), scratch[: len(pages)], decompressor)
                steps = [by_address(leaf) for leaf in leaves]
                items = slice(piece * pieces.item_count, (piece + 1) * pieces.item_count)
                _copy_steps(steps, pieces.addresses, targets, items)

        self._in_parts(copy, len(pieces.bounds) - 1, len(pieces.pages) * self._page_bytes)

    def export(self, pages: np.ndarray) -> Compressed:
        return Compressed.joining(self._take(pages).tolist())
