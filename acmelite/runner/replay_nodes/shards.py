"""How actors write to replay's shards, and how the learner's store reads from them.

An actor puts an unroll's compressed observations into a shard. It sends the learner their place,
with the rest of the unroll. The learner later fetches the pages that a batch needs.
"""

import threading
from collections.abc import Sequence

import numpy as np

from acmelite import launch
from acmelite.errors import Interrupted, RunError
from acmelite.replay import columns, frames
from acmelite.replay.frames import Compressed, InShard
from acmelite.system import activity, interrupts
from acmelite.trees import Tree

_NOWHERE = -1
# Once a stop is requested, each wait ends after one poll. This many make 3 s.
_PATIENCE_CALLS = round(3.0 / interrupts.POLL_SECONDS)


class Shards:
    """A node's connections to the shards, each made at its first use. Any thread may call."""

    def __init__(self, handles: Sequence[launch.Handle]) -> None:
        self.count = len(handles)
        self._handles = handles
        self._clients: dict[int, launch.Client] = {}
        self._lock = threading.Lock()

    def client(self, shard: int) -> launch.Client:
        with self._lock:
            if shard not in self._clients:
                self._clients[shard] = self._handles[shard].connect()
            return self._clients[shard]

    def call(self, shard: int, method: str, argument: Tree) -> launch.Call:
        """Starts a method of the `Shard`."""
        return self.client(shard).call(method, argument, lane=None)

    def result(self, shard: int, call: launch.Call) -> Tree:
        """A stop signal ends this wait only after a while, as saving a run needs its shards."""
        label = self._handles[shard].label
        with activity.doing(f"waiting for {label}", waiting=True):
            for _ in range(_PATIENCE_CALLS):
                try:
                    return call.result()
                except Interrupted:
                    continue
                except launch.NodeLostError:
                    raise RunError(
                        f"{label} is gone, and its share of replay with it. The same command goes "
                        "on from the last checkpoint."
                    ) from None
        raise RunError(
            f"{label} does not answer, so the run cannot be saved. The same command goes on from "
            "the last checkpoint."
        )

    def put(self, group: int, content: Compressed) -> InShard:
        """Stores pages in the group's shard, and waits until the learner could read them there."""
        shard = group % self.count
        pages = self.result(shard, self.call(shard, "put", content))
        return InShard(shard, pages, content.data.nbytes)


class ShardedFrames(frames.CompressedFrames):
    """Knows where each of the store's pages is, and fetches those that a batch needs."""

    name = "shards"

    def __init__(self, observation: Tree, page_steps: int, threads: int, shards: Shards) -> None:
        super().__init__(observation, page_steps, threads)
        self._shards = shards
        # By the store's number of a page. The page of zeros stays in this process.
        self._shard_of = np.full(1, _NOWHERE, np.int32)
        self._number_in_shard = np.zeros(1, np.int32)
        for shard in range(shards.count):
            shards.client(shard)

    def write(self, pages: np.ndarray, content: frames.Pages) -> None:
        if isinstance(content, InShard):
            self._note(pages, content)
            return
        # These come from a checkpoint or from recorded episodes. Each shard takes its share.
        compressed = content if isinstance(content, Compressed) else frames.compress(content)
        each_page = compressed.split()
        count = self._shards.count
        for shard in range(min(count, len(pages))):
            share = Compressed.joining(each_page[shard::count])
            self._note(pages[shard::count], self._shards.put(shard, share))

    def _note(self, pages: np.ndarray, place: InShard) -> None:
        highest = int(columns.largest(pages))
        if highest >= len(self._shard_of):
            self._shard_of = columns.grown(self._shard_of, 2 * highest, _NOWHERE)
            self._number_in_shard = columns.grown(self._number_in_shard, 2 * highest)
        self._shard_of[pages] = place.shard
        self._number_in_shard[pages] = place.pages

    def _places_by_shard(self, pages: np.ndarray) -> dict[int, np.ndarray]:
        """Which of these pages each shard has, as indexes into `pages`."""
        shard_of = self._shard_of[pages]
        shards = set(shard_of.tolist()) - {_NOWHERE}
        return {shard: np.flatnonzero(shard_of == shard) for shard in shards}

    def release(self, pages: np.ndarray) -> None:
        for shard, places in self._places_by_shard(pages).items():
            self._shards.call(shard, "drop", self._number_in_shard[pages[places]])
        self._shard_of[pages] = _NOWHERE

    def _take(self, pages: np.ndarray) -> np.ndarray:
        distinct, place_of = np.unique(pages, return_inverse=True)
        places_by_shard = self._places_by_shard(distinct)
        calls = {
            shard: self._shards.call(shard, "get", self._number_in_shard[distinct[places]])
            for shard, places in places_by_shard.items()
        }
        found = np.empty(len(distinct), object)
        if distinct[0] == 0:
            found[:1] = super()._take(distinct[:1])
        for shard, places in places_by_shard.items():
            content: Compressed = self._shards.result(shard, calls[shard])
            found[places] = np.array(content.split(), object)
        return found[place_of]
