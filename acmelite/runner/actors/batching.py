"""Joins the policy calls of several groups, each on a thread of its own, into one batch.

A group always has the same rows of a batch of one shape, and absent groups are padding. Its results
therefore do not depend on which others happen to be there.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from acmelite import trees
from acmelite.runner.actors.policy import Acting
from acmelite.trees import Tree

_PATIENCE_SECONDS = 0.05  # For a group whose environments are slow, or whose actor is gone.


class Batcher:
    def __init__(self, acting: Acting, slots: int, group_size: int) -> None:
        self._acting, self._slots, self._size = acting, slots, group_size
        self._changed = threading.Condition()
        self._versions: dict[int, int] = {}  # Of the slots that are in an unroll.
        self._params: dict[int, Tree] = {}  # On the device, by version.
        self._inputs: dict[int, Tree] = {}
        self._outputs: dict[int, Tree] = {}

    @contextlib.contextmanager
    def unrolling(self, slot: int, version: int, params: Tree) -> Iterator[Callable[..., Any]]:
        """Gives the slot's policy. Inside the block, others with these parameters wait for it."""
        with self._changed:
            self._versions[slot] = version
            if version not in self._params:
                in_use = self._params.keys() & self._versions.values()
                self._params = {v: self._params[v] for v in in_use}
                self._params[version] = self._acting.load(params)
        try:
            yield functools.partial(self._act, slot)
        finally:
            with self._changed:
                del self._versions[slot]
                self._inputs.pop(slot, None)
                self._changed.notify_all()

    def _peers(self, slot: int) -> set[int]:
        return {other for other, v in self._versions.items() if v == self._versions[slot]}

    def _act(self, slot: int, carry: Tree, observations: Any, *rest: Any) -> Any:
        with self._changed:
            self._inputs[slot] = carry, tuple(observations), *rest
            self._changed.wait_for(
                lambda: slot in self._outputs or self._peers(slot) <= self._inputs.keys(),
                _PATIENCE_SECONDS,
            )
            if slot not in self._outputs:
                self._run(slot, self._peers(slot) & self._inputs.keys())
                self._changed.notify_all()
            return self._outputs.pop(slot)

    def _run(self, own: int, present: set[int]) -> None:
        rows = [self._inputs[slot if slot in present else own] for slot in range(self._slots)]
        batch = trees.map_leaves(lambda *x: np.concatenate(x), *rows)
        outputs = self._acting(self._params[self._versions[own]], *batch)
        for slot in present:
            part = slice(slot * self._size, (slot + 1) * self._size)
            self._outputs[slot] = trees.map_leaves(lambda x, part=part: x[part], outputs)
            del self._inputs[slot]
