"""A run's tables on a real Reverb server, which selects, evicts and limits by itself."""

import collections
import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from acmelite.errors import ConfigError
from acmelite.replay import columns, selectors
from acmelite.replay.frames import Compressed
from acmelite.replay.pages import Items
from acmelite.replay.rate_limiters import RateLimiter
from acmelite.replay.steps import PageContent
from acmelite.replay.store import Store
from acmelite.replay.table import Samples, Table
from acmelite.system import activity, extras
from acmelite.wire import codec

if TYPE_CHECKING:
    import reverb

USER = "--replay=reverb"
WARNING = (
    "Warning: Reverb listens on every network interface, with no authentication, and whoever "
    "reaches its port can read and change the replay. Use it only behind a firewall."
)
_PAGES_KEPT = 4096  # An item that needs an older page sends it again.


class Rules(NamedTuple):
    """The arguments of a `Table`."""

    name: str
    sampler: selectors.Selector
    remover: selectors.Selector
    max_size: int
    rate_limiter: RateLimiter
    max_times_sampled: int

    @classmethod
    def of(cls, table: Table) -> "Rules":
        return cls._make(getattr(table, field) for field in cls._fields)


def _selector(selector: selectors.Selector) -> "reverb.reverb_types.SelectorType":
    name = type(selector).__name__
    if name not in selectors.__all__:
        raise ConfigError(f"Reverb has no selector like {selector!r}. Use --replay=embedded.")
    kind = getattr(extras.load_reverb("reverb", USER).selectors, name)
    return kind(selector.exponent) if isinstance(selector, selectors.Prioritized) else kind()


def to_reverb(table: Table | Rules) -> "reverb.Table":
    """An empty `reverb.Table` with the same rules."""
    module = extras.load_reverb("reverb", USER)
    rules = table.rate_limiter
    # Reverb's own limiters use the largest finite number in place of infinity.
    min_diff = float(max(rules.min_diff, -sys.float_info.max))
    max_diff = float(min(rules.max_diff, sys.float_info.max))
    limiter = module.rate_limiters.RateLimiter(
        float(rules.samples_per_insert), rules.min_size_to_sample, min_diff, max_diff
    )
    sampler = _selector(table.sampler)
    remover = _selector(table.remover)
    return module.Table(
        table.name, sampler, remover, table.max_size, limiter, table.max_times_sampled
    )


