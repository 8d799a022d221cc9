"""A share of a run's observations, as a node that actors write to and the learner reads from.

A shard holds compressed pages and decides nothing. The tables that name those pages are one for
the whole run, so the limiter's ratio and the probabilities of a draw are exact over all shards,
and neither their number nor their place changes a result.
"""

import threading

import numpy as np

from acmelite.replay.frames import Compressed, CompressedPages
from acmelite.replay.pages import PageNumbers


class Shard:
    """Any thread may call. Its page numbers are its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._numbers = PageNumbers()
        self._pages = CompressedPages()

    def put(self, content: Compressed) -> np.ndarray:
        """Returns the numbers of the pages."""
        with self._lock:
            pages = self._numbers.allocate(len(content.ends))
            self._pages.write(pages, content)
        return pages

    def get(self, pages: np.ndarray) -> Compressed:
        with self._lock:
            return Compressed.joining(self._pages.take(pages).tolist())

    def drop(self, pages: np.ndarray) -> None:
        with self._lock:
            self._pages.release(pages)
            self._numbers.give_back(pages)

    def close(self) -> None:
        """A launcher calls this at the end. There is only memory to free."""
