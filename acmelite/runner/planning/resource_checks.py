"""Refuses, at the start, a run that would not fit in memory, in shared memory or on disk."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acmelite import trees
from acmelite.errors import ConfigError
from acmelite.experience import Records
from acmelite.replay.store import LARGEST_UNCOMPRESSED, Feed, Store
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import checkpoints
from acmelite.system import host
from acmelite.wire import shared

LARGEST_AUTOMATIC_REPLAY = 2**30  # In a checkpoint.

_ACTOR_BYTES = 250 * 2**20  # Python, JAX and a compiled policy.
_ITEM_BYTES = 260  # A window, its slot and its place in the indexes.
_ARRAY_BYTES = 128  # NumPy's own, per array.
_OVERRIDE = "To start all the same, add --nocheck_resources."
# The first frames of a game hardly move, and compress far better than play does.
_LEAST_COMPRESSION = 1 / 24


def compression(store: Store, records: Records) -> float:
    """A cautious guess at stored bytes per raw byte, from one unroll."""
    own = trees.map_leaves(lambda x: np.ascontiguousarray(x[0]), records._replace(carry=None))
    stored = len(store.format.compressed(store.format.write(own)))
    return min(max(1.25 * stored / trees.nbytes(own), _LEAST_COMPRESSION), 1.0)


class Needs(NamedTuple):
    store: Store
    compression: float
    unroll_length: int
    new_actors: int  # Those that are yet to start.
    new_group_bytes: int
    shared_bytes: int
    state_bytes: int  # A checkpoint without the replay contents.

    def table_bytes(self, feed: Feed, size: int | None = None) -> int:
        """At its full size, or if that were `size`."""
        record, items = self.store.format.record, size or feed.table.max_size
        step, steps = trees.nbytes(record._replace(carry=None)), items * feed.adder.steps_per_item
        if step * steps > LARGEST_UNCOMPRESSED:
            stored = steps * (step * self.compression + _ARRAY_BYTES / self.unroll_length)
        else:
            stored = steps * (step + 3 * _ARRAY_BYTES / self.unroll_length)
        carry = trees.nbytes(record.carry) + _ARRAY_BYTES * len(trees.leaves(record.carry))
        return int(stored + items * (_ITEM_BYTES + carry))

    def replay_to_come(self) -> int:
        feeds = self.store.feeds
        return int(sum(self.table_bytes(f) * (1 - len(f.table) / f.table.max_size) for f in feeds))


def _check_memory(needs: Needs) -> None:
    replay, available = needs.replay_to_come(), host.available_memory()
    others = needs.new_actors * _ACTOR_BYTES + needs.new_group_bytes
    others += needs.shared_bytes + 2 * needs.state_bytes
    if replay + others <= available:
        return
    feed = max(needs.store.feeds, key=needs.table_bytes)
    room = 0.9 * (available - others) - (replay - needs.table_bytes(feed))
    size = feed.table.max_size
    while size and needs.table_bytes(feed, size) > room:
        size = int(float(f"{int(size * 0.9):.2g}"))
    cure = (
        f"Table {feed.table.name!r} would fit with max_size={size} (--replay_size={size})."
        if size >= feed.table.rate_limiter.min_size_to_sample
        else "Lower --num_actors, --num_groups or --group_size."
    )
    raise ConfigError(
        f"This run would need about {host.format_bytes(replay + others)} more memory: "
        f"{host.format_bytes(replay)} for replay at full size and {host.format_bytes(others)} for "
        f"actors and buffers. {host.format_bytes(available)} is available. {cure} {_OVERRIDE}"
    )


def _check_shared_memory(size: int) -> None:
    """The memory is anonymous, so a small /dev/shm does not matter. A limit on file sizes does."""
    try:
        descriptor = shared.anonymous_file()
        try:
            os.ftruncate(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ConfigError(
            f"Cannot create {host.format_bytes(size)} of shared memory: {error.strerror}. Raise "
            f"`ulimit -f`, or leave out --run_distributed. {_OVERRIDE}"
        ) from error


def _check_disk(needs: Needs, settings: RunSettings, run_dir: Path) -> None:
    replay = sum(map(needs.table_bytes, needs.store.feeds))
    limit = {"auto": LARGEST_AUTOMATIC_REPLAY, "always": replay, "never": 0}
    each = needs.state_bytes + min(replay, limit[settings.checkpoint_replay])
    held = sum(f.stat().st_size for path in checkpoints.stored(run_dir) for f in path.glob("*"))
    needed = max((settings.keep_checkpoints + 1) * each - held, each)
    free = shutil.disk_usage(run_dir).free
    if needed > free:
        raise ConfigError(
            f"Checkpoints of about {host.format_bytes(each)} each would need "
            f"{host.format_bytes(needed)} in {run_dir}, which has {host.format_bytes(free)} free. "
            "Free some space, choose another --run_dir, lower --keep_checkpoints, or set "
            f"--checkpoint_replay=never. {_OVERRIDE}"
        )


def check(needs: Needs, settings: RunSettings, run_dir: Path) -> None:
    _check_memory(needs)
    _check_disk(needs, settings, run_dir)
    if settings.run_distributed:
        _check_shared_memory(needs.shared_bytes)
