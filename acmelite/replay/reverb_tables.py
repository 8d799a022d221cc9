"""A run's tables on a real Reverb server, which selects, evicts and limits by itself."""

import collections
import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from acmelite.errors import ConfigError
from acmelite.replay import columns, selectors
from acmelite.replay.frames import Compressed
from acmelite.replay.pages import Items
from acmelite.replay.store import Store
from acmelite.replay.table import Samples, Table
from acmelite.system import activity, extras
from acmelite.wire import codec

USER = "--replay=reverb"
WARNING = (
    "Warning: Reverb listens on every network interface, with no authentication, and whoever "
    "reaches its port can read and change the replay. Use it only behind a firewall."
)
_PAGES_KEPT = 4096  # An item that needs an older page sends it again.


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
    """Takes and gives the items of a store, whose pages it sends to Reverb and fetches back.

    Each page is one step of a column, which its items share. Reverb's client takes one item at a
    time, so this table does Python work per item.
    """

    def __init__(self, rules: Table, table: Any, client: Any, store: Store) -> None:
        parts = rules.sampler, rules.remover, rules.max_size, rules.rate_limiter
        super().__init__(rules.name, *parts, rules.max_times_sampled)
        self._table, self._client, self._store = table, client, store
        self._column = extras.load_reverb("reverb", USER).TrajectoryColumn
        self._writer = client.trajectory_writer(_PAGES_KEPT, validate_items=False)
        self._writer.configure(("page",), num_keep_alive_refs=_PAGES_KEPT, max_chunk_length=1)
        self._writer.configure(("item",), num_keep_alive_refs=1, max_chunk_length=1)
        # By their content, because a page's number is used again.
        self._cells: collections.OrderedDict[bytes, Any] = collections.OrderedDict()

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

    def _cell(self, page: bytes) -> Any:
        if page not in self._cells:
            self._cells[page] = self._append("page", page)
            if len(self._cells) > _PAGES_KEPT // 2:
                self._cells.popitem(last=False)
        return self._cells[page]

    def _encoded_pages(self, pages: np.ndarray) -> dict[int, bytes]:
        self._store.assembler.finish()
        outcomes, frames = self._store.steps.export(pages)
        encoded = (b"".join(codec.encode(p)) for p in zip(outcomes, frames.split(), strict=True))
        return dict(zip(pages.tolist(), encoded, strict=True))

    def insert_many(self, items: Items, priorities: Any) -> np.ndarray:
        """Reverb does not tell an item's key before it is sampled, so this returns its number."""
        priorities = self._checked(priorities)
        encoded = self._encoded_pages(np.unique(items.pages))
        with activity.doing("inserting into Reverb"):
            for row, priority in enumerate(priorities.tolist()):
                item = columns.rows_of(items, slice(row, row + 1))
                cells = [self._cell(encoded[page]) for page in item.pages[item.pages > 0].tolist()]
                facts = self._append("item", b"".join(codec.encode(item)))
                content = [self._column(cells), self._column([facts])]
                self._writer.create_item(self.name, priority, content)
            self._writer.flush()  # The limiter's next answer must count these items.
        self.inserts += len(priorities)
        return np.arange(self.inserts - len(priorities), self.inserts)

    def sample_many(self, count: int) -> Samples:
        with activity.doing("sampling from Reverb"):
            drawn = list(self._client.sample(self.name, count, emit_timesteps=False))
        self.samples += count
        items = columns.joined([codec.decode(facts) for _, (_, (facts,)) in drawn])
        outcomes, frames = zip(
            *(codec.decode(page) for _, (pages, _) in drawn for page in pages), strict=True
        )
        store, pages = self._store, np.zeros_like(items.pages)
        numbers = pages[items.pages > 0] = store.pages.allocate(len(frames))
        store.assembler.write(
            store.steps.load, numbers, np.stack(outcomes), Compressed.joining(frames)
        )
        keys, probabilities, sizes, *_ = zip(*(info for info, _ in drawn), strict=True)
        signed_keys = np.array(keys, np.uint64).view(np.int64)
        return Samples(
            signed_keys, items._replace(pages=pages), np.array(probabilities), np.array(sizes)
        )

    def update_many(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        unsigned_keys, values = keys.view(np.uint64).tolist(), self._checked(priorities).tolist()
        with activity.doing("updating priorities in Reverb"):
            self._client.mutate_priorities(self.name, dict(zip(unsigned_keys, values, strict=True)))


@contextlib.contextmanager
def serving(store: Store) -> Iterator[int]:
    """Starts a server in this process, and moves the store's tables there. Gives its port."""
    tables = [feed.table for feed in store.feeds]
    with contextlib.ExitStack() as stack:
        with activity.doing("starting Reverb"):
            real = [to_reverb(table) for table in tables]
            server = extras.load_reverb("reverb", USER).Server(real)
        stack.callback(server.stop)
        served = [
            ReverbTable(rules, table, server.localhost_client(), store)
            for rules, table in zip(tables, real, strict=True)
        ]
        for table in served:
            stack.callback(table.close)
        store.move_to(served)
        yield server.port
