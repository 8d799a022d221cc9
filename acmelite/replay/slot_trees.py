"""Trees over a table's slots. One call sets or finds many slots, each in O(log n)."""

import abc

import numpy as np

from acmelite.replay import columns

# A level costs NumPy a dozen calls, so there are few of them: the top one is wide and flat.
_FAN_BITS = 4
_FAN = 2**_FAN_BITS
_WIDEST_TOP = 8192


class _Tree(abc.ABC):
    """Parents are recomputed from their children when they are next needed, never adjusted.

    They therefore cannot drift, and every answer follows from the leaves, whatever their history.
    `slots` is about the most that there will be. Memory is taken only for those in use.
    """

    def __init__(self, slots: int, empty: float | complex, widest_top: int) -> None:
        self._empty, self._depth = empty, 0
        while slots > widest_top * _FAN**self._depth:
            self._depth += 1
        self._leaves = np.full(_FAN, empty)
        self._levels: list[np.ndarray] = []  # From the leaves to the top, or none if unbuilt.
        self._stale: list[np.ndarray] = []  # Slots that were set since the last refresh.
        self._stale_count = 0

    @abc.abstractmethod
    def _parents(self, children: np.ndarray) -> np.ndarray:
        """From [N, fan] to [N]."""

    def set(self, slots: np.ndarray, values: np.ndarray | float | complex) -> None:
        try:
            self._leaves[slots] = values
        except IndexError:
            rows = 3 * int(slots.max()) // (2 * _FAN) + 1
            self._leaves = columns.grown(self._leaves, rows * _FAN, self._empty)
            self._leaves[slots] = values
            self._levels = []
        if self._levels:
            self._stale.append(slots)
            self._stale_count += len(slots)
            if self._stale_count > len(self._leaves) // 4:
                self._levels = []  # To build them anew costs less by now.

    def _build(self) -> None:
        self._levels = [self._leaves]
        for _ in range(self._depth):
            parents = self._parents(self._levels[-1].reshape(-1, _FAN))
            whole_rows = len(parents) + -len(parents) % _FAN
            self._levels.append(columns.grown(parents, whole_rows, self._empty))

    def _refresh(self) -> bool:
        """Returns whether anything had changed."""
        stale, self._stale, self._stale_count = self._stale, [], 0
        if not self._levels:
            self._build()
            return True
        if stale:
            nodes = np.concatenate(stale)
            for below, level in zip(self._levels, self._levels[1:], strict=False):
                nodes = nodes >> _FAN_BITS
                nodes = nodes[columns.starts_run(nodes)]  # Inserts fill neighbouring slots.
                level[nodes] = self._parents(below.reshape(-1, _FAN).take(nodes, axis=0))
        return bool(stale)


class SumTree(_Tree):
    """Draws slots in proportion to their weights."""

    def __init__(self, slots: int) -> None:
        super().__init__(slots, 0.0, _WIDEST_TOP)
        self._top_sums = np.zeros(1)  # Running sums of the top level, from zero.

    def _parents(self, children: np.ndarray) -> np.ndarray:
        return np.einsum("nc->n", children)  # For short rows, this is faster than `sum`.

    def total(self) -> float:
        if self._refresh():
            self._top_sums = np.zeros(len(self._levels[-1]) + 1)
            np.add.accumulate(self._levels[-1], out=self._top_sums[1:])
        return float(self._top_sums[-1])

    def draw(self, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slots at the quantiles `uniform`, and their probabilities. Needs a total above 0."""
        total = self.total()
        # Rounding must not carry a draw past the last node that has any weight.
        target = np.minimum(uniform * total, np.nextafter(total, 0))
        nodes = self._top_sums[1:].searchsorted(target, side="right")
        before = self._top_sums.take(nodes)
        for level in reversed(self._levels[:-1]):
            sums = np.zeros((len(nodes), _FAN + 1))
            np.add.accumulate(level.reshape(-1, _FAN).take(nodes, axis=0), 1, out=sums[:, 1:])
            target = np.minimum(target - before, np.nextafter(sums[:, -1], 0))
            child = (sums > target[:, None]).argmax(axis=1) - 1
            nodes = (nodes << _FAN_BITS) + child
            if level is not self._leaves:
                before = sums.take(np.arange(0, sums.size, _FAN + 1) + child)
        return nodes, self._leaves.take(nodes) / total


class MinTree(_Tree):
    """Finds the slots with the smallest keys.

    Keys are complex, because NumPy orders those by two numbers: the imaginary part breaks ties.
    """

    EMPTY = complex(np.inf)

    def __init__(self, slots: int) -> None:
        super().__init__(slots, self.EMPTY, widest_top=_FAN)

    def _parents(self, children: np.ndarray) -> np.ndarray:
        return children.min(axis=1)

    def smallest(self, count: int) -> np.ndarray:
        """Up to `count` slots, in order. They lie under the `count` best nodes of every level."""
        self._refresh()
        nodes = np.arange(len(self._levels[-1]) // _FAN)
        for level in reversed(self._levels):
            keys = level.reshape(-1, _FAN).take(nodes, axis=0).ravel()
            best = keys.argsort()[:count]
            best = best[keys[best] != self.EMPTY]
            nodes = nodes[best // _FAN] * _FAN + best % _FAN
        return nodes
