"""Joins the policy calls of several groups, each on a thread of its own, into one batch.

A group always has the same rows of a batch of one shape, and absent groups are padding. Its results
therefore do not depend on which others happen to be there.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelite import trees
from acmelite.runner.actors.policy import Acting
from acmelite.trees import Tree

_PATIENCE_SECONDS = 0.05  # For a group whose environments are slow, or whose actor is gone.


def _joined(parts: Sequence[Tree]) -> Tree:
    return trees.map_leaves(lambda *x: np.concatenate(x), *parts)


@jax.jit
def _pushed(stack: list[jax.Array], newest: jax.Array, moves: jax.Array) -> list[jax.Array]:
    """In the rows where `moves` holds, drops the oldest frame and appends the newest."""
    moves = moves.reshape(-1, *[1] * (newest.ndim - 1))
    later = [*stack[1:], newest]
    return [jnp.where(moves, new, old) for new, old in zip(later, stack, strict=True)]


class _FrameStacks:
    """The latest frames of every slot, kept on the device so that each is uploaded once."""

    def __init__(self, upload: Callable[[np.ndarray], jax.Array], slots: int) -> None:
        self._upload, self._slots = upload, slots
        self._stack: list[jax.Array] = []  # Oldest first. Each frame has the rows of all slots.
        self._held: dict[int, list[bytes]] = {}  # A copy of each slot's rows of the stack.

    def _count_missing(self, slot: int, frames: list[bytes]) -> int:
        """One after a step. More where the group was just opened, or was restored."""
        held, depth = self._held.get(slot, []), len(frames)
        for count in range(depth):
            if held[count:] == frames[: depth - count]:
                return count
        return depth

    def update(self, stacks: Mapping[int, Sequence[np.ndarray]]) -> list[jax.Array]:
        """Brings these slots up to date, and returns the whole batch's frames, oldest first."""
        copies = {slot: [frame.tobytes() for frame in stack] for slot, stack in stacks.items()}
        missing = {slot: self._count_missing(slot, copies[slot]) for slot in stacks}
        example = next(iter(stacks.values()))
        padding, slots = np.zeros_like(example[0]), range(self._slots)
        for age in range(max(missing.values()), 0, -1):
            moves = [missing.get(slot, 0) >= age for slot in slots]
            rows = [stacks[slot][-age] if moves[slot] else padding for slot in slots]
            newest = self._upload(np.concatenate(rows))
            stack = self._stack or [newest] * len(example)
            if all(moves):
                self._stack = [*stack[1:], newest]
            else:
                self._stack = _pushed(stack, newest, np.repeat(moves, len(padding)))
        self._held.update(copies)
        return self._stack


class Batcher:
    def __init__(self, acting: Acting, slots: int, group_size: int) -> None:
        self._acting, self._slots, self._size = acting, slots, group_size
        self._changed = threading.Condition()
        self._versions: dict[int, int] = {}  # Of the slots that are in an unroll.
        self._params: dict[int, Tree] = {}  # On the device, by version.
        self._inputs: dict[int, Tree] = {}
        self._outputs: dict[int, Tree] = {}
        self._frames = _FrameStacks(acting.load, slots)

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
        carry, stacks, *rest = zip(*rows, strict=True)
        if len(stacks[own]) > 1:
            observations = self._frames.update({slot: stacks[slot] for slot in present})
        else:
            observations = _joined(stacks)
        params = self._params[self._versions[own]]
        outputs = self._acting(params, _joined(carry), observations, *map(_joined, rest))
        for slot in present:
            part = slice(slot * self._size, (slot + 1) * self._size)
            self._outputs[slot] = trees.map_leaves(lambda x, part=part: x[part], outputs)
            del self._inputs[slot]
