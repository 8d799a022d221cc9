"""Replay's observations in the memory of the learner's device. Each frame is uploaded once."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from acmelite.experience import Array
from acmelite.replay import frames
from acmelite.trees import Tree


@functools.partial(jax.jit, donate_argnums=0)
def write_pages(arrays: list[Array], pages: Array, leaves: list[Array]) -> list[Array]:
    """Updates the arrays in place, as they are donated."""
    # With unique indices, a deterministic scatter needs no sort.
    pairs = zip(arrays, leaves, strict=True)
    return [array.at[pages].set(leaf, unique_indices=True) for array, leaf in pairs]


@jax.jit
def read_steps(arrays: list[Array], addresses: list[Array]) -> list[list[Array]]:
    """The leaves of the observations at each array of addresses."""
    page_steps = arrays[0].shape[1]
    places = [jnp.divmod(each, page_steps) for each in addresses]
    return [[array[page, step] for array in arrays] for page, step in places]


class DeviceFrames(frames.FrameStorage):
    """Takes the memory for `pages` at once, so a device that lacks it says so at the start."""

    name = "device"

    def __init__(self, observation: Tree, page_steps: int, device: jax.Device, pages: int) -> None:
        super().__init__(observation, page_steps)
        self._device = device
        self._arrays = jax.block_until_ready(self._zeros(pages))

    def _zeros(self, pages: int) -> list[Array]:
        return [
            jnp.zeros((pages, self._page_steps, *like.shape), like.dtype, device=self._device)
            for like in self._leaves
        ]

    def write(self, pages: np.ndarray, content: frames.Pages) -> None:
        highest = int(pages.max())
        if highest >= len(self._arrays[0]):
            more = self._zeros(highest + highest // 8 + 1 - len(self._arrays[0]))
            self._arrays = [jnp.concatenate(pair) for pair in zip(self._arrays, more, strict=True)]
        self._arrays = write_pages(self._arrays, pages, self.raw(content))

    def read(self, addresses: Sequence[np.ndarray]) -> list[list[Array]]:
        return read_steps(self._arrays, [each.astype(np.int32) for each in addresses])

    def export(self, pages: np.ndarray) -> frames.Compressed:
        return frames.compress([np.asarray(array[pages]) for array in self._arrays])
