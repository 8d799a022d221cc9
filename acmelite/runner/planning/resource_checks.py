"""Refuses, at the start, a run that would not fit in memory, in shared memory or on disk."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from acmelite import trees
from acmelite.errors import ConfigError
from acmelite.experience import Records
from acmelite.replay import frames, pages
from acmelite.replay.store import Feed, Store
from acmelite.runner.planning import frame_storage
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import checkpoints
from acmelite.system import host
from acmelite.wire import shared

LARGEST_AUTOMATIC_REPLAY = 2**30  # In a checkpoint.

_ACTOR_BYTES = 250 * 2**20  # Python, JAX and a compiled policy.
_SLOT_BYTES = 110  # A table's columns and indexes, per item, with their room to grow.
_BLOB_BYTES = 64  # Python's own, per compressed page.
_OVERRIDE = "To start all the same, add --nocheck_resources."
# The first frames of a game hardly move, and compress far better than play does.
_LEAST_COMPRESSION = 1 / 24


def compression(store: Store, records: Records) -> float:
    """A cautious guess at the observations' compressed bytes per raw byte, from one unroll."""
    content, steps = records.observation, store.steps
    if not isinstance(content, frames.Compressed):
        first_environment = trees.map_leaves(lambda leaf: leaf[:1], content)
        content = frames.compress(pages.paginated(first_environment, steps.layout.page_steps))
        records = records._replace(last=records.last[:1])
    raw = records.last.size * trees.nbytes(steps.record.observation)
    return min(max(1.25 * content.data.nbytes / raw, _LEAST_COMPRESSION), 1.0)


class Needs(NamedTuple):
    store: Store
    compression: float
    is_automatic: bool  # The storage of frames follows from their size.
    new_actors: int  # Those that are yet to start.
    new_group_bytes: int
    shared_bytes: int
    state_bytes: int  # A checkpoint without the replay contents.

    def _bytes(self, feed: Feed, items: int, storage: str) -> int:
        record, layout = self.store.steps.record, self.store.steps.layout
        frame = trees.nbytes(record.observation)
        outcome = trees.nbytes(record._replace(carry=None, observation=None))
        compressed = frame * self.compression + _BLOB_BYTES / layout.page_steps
        step = outcome + {"raw": frame, "compressed": compressed, "device": 0}[storage]
        page_count = pages.most_in_use(items * feed.adder.steps_per_item // layout.page_steps)
        item = _SLOT_BYTES + 4 * layout.span(feed.adder.length) + trees.nbytes(record.carry)
        return int(page_count * layout.page_steps * step + items * item)

    def table_bytes(self, feed: Feed, size: int | None = None) -> int:
        """The host's memory for the table at its full size, or if that were `size`."""
        items, storage = size or feed.table.max_size, self.store.steps.frames.name
        raw = items * feed.adder.steps_per_item * trees.nbytes(self.store.steps.record.observation)
        if self.is_automatic and storage == "compressed" and raw <= frame_storage.ALWAYS_RAW_BYTES:
            storage = "raw"
        return self._bytes(feed, items, storage)

    def stored_bytes(self, feed: Feed) -> int:
        """What the full table adds to a checkpoint."""
        return self._bytes(feed, feed.table.max_size, "compressed")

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
    if needs.store.steps.frames.name == "raw" and not needs.is_automatic:
        cure = f"Leave out --frame_storage=raw, which changes no result. Or: {cure}"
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
    replay = sum(map(needs.stored_bytes, needs.store.feeds))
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
