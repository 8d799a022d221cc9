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
from acmelite.runner.planning import agent_flags, frame_storage, memory
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import checkpoints
from acmelite.system import host
from acmelite.wire import shared

LARGEST_AUTOMATIC_REPLAY = 2**30  # In a checkpoint.


def compression(store: Store, records: Records) -> float:
    """A cautious guess at the observations' compressed bytes per raw byte, from one unroll."""
    content = records.observation
    steps = store.steps
    if not isinstance(content, (frames.Compressed, frames.InShard)):
        first_environment = trees.map_leaves(lambda leaf: leaf[:1], content)
        content = frames.compress(pages.paginated(first_environment, steps.layout.page_steps))
        records = records._replace(last=records.last[:1])
    raw = records.last.size * trees.nbytes(steps.record.observation)
    is_here = isinstance(content, frames.Compressed)
    compressed = content.data.nbytes if is_here else content.compressed_bytes
    return min(max(1.25 * compressed / raw, memory.BEST_COMPRESSION), 1.0)


class Needs(NamedTuple):
    """What a run has measured of itself, once its learner and first environments exist."""

    store: Store
    compression: float
    is_automatic: bool  # The storage of frames follows from their size.
    new_actors: int  # Those that are yet to start.
    new_group_bytes: int
    shared_bytes: int
    state_bytes: int  # A checkpoint without the replay contents.
    flags: agent_flags.AgentFlags = frozenset()
    share_here: float = 1.0  # Of the observations. The shards of other hosts hold the rest.

    def _bytes(self, feed: Feed, items: int, storage: str) -> int:
        record = self.store.steps.record
        step = memory.StepSizes(
            frame=0 if storage == "device" else trees.nbytes(record.observation),
            outcome=trees.nbytes(record._replace(carry=None, observation=None)),
            carry=trees.nbytes(record.carry),
        )
        compressions = {
            "compressed": self.compression,
            "shards": self.compression * self.share_here,
        }
        compression = compressions.get(storage)
        return memory.table_bytes(feed, items, step, self.store.steps.layout, compression)

    def table_bytes(self, feed: Feed, size: int | None = None) -> int:
        """The host's memory for the table at its full size, or if that were `size`."""
        items = feed.table.max_size if size is None else size
        storage = self.store.steps.frames.name
        raw = items * feed.adder.steps_per_item * trees.nbytes(self.store.steps.record.observation)
        if self.is_automatic and storage == "compressed" and raw <= frame_storage.ALWAYS_RAW_BYTES:
            storage = "raw"
        return self._bytes(feed, items, storage)

    def stored_bytes(self, feed: Feed) -> int:
        """What the full table adds to a checkpoint."""
        return self._bytes(feed, feed.table.max_size, "compressed")

    def replay_to_come(self) -> int:
        """The bytes by which the tables will still grow."""
        total = 0.0
        for feed in self.store.feeds:
            empty_share = 1 - len(feed.table) / feed.table.max_size
            total += self.table_bytes(feed) * empty_share
        return int(total)


def _memory_cures(needs: Needs, others: int, available: int) -> str:
    feed = max(needs.store.feeds, key=needs.table_bytes)
    room = 0.9 * (available - others) - (needs.replay_to_come() - needs.table_bytes(feed))
    harmless = []
    is_raw_by_choice = needs.store.steps.frames.name == "raw" and not needs.is_automatic
    if is_raw_by_choice and needs.stored_bytes(feed) <= room:
        harmless.append("leave out --frame_storage=raw")
    if needs.new_actors * memory.PROCESS_BYTES >= needs.replay_to_come() + others - available:
        harmless.append("lower --num_actors")
    size = memory.size_that_fits(feed, lambda size: needs.table_bytes(feed, size) <= room)
    if size and (cure := memory.smaller_table(feed, size, needs.flags)):
        return agent_flags.advice(harmless, [cure])
    names = (agent_flags.spell(name, needs.flags) for name in ("num_groups", "group_size"))
    return agent_flags.advice(harmless, [f"lower {agent_flags.either(names)}"])


def _check_memory(needs: Needs) -> None:
    replay = needs.replay_to_come()
    available = host.available_memory()
    others = needs.new_actors * memory.PROCESS_BYTES + needs.new_group_bytes
    others += needs.shared_bytes + 2 * needs.state_bytes
    if replay + others <= available:
        return
    raise ConfigError(
        f"This run would need about {host.format_bytes(replay + others)} more memory: "
        f"{host.format_bytes(replay)} for replay at full size and {host.format_bytes(others)} for "
        f"actors and buffers. {host.format_bytes(available)} is available. To make it fit, "
        f"{_memory_cures(needs, others, available)}. {memory.OVERRIDE}"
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
            f"`ulimit -f`, or leave out --run_distributed. {memory.OVERRIDE}"
        ) from error


def _check_disk(needs: Needs, settings: RunSettings, run_dir: Path) -> None:
    replay = sum(map(needs.stored_bytes, needs.store.feeds))
    limit = {"auto": LARGEST_AUTOMATIC_REPLAY, "always": replay, "never": 0}
    each = needs.state_bytes + min(replay, limit[settings.checkpoint_replay])
    held = sum(f.stat().st_size for path in checkpoints.stored(run_dir) for f in path.glob("*"))
    needed = max((settings.keep_checkpoints + 1) * each - held, each)
    free = shutil.disk_usage(run_dir).free
    if needed > free:
        cures = ["Free some space", "choose another --run_dir"]
        if settings.keep_checkpoints > 2:
            cures.append("lower --keep_checkpoints")
        if each > 2 * needs.state_bytes:
            cures.append("set --checkpoint_replay=never, which changes the result after a resume")
        raise ConfigError(
            f"Checkpoints of about {host.format_bytes(each)} each would need "
            f"{host.format_bytes(needed)} in {run_dir}, which has {host.format_bytes(free)} free. "
            f"{', or '.join(cures)}. {memory.OVERRIDE}"
        )


def check(needs: Needs, settings: RunSettings, run_dir: Path) -> None:
    _check_memory(needs)
    _check_disk(needs, settings, run_dir)
    if settings.run_distributed:
        _check_shared_memory(needs.shared_bytes)