class ReverbTable(Table):
    """Takes and gives the items of a store, whose pages it sends to Reverb and fetches back.

    Each page is one step of a column, which its items share. Reverb's client takes one item at a
    time, so this table does Python work per item.

    It is the server's only client, so it knows what the server's limiter admits without asking.
    """

    def __init__(self, rules: Rules, client: "reverb.Client", store: Store) -> None:
        super().__init__(*rules)
        self._size = 0
        self._client = client
        self._store = store
        self._column = extras.load_reverb("reverb", USER).TrajectoryColumn
        self._writer = client.trajectory_writer(_PAGES_KEPT, validate_items=False)
        self._writer.configure(("page",), num_keep_alive_refs=_PAGES_KEPT, max_chunk_length=1)
        self._writer.configure(("item",), num_keep_alive_refs=1, max_chunk_length=1)
        # The pages that Reverb has are known by their content, as their numbers are used again.
        self._cells = collections.OrderedDict[bytes, "reverb.pybind.WeakCellRef"]()

    def close(self) -> None:
        self._writer.close()

    def __len__(self) -> int:
        return self._size

    def can_sample(self, count: int = 1) -> bool:
        # Reverb checks the size before each draw, and each draw may delete an item.
        if self.max_times_sampled and len(self) - count + 1 < self.rate_limiter.min_size_to_sample:
            return False
        return self.rate_limiter.can_sample(count, len(self), self.inserts, self.samples)

    def _append(self, column: str, data: bytes) -> "reverb.pybind.WeakCellRef":
        self._writer.append({column: np.array(data, object)})
        return next(iter(self._writer.history[column][-1]))

    def _cell(self, page: bytes) -> "reverb.pybind.WeakCellRef":
        """Reverb's reference to the page, which is sent only if Reverb does not have it."""
        if page not in self._cells:
            self._cells[page] = self._append("page", page)
            if len(self._cells) > _PAGES_KEPT // 2:
                self._cells.popitem(last=False)
        return self._cells[page]

    def _encoded_pages(self, pages: np.ndarray) -> dict[int, bytes]:
        self._store.assembler.finish()
        content = self._store.steps.export(pages)
        each_page = zip(content.outcomes, content.frames.split(), strict=True)
        encoded = [b"".join(codec.encode(page)) for page in each_page]
        return dict(zip(pages.tolist(), encoded, strict=True))

    def insert_many(self, items: Items, priorities: ArrayLike) -> np.ndarray:
        """Reverb does not tell an item's key before it is sampled, so this returns its number."""
        priorities = self._checked(priorities)
        encoded = self._encoded_pages(np.unique(items.pages))
        with activity.doing("inserting into Reverb"):
            for index, priority in enumerate(priorities.tolist()):
                item = columns.rows_of(items, slice(index, index + 1))
                pages = item.pages[item.pages > 0].tolist()
                page_cells = [self._cell(encoded[page]) for page in pages]
                item_cell = self._append("item", b"".join(codec.encode(item)))
                trajectory = [self._column(page_cells), self._column([item_cell])]
                self._writer.create_item(self.name, priority, trajectory)
            self._writer.flush()  # The next draw counts on these items.
        self.inserts += len(priorities)
        self._size = min(self._size + len(priorities), self.max_size)
        return np.arange(self.inserts - len(priorities), self.inserts)

    def sample_many(self, count: int) -> Samples:
        with activity.doing("sampling from Reverb"):
            drawn = list(self._client.sample(self.name, count, emit_timesteps=False))
            if self.max_times_sampled:
                self._size = self._client.server_info()[self.name].current_size
        self.samples += count
        each_item = []
        encoded_pages: list[bytes] = []
        for sample in drawn:
            page_column, item_column = sample.data
            each_item.append(codec.decode(item_column[0]))
            encoded_pages.extend(page_column)
        items = columns.joined(each_item)
        pages = np.zeros_like(items.pages)
        pages[items.pages > 0] = self._stored(encoded_pages)
        # Reverb's keys use all 64 bits, and ours are signed.
        keys = np.array([sample.info.key for sample in drawn], np.uint64).view(np.int64)
        return Samples(
            keys=keys,
            data=items._replace(pages=pages),
            probabilities=np.array([sample.info.probability for sample in drawn]),
            table_sizes=np.array([sample.info.table_size for sample in drawn]),
        )

    def _stored(self, encoded_pages: list[bytes]) -> np.ndarray:
        """Puts pages that came from Reverb into the store, and returns their numbers there."""
        decoded = [codec.decode(page) for page in encoded_pages]
        outcomes = np.stack([outcomes for outcomes, _ in decoded])
        frames = Compressed.joining([frames for _, frames in decoded])
        pages = self._store.pages.allocate(len(decoded))
        self._store.assembler.write(self._store.steps.load, pages, PageContent(outcomes, frames))
        return pages

    def update_many(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        unsigned_keys = keys.view(np.uint64).tolist()
        updates = dict(zip(unsigned_keys, self._checked(priorities).tolist(), strict=True))
        with activity.doing("updating priorities in Reverb"):
            self._client.mutate_priorities(self.name, updates)


@contextlib.contextmanager
def moved_to(address: str, store: Store) -> Iterator[None]:
    """Inside, the store uses the empty tables of the Reverb server at `address`."""
    reverb = extras.load_reverb("reverb", USER)
    with contextlib.ExitStack() as stack:
        tables = []
        for feed in store.feeds:
            tables.append(ReverbTable(Rules.of(feed.table), reverb.Client(address), store))
            stack.callback(tables[-1].close)
        store.move_to(tables)
        yield
