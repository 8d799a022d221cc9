"""A run's tables on a real Reverb server, which selects, evicts and limits by itself."""

import collections
import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from acmelite.errors import ConfigError
from acmelite.replay import selectors
from acmelite.replay.chunks import Chunk, Window
from acmelite.replay.table import Sample, Table
from acmelite.system import activity, extras
from acmelite.wire import codec

USER = "--replay=reverb"
WARNING = (
    "Warning: Reverb listens on every network interface, with no authentication, and whoever "
    "reaches its port can read and change the replay. Use it only behind a firewall."
)
_CHUNKS_KEPT = 4096  # An item that needs an older chunk sends it again.


def _selector(reverb: Any, selector: selectors.Selector) -> Any:
    name = type(selector).__name__
    if name not in selectors.__all__:
        raise ConfigError(f"Reverb has no selector like {selector!r}. Use --replay=embedded.")
    return getattr(reverb.selectors, name)(*dataclasses.astuple(selector))  # type: ignore[call-overload]


def to_reverb(table: Table) -> Any:
    """An empty `reverb.Table` with the same rules."""
    reverb, limiter = extras.load_reverb("reverb", USER), table.rate_limiter
    bounds = np.clip([limiter.min_diff, limiter.max_diff], -sys.float_info.max, sys.float_info.max)
    return reverb.Table(
        table.name,
        _selector(reverb, table.sampler),
        _selector(reverb, table.remover),
        table.max_size,
        reverb.rate_limiters.RateLimiter(
            float(limiter.samples_per_insert), limiter.min_size_to_sample, *bounds.tolist()
        ),
        table.max_times_sampled,
    )


class ReverbTable(Table):
    """Takes and gives windows. Each chunk is one step of a column, which its items share."""

    def __init__(
        self, rules: Table, table: Any, client: Any, compressed: Callable[[Chunk], bytes]
    ) -> None:
        parts = rules.sampler, rules.remover, rules.max_size, rules.rate_limiter
        super().__init__(rules.name, *parts, rules.max_times_sampled)
        self._table, self._client, self._compressed = table, client, compressed
        self._column = extras.load_reverb("reverb", USER).TrajectoryColumn
        self._writer = client.trajectory_writer(_CHUNKS_KEPT, validate_items=False)
        self._writer.configure(("chunk",), num_keep_alive_refs=_CHUNKS_KEPT, max_chunk_length=1)
        self._writer.configure(("window",), num_keep_alive_refs=1, max_chunk_length=1)
        self._cells: collections.OrderedDict[Chunk, Any] = collections.OrderedDict()

    def close(self) -> None:
        self._writer.close()

    def __len__(self) -> int:
        return int(self._table.info.current_size)

    def can_insert(self, count: int = 1) -> bool:
        return bool(self._table.can_insert(count))

    def can_sample(self, count: int = 1) -> bool:
        # Reverb checks the size before each draw, and each draw may delete an item.
        if self.max_times_sampled and len(self) - count + 1 < self.rate_limiter.min_size_to_sample:
            return False
        return bool(self._table.can_sample(count))

    def _append(self, column: str, data: bytes) -> Any:
        self._writer.append({column: np.array(data, object)})
        return next(iter(self._writer.history[column][-1]))

    def _cell(self, chunk: Chunk) -> Any:
        if chunk not in self._cells:
            self._cells[chunk] = self._append("chunk", self._compressed(chunk))
            if len(self._cells) > _CHUNKS_KEPT // 2:
                self._cells.popitem(last=False)
        return self._cells[chunk]

    def insert(self, item: Window, priority: float = 1.0) -> int:
        """Reverb does not tell an item's key before it is sampled, so this returns its number."""
        priority = self._check_priority(priority)
        facts = item.start, item.length, item.carry, [chunk.length for chunk in item.chunks]
        with activity.doing("inserting into Reverb"):
            chunks = self._column([self._cell(chunk) for chunk in item.chunks])
            window = self._column([self._append("window", b"".join(codec.encode(facts)))])
            self._writer.create_item(self.name, priority, [chunks, window])
            self._writer.flush()  # The limiter's next answer must count this item.
        self.inserts += 1
        return self.inserts - 1

    def sample(self, count: int = 1) -> list[Sample]:
        with activity.doing("sampling from Reverb"):
            drawn = list(self._client.sample(self.name, count, emit_timesteps=False))
        self.samples += count
        samples = []
        for info, (chunks, (facts,)) in drawn:
            start, length, carry, lengths = codec.decode(facts)
            window = Window(tuple(map(Chunk, lengths, chunks)), start, length, carry)
            samples.append(Sample(info.key, window, *info[1:]))
        return samples

    def update_priorities(self, priorities: Mapping[int, float]) -> None:
        checked = {key: self._check_priority(value) for key, value in priorities.items()}
        with activity.doing("updating priorities in Reverb"):
            self._client.mutate_priorities(self.name, checked)


@contextlib.contextmanager
def serving(
    tables: Sequence[Table], compressed: Callable[[Chunk], bytes]
) -> Iterator[tuple[list[ReverbTable], int]]:
    """Starts a server in this process. Gives tables that stand for `tables`, and its port."""
    with contextlib.ExitStack() as stack:
        with activity.doing("starting Reverb"):
            real = [to_reverb(table) for table in tables]
            server = extras.load_reverb("reverb", USER).Server(real)
        stack.callback(server.stop)
        served = [
            ReverbTable(rules, table, server.localhost_client(), compressed)
            for rules, table in zip(tables, real, strict=True)
        ]
        for table in served:
            stack.callback(table.close)
        yield served, server.port
