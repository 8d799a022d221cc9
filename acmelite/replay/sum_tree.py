"""Weighted draws and weight updates in O(log n)."""

import numpy as np

_FAN = 32  # Few wide levels suit NumPy better than many narrow ones.
_MOST_STALE = 4096


class SumTree:
    """Sums are recomputed from the leaves, never adjusted, so they cannot drift.

    That also makes every draw a function of the weights alone, whatever their history.
    """

    def __init__(self) -> None:
        self._levels = [np.zeros(_FAN)]
        self._stale: set[int] = set()

    def _grow(self, size: int) -> None:
        leaves = np.zeros(-(-size // _FAN) * _FAN)
        leaves[: len(self._levels[0])] = self._levels[0]
        self._levels = [leaves]
        while len(self._levels[-1]) > _FAN:
            sums = self._levels[-1].reshape(-1, _FAN).cumsum(axis=1)[:, -1]
            self._levels.append(np.pad(sums, (0, -len(sums) % _FAN)))

    def set(self, slot: int, weight: float) -> None:
        if slot >= len(self._levels[0]):
            self._grow(slot + slot // 2 + 1)
        self._levels[0][slot] = weight
        self._stale.add(slot // _FAN)
        if len(self._stale) > _MOST_STALE:
            self._refresh()

    def _refresh(self) -> None:
        if not self._stale:
            return
        nodes = np.fromiter(self._stale, np.int64)
        for below, level in zip(self._levels, self._levels[1:], strict=False):
            level[nodes] = below.reshape(-1, _FAN)[nodes].cumsum(axis=1)[:, -1]
            nodes = np.unique(nodes // _FAN)
        self._stale.clear()

    def total(self) -> float:
        self._refresh()
        return float(self._levels[-1].cumsum()[-1])

    def draw(self, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slots at the quantiles `uniform`, and their probabilities. Needs a total above 0."""
        total = self.total()
        target = uniform * total
        rows = np.arange(len(uniform))
        nodes = np.zeros(len(uniform), np.int64)
        for level in reversed(self._levels):
            sums = level.reshape(-1, _FAN)[nodes].cumsum(axis=1)
            # Rounding must not carry a draw past the last child that has any weight.
            target = np.minimum(target, np.nextafter(sums[:, -1], 0))
            child = (sums <= target[:, None]).sum(axis=1)
            target = target - np.where(child > 0, sums[rows, child - 1], 0)
            nodes = nodes * _FAN + child
        return nodes, self._levels[0][nodes] / total
