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
from acmelite.trees import Tree

_LEAST_BYTES_PER_THREAD = 2 * 2**20  # For less, waking a thread costs more than it saves.
_SCRATCH_BYTES = 2**20  # Pages are decompressed in pieces that stay in a core's cache.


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


Pages = list[np.ndarray] | Compressed
"""The observation's leaves, each [pages, page_steps, ...], or all of them compressed."""


def compress(leaves: list[np.ndarray]) -> Compressed:
    as_bytes = [np.ascontiguousarray(x).reshape(len(x), -1).view(np.uint8) for x in leaves]
    compressor = zstandard.ZstdCompressor(level=1)
    return Compressed.joining(list(map(compressor.compress, columns.joined(as_bytes, axis=1))))


class FrameStorage(abc.ABC):
    """`observation` is one observation, for its shapes. One thread at a time may call."""

    name: str

    def __init__(self, observation: Tree, page_steps: int) -> None:
        self._leaves = [np.zeros(leaf.shape, leaf.dtype) for leaf in trees.leaves(observation)]
        self._page_steps = page_steps
        self._page_bytes = page_steps * trees.nbytes(observation)

    @abc.abstractmethod
    def write(self, pages: np.ndarray, content: Pages) -> None: ...

    @abc.abstractmethod
    def read(self, addresses: Sequence[np.ndarray]) -> list[list[Array]]:
        """For each array of addresses, the leaves of the observations there."""

    @abc.abstractmethod
    def export(self, pages: np.ndarray) -> Compressed: ...

    def release(self, pages: np.ndarray) -> None:  # noqa: B027
        """Nobody reads these pages until they are written again."""

    def close(self) -> None:  # noqa: B027
        """Ends the threads, if there are any."""

    def zero_page(self) -> list[np.ndarray]:
        return [np.zeros((1, self._page_steps, *x.shape), x.dtype) for x in self._leaves]

    def _decompressed(
        self, data: bytes | np.ndarray, target: np.ndarray, decompressor: zstandard.ZstdDecompressor
    ) -> list[np.ndarray]:
        """Fills [pages, bytes] in one call. Returns its leaves, which are views."""
        reader = decompressor.stream_reader(memoryview(data), read_across_frames=True)
        if reader.readinto(target.data) != target.nbytes:
            raise ValueError("Compressed observations do not have the size of their pages.")
        leaves, offset = [], 0
        for like in self._leaves:
            shape = len(target), self._page_steps, *like.shape
            strides = self._page_bytes, like.nbytes, *like.strides
            leaves.append(np.ndarray(shape, like.dtype, target, offset, strides))
            offset += self._page_steps * like.nbytes
        return leaves

    def raw(self, content: Pages) -> list[np.ndarray]:
        if not isinstance(content, Compressed):
            return content
        target = np.empty((len(content.ends), self._page_bytes), np.uint8)
        return self._decompressed(content.data, target, zstandard.ZstdDecompressor())


class _HostFrames(FrameStorage):
    """Large reads are shared among `threads`. Copies and Zstandard release the interpreter lock."""

    def __init__(self, observation: Tree, page_steps: int, threads: int) -> None:
        super().__init__(observation, page_steps)
        self._threads = threads
        self._helpers = concurrent.futures.ThreadPoolExecutor(max(threads - 1, 1))

    def close(self) -> None:
        self._helpers.shutdown(wait=False)

    @abc.abstractmethod
    def _gather(self, addresses: np.ndarray, targets: list[np.ndarray]) -> None: ...

    def _in_parts(self, work: Callable[[int, int], None], count: int, total_bytes: int) -> None:
        """Calls `work(start, stop)` on ranges that cover `count`."""
        parts = max(min(self._threads, total_bytes // _LEAST_BYTES_PER_THREAD), 1)
        own, *others = itertools.pairwise(count * part // parts for part in range(parts + 1))
        futures = [self._helpers.submit(work, *bounds) for bounds in others]
        work(*own)
        for future in futures:
            future.result()

    def read(self, addresses: Sequence[np.ndarray]) -> list[list[Array]]:
        flat = np.concatenate([each.ravel() for each in addresses])
        targets = [columns.aligned_empty((len(flat), *x.shape), x.dtype) for x in self._leaves]
        self._gather(flat, targets)
        results, start = [], 0
        for each in addresses:
            rows = slice(start, start + each.size)
            results.append([x[rows].reshape(*each.shape, *x.shape[1:]) for x in targets])
            start = rows.stop
        return results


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
        for index, old in enumerate(self._arrays):
            self._arrays[index] = np.empty((pages, *old.shape[1:]), old.dtype)
            self._arrays[index][: len(old)] = old

    def write(self, pages: np.ndarray, content: Pages) -> None:
        if (highest := int(pages.max())) >= len(self._arrays[0]):
            self._reserve(highest + highest // 4 + 1)
        for array, leaf in zip(self._arrays, self.raw(content), strict=True):
            array[pages] = leaf

    def _gather(self, addresses: np.ndarray, targets: list[np.ndarray]) -> None:
        def copy(start: int, stop: int) -> None:
            for array, target in zip(self._arrays, targets, strict=True):
                steps = array.reshape(len(array) * self._page_steps, *array.shape[2:])
                # In its default mode, `take` would copy through a buffer.
                steps.take(addresses[start:stop], axis=0, out=target[start:stop], mode="clip")

        self._in_parts(copy, len(addresses), trees.nbytes(targets))

    def export(self, pages: np.ndarray) -> Compressed:
        return compress([array[pages] for array in self._arrays])


class CompressedFrames(_HostFrames):
    name = "compressed"

    def __init__(self, observation: Tree, page_steps: int, threads: int = 1) -> None:
        super().__init__(observation, page_steps, threads)
        self._pages = np.array(compress(self.zero_page()).split(), object)

    def write(self, pages: np.ndarray, content: Pages) -> None:
        if (highest := int(pages.max())) >= len(self._pages):
            self._pages = columns.grown(self._pages, 2 * highest, None)
        compressed = content if isinstance(content, Compressed) else compress(content)
        self._pages[pages] = np.array(compressed.split(), object)

    def release(self, pages: np.ndarray) -> None:
        self._pages[pages] = None

    def _gather(self, addresses: np.ndarray, targets: list[np.ndarray]) -> None:
        order = addresses.argsort()
        page_of, step_of = np.divmod(addresses[order], self._page_steps)
        is_new_page = columns.starts_run(page_of)
        pages, nth_page = page_of[is_new_page], is_new_page.cumsum() - 1
        bounds = [*is_new_page.nonzero()[0].tolist(), len(order)]
        at_once = max(_SCRATCH_BYTES // self._page_bytes, 1)

        def copy(start: int, stop: int) -> None:
            decompressor = zstandard.ZstdDecompressor()
            scratch = np.empty((min(at_once, stop - start), self._page_bytes), np.uint8)
            for low in range(start, stop, at_once):
                high = min(low + at_once, stop)
                data, rows = (
                    b"".join(self._pages[pages[low:high]]),
                    slice(bounds[low], bounds[high]),
                )
                leaves = self._decompressed(data, scratch[: high - low], decompressor)
                for leaf, target in zip(leaves, targets, strict=True):
                    target[order[rows]] = leaf[nth_page[rows] - low, step_of[rows]]

        self._in_parts(copy, len(pages), len(pages) * self._page_bytes)

    def export(self, pages: np.ndarray) -> Compressed:
        return Compressed.joining(self._pages[pages].tolist())
