"""A run's experience: from the actors' records, through the tables, to the learner's batches."""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acmelite import seeding, trees
from acmelite.adders import Adder
from acmelite.errors import ConfigError, RunError
from acmelite.experience import Episode, Records
from acmelite.replay.chunks import ChunkFormat
from acmelite.replay.recorded import to_records
from acmelite.replay.streams import Item, Priority, Stream
from acmelite.replay.table import Table
from acmelite.specs import EnvironmentSpec

LARGEST_UNCOMPRESSED = 256 * 2**20


class Feed(NamedTuple):
    """A table, what fills it, and how many of its items go into each batch.

    `priority` gives new items theirs, in NumPy; without it they get the largest so far. With
    `episodes`, the table is filled from those once, and the actors do not add to it.
    """

    table: Table
    adder: Adder
    batch_size: int
    priority: Priority | None = None
    episodes: Sequence[Episode] = ()


class Draw(NamedTuple):
    """One batch: the samples of every feed, joined."""

    keys: list[int]
    data: trees.Tree
    probability: np.ndarray
    table_size: np.ndarray


def steps_held(feed: Feed) -> int:
    """How many steps the feed's table keeps alive when it is full."""
    return feed.table.max_size * feed.adder.steps_per_item


def is_paced(feeds: Sequence[Feed]) -> bool:
    tables = [feed.table for feed in feeds]
    return any(math.isfinite(t.rate_limiter.min_diff) or t.max_times_sampled for t in tables)


def _joined(parts: Sequence[trees.Tree]) -> trees.Tree:
    return parts[0] if len(parts) == 1 else trees.map_leaves(lambda *x: np.concatenate(x), *parts)


class Store:
    """Items wait in `pending` until their table's limiter admits them."""

    def __init__(self, feeds: Sequence[Feed], record: Records, frame_stack: int, seed: int) -> None:
        self.feeds, self.is_embedded = feeds, True
        raw = sum(map(steps_held, feeds)) * trees.nbytes(record._replace(carry=None))
        self.format = ChunkFormat(record, frame_stack, compress=raw > LARGEST_UNCOMPRESSED)
        self._live = [feed for feed in feeds if not feed.episodes]
        self.streams: dict[int, list[Stream]] = {}  # By environment, then by live feed.
        self.pending: list[collections.deque[Item]] = [collections.deque() for _ in self._live]
        self.largest_priority = 1.0
        for index, feed in enumerate(feeds):
            feed.table.reset(seeding.integer(seed, seeding.Purpose.TABLE, index))

    def move_to(self, tables: Sequence[Table]) -> None:
        """Uses these empty tables of another server, which a snapshot does not hold."""
        self.feeds = [feed._replace(table=t) for feed, t in zip(self.feeds, tables, strict=True)]
        self._live, self.is_embedded = [feed for feed in self.feeds if not feed.episodes], False

    def load_episodes(self, spec: EnvironmentSpec) -> None:
        """Fills the tables of the feeds that bring their own episodes."""
        for feed in self.feeds:
            if feed.episodes:
                self._fill(feed, spec)

    def _fill(self, feed: Feed, spec: EnvironmentSpec) -> None:
        stream = Stream(feed.adder, self.format.history)
        for records in to_records(feed.episodes, spec, self.format.record):
            for window, _ in stream.extend(self.format.write(records), records):
                feed.table.insert(window)
        if not feed.table.can_sample(feed.batch_size):
            raise ConfigError(
                f"The episodes for table {feed.table.name!r} make {len(feed.table)} items of "
                f"{feed.adder}, which is too few to sample. Give more or longer episodes."
            )

    def start_stream(self, environment: int) -> list[Stream]:
        """Forgets the environment's unfinished items, so that none joins two episodes."""
        self.streams[environment] = [
            Stream(feed.adder, self.format.history, feed.priority) for feed in self._live
        ]
        return self.streams[environment]

    def add(self, environments: range, records: Records, fresh: bool) -> None:
        """Takes [environments, T] records. If `fresh`, they do not follow the ones before."""
        leaves = trees.leaves(records)
        for row, environment in enumerate(environments):
            own = trees.unflatten(records, [leaf[row] for leaf in leaves])
            chunk = self.format.write(own)
            streams = self.start_stream(environment) if fresh else self.streams[environment]
            for stream, pending in zip(streams, self.pending, strict=True):
                pending += stream.extend(chunk, own)

    def insert(self) -> int:
        """Inserts what the limiters admit. Returns the count for the first table."""
        before = self.feeds[0].table.inserts
        for feed, pending in zip(self._live, self.pending, strict=True):
            while pending and feed.table.can_insert():
                window, priority = pending.popleft()
                if priority is not None and not math.isfinite(priority):
                    raise RunError(
                        f"Item {feed.table.inserts} of table {feed.table.name!r} got priority "
                        f"{priority} from the actors. An observation or the policy is not finite."
                    )
                feed.table.insert(window, self.largest_priority if priority is None else priority)
        return self.feeds[0].table.inserts - before

    def is_paced(self) -> bool:
        """Whether the learner runs out of batches when no items arrive."""
        return is_paced(self.feeds)

    def is_blocked(self) -> bool:
        return any(self.pending)

    def has_room(self, steps: int) -> bool:
        """Whether the limiters would admit the items of that many more steps, as of now."""
        return all(
            feed.table.can_insert(len(pending) - (-steps // feed.adder.steps_per_item))
            for feed, pending in zip(self._live, self.pending, strict=True)
        )

    def can_sample(self) -> bool:
        return all(feed.table.can_sample(feed.batch_size) for feed in self.feeds)

    def status(self) -> str:
        return "; ".join(feed.table.status() for feed in self.feeds)

    def sample(self) -> Draw:
        samples, parts = [], []
        for table, adder, batch_size, *_ in self.feeds:
            drawn = table.sample(batch_size)
            parts.append(adder.finish(self.format.read([s.data for s in drawn], adder.length)))
            samples += drawn
        return Draw(
            [sample.key for sample in samples],
            _joined(parts),
            np.array([sample.probability for sample in samples], np.float32),
            np.array([sample.table_size for sample in samples], np.int32),
        )

    def blank(self) -> Draw:
        """A batch of zeros with the shapes of a real one."""
        parts = []
        for _, adder, batch_size, *_ in self.feeds:
            parts.append(adder.finish(self.format.blank(batch_size, adder.length)))
        size = sum(feed.batch_size for feed in self.feeds)
        return Draw([], _joined(parts), np.ones(size, np.float32), np.ones(size, np.int32))

    def update_priorities(self, keys: Sequence[int], priorities: np.ndarray) -> None:
        values, start = priorities.tolist(), 0
        for feed in self.feeds:
            rows = slice(start, start + feed.batch_size)
            feed.table.update_priorities(dict(zip(keys[rows], values[rows], strict=True)))
            start = rows.stop
        self.largest_priority = max(self.largest_priority, *values)
