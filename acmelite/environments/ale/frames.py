"""Turns pairs of screens into frames: the brighter of the two at each pixel, resized by area.

The arithmetic is that of OpenCV's `INTER_AREA`, in float32 and in the same order, so the frames
equal those of ALE's own vector interface to the bit. Little of a screen changes in one step, and
only the tiles that did are computed again.
"""

import functools
from typing import NamedTuple

import numpy as np

# A tile is one row of a frame, and a quarter of its width. No pixel of a screen is in two quarters.
_QUARTERS = 4


class _Taps(NamedTuple):
    """Along one axis, the pixels that each resized pixel covers. Both are [taps, resized]."""

    pixels: np.ndarray
    weights: np.ndarray  # float32. Those that cover fewer pixels than others end with zeros.


def _area_taps(size: int, resized: int) -> _Taps:
    # In these units, a pixel is `resized` long and a resized one is `size` long.
    starts = np.arange(resized) * size
    first = starts // resized
    last = (starts + size - 1) // resized
    pixels = first + np.arange((last - first).max() + 1)[:, None]
    overlap = np.minimum(starts + size, (pixels + 1) * resized)
    overlap -= np.maximum(starts, pixels * resized)
    return _Taps(np.minimum(pixels, last), (np.maximum(overlap, 0) / size).astype(np.float32))


@functools.cache
def _pooling_table(brightness: bytes) -> np.ndarray:
    """At `256 * a + b`, the larger brightness of the values a and b."""
    values = np.frombuffer(brightness, np.uint8).astype(np.float32)
    return np.maximum.outer(values, values).ravel()


class Screens(NamedTuple):
    """Two uint8 arrays of one shape. The first axis has the older and the newer of a pair."""

    latest: np.ndarray
    earlier: np.ndarray  # What the latest frame was made from. Where both agree, it stays as it is.

    @classmethod
    def blank(cls, *shape: int) -> "Screens":
        return cls(np.zeros((2, *shape), np.uint8), np.zeros((2, *shape), np.uint8))

    def of_game(self, row: int) -> "Screens":
        return Screens(self.latest[:, row], self.earlier[:, row])

    def mark_all_changed(self) -> None:
        np.invert(self.latest, out=self.earlier)


class Frames:
    """The frames of several games."""

    def __init__(self, screens: Screens, brightness: np.ndarray, shape: tuple[int, int]) -> None:
        """`screens` are [2, games, height, width]. The caller draws into them between calls."""
        _, games, height, width = screens.latest.shape
        self._pooling = _pooling_table(brightness.tobytes())
        rows = _area_taps(height, shape[0])
        self._columns = _area_taps(width // _QUARTERS, shape[1] // _QUARTERS)
        self._frames = np.zeros((games, *shape), np.uint8)
        # A strip is one row of a screen within a quarter. Screens are compared 8 pixels at a time.
        self._strips = screens.latest.reshape(2, -1, width // _QUARTERS)
        self._words = screens.latest.reshape(2, -1).view(np.uint64)
        self._earlier_words = screens.earlier.reshape(2, -1).view(np.uint64)
        self._words_per_strip = width // _QUARTERS // 8
        # These two are [taps, tiles of all games].
        game, row, quarter = np.indices((games, shape[0], _QUARTERS)).reshape(3, -1)
        self._strips_of_tile = (game * height + rows.pixels[:, row]) * _QUARTERS + quarter
        self._row_weights_of_tile = rows.weights[:, row]
        # A strip is in one tile or in two.
        tiles = np.broadcast_to(np.arange(len(game)), self._strips_of_tile.shape)
        self._tiles_of_strip = np.tile([len(game), 0], (self._strips.shape[1], 1))
        np.minimum.at(self._tiles_of_strip[:, 0], self._strips_of_tile, tiles)
        np.maximum.at(self._tiles_of_strip[:, 1], self._strips_of_tile, tiles)

    def _changed_tiles(self) -> np.ndarray:
        differs = self._words != self._earlier_words
        strips = (differs[0] | differs[1]).nonzero()[0] // self._words_per_strip
        is_changed = np.zeros(self._strips_of_tile.shape[1], bool)
        is_changed[self._tiles_of_strip.take(strips, axis=0)] = True
        return is_changed.nonzero()[0]

    def latest(self) -> np.ndarray:
        """A new array of uint8 [games, *shape]."""
        tiles = self._changed_tiles()
        older, newer = self._strips.take(self._strips_of_tile.take(tiles, axis=1), axis=1)
        pairs = older.astype(np.uint16) << 8
        pairs |= newer
        # The tiles are the last axis, so that each operation below runs over long rows.
        pooled = self._pooling.take(pairs.transpose(2, 0, 1))  # [columns, row taps, tiles]
        across = pooled.take(self._columns.pixels, axis=0)
        across *= self._columns.weights[:, :, None, None]
        narrowed = functools.reduce(np.add, across)
        narrowed *= self._row_weights_of_tile.take(tiles, axis=1)
        resized = functools.reduce(np.add, narrowed.transpose(1, 0, 2))
        self._frames.reshape(-1, len(resized))[tiles] = np.rint(resized).astype(np.uint8).T
        return self._frames.copy()
