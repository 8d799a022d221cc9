"""The thread that takes a writer's items, and the pages that they read, to the server."""

import collections
import itertools
import logging
import operator
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import zstandard

from acmelite.replay.frames import Compressed
from acmelite.replay.service.forms import Form, Leaf
from acmelite.replay.service.history import ColumnHistory, Page
from acmelite.replay.service.messages import NewItems, NewPages, WriteItems, Written
from acmelite.replay.service.session import (
    AbandonedError,
    BackgroundWait,
    ServerLostError,
    Session,
    Wait,
    WritesLostError,
)
from acmelite.system.threads import in_background
from acmelite.wire import codec
from acmelite.wire.exchange import TooLargeError

_LINGER_SECONDS = 0.02  # Unless somebody waits for it, an item waits this long for others.
_MOST_MESSAGE_ITEMS = 2048
# The next three count an item's steps as if it shared none.
_WORTH_SENDING_BYTES = 3 * 2**20
_MESSAGE_BYTES = 16 * 2**20
_MOST_PENDING_BYTES = 256 * 2**20
_LEAST_ITEM_BYTES = 4096

_log = logging.getLogger("acmelite")


class Template:
    """What the items share that a writer makes in the same way for the same table."""

    def __init__(self, table: str, form: Form, columns: list[ColumnHistory]) -> None:
        self.table = table
        self.leaves: list[Leaf] = form.leaves
        self.encoded_form = form.encoded()
        self.columns = columns
        self.item_bytes = max(form.item_bytes, _LEAST_ITEM_BYTES)


class PendingItem(NamedTuple):
    template: Template
    starts: list[int]  # For each leaf.
    priority: float
    oldest_step: int  # Neither this item nor a later one reads a step before it.


class _SentPage(NamedTuple):
    page: Page
    step_count: int


class Sender:
    """An item is pending until the server has confirmed it, and is sent again if need be."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._changed = threading.Condition()
        self._pending: collections.deque[PendingItem] = collections.deque()
        self._pending_bytes = 0
        self._is_awaited = False
        self._error: Exception | None = None
        self._wait = BackgroundWait()
        # Only the thread uses the rest.
        self._first_serial = 1  # Of the first pending item.
        self._most_items = _MOST_MESSAGE_ITEMS
        self._sent_pages: list[_SentPage] = []  # Of the latest message.
        self._sent_item_count = 0
        self._compressor = zstandard.ZstdCompressor(level=1)
        in_background(self._run)

    # The writer's side.

    def add(self, item: PendingItem) -> None:
        with self._changed:
            if self._error is not None or self._pending_bytes >= _MOST_PENDING_BYTES:
                self._await_room()
            self._pending.append(item)
            self._pending_bytes += item.template.item_bytes
            if len(self._pending) == 1 or self._is_worth_sending():
                self._changed.notify_all()

    def _await_room(self) -> None:
        try:
            self._await(lambda: self._pending_bytes < _MOST_PENDING_BYTES / 2, Wait("insert"))
        except (ServerLostError, WritesLostError) as error:
            raise type(error)(
                f"{error} This call of create_item has made no item, so repeat it. The writer "
                "keeps the earlier ones that are not confirmed."
            ) from None

    def flush(self, most_pending: int, wait: Wait) -> None:
        with self._changed:
            self._await(lambda: len(self._pending) <= most_pending, wait)

    def oldest_step(self, otherwise: int) -> int:
        """The earliest step that may still have to be sent."""
        with self._changed:
            return self._pending[0].oldest_step if self._pending else otherwise

    def close(self) -> None:
        if self._session.process_id != os.getpid():
            return  # The items are the parent's to send.
        with self._changed:
            if self._pending and not self._wait.is_abandoned:
                _log.warning(
                    "A trajectory writer was closed with %d items that the server had not "
                    "confirmed. Call flush() first to be sure of them.",
                    len(self._pending),
                )
            self._wait.is_abandoned = True
            self._changed.notify_all()

    def _await(self, is_met: Callable[[], bool], wait: Wait) -> None:
        def has_news() -> bool:
            return self._error is not None or is_met()

        if not has_news():
            self._is_awaited = True
            self._changed.notify_all()
            try:
                while not self._changed.wait_for(has_news, wait.next_pause_seconds()):
                    wait.go_on(self._wait.status)
            finally:
                self._is_awaited = False
        if (error := self._error) is not None:
            # After these two, the thread goes on. An item that was refused stops it for good.
            if isinstance(error, (ServerLostError, WritesLostError)):
                self._error = None
                self._changed.notify_all()
            raise error

    # The thread's side.

    def _is_worth_sending(self) -> bool:
        return self._pending_bytes >= _WORTH_SENDING_BYTES

    def _has_work(self) -> bool:
        return self._wait.is_abandoned or (bool(self._pending) and self._error is None)

    def _is_urgent(self) -> bool:
        return self._is_awaited or self._is_worth_sending()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._has_work)
                self._changed.wait_for(self._is_urgent, _LINGER_SECONDS)
            try:
                self._wait.go_on(self._wait.status)
                self._confirm(self._session.call(self._next_message, self._wait))
            except AbandonedError:
                self._session.close()
                return
            except Exception as error:
                if isinstance(error, TooLargeError) and self._sent_item_count > 1:
                    self._most_items = self._sent_item_count // 2
                    continue
                with self._changed:
                    self._error = error
                    self._changed.notify_all()

    def _next_items(self) -> list[PendingItem]:
        with self._changed:
            items = list(itertools.islice(self._pending, self._most_items))
        ends = np.cumsum([item.template.item_bytes for item in items])
        return items[: ends.searchsorted(_MESSAGE_BYTES) + 1]

    def _next_message(self) -> WriteItems:
        items = self._next_items()
        groups = []
        needed: dict[ColumnHistory, set[int]] = collections.defaultdict(set)
        for template, same in itertools.groupby(items, operator.attrgetter("template")):
            group = _new_items(template, list(same))
            groups.append(group)
            by_leaf = zip(template.leaves, template.columns, group.starts.T, strict=True)
            for leaf, column, starts in by_leaf:
                needed[column].update(leaf.page_indexes(starts).ravel().tolist())
        self._sent_item_count = len(items)
        self._sent_pages = []
        pages = [self._new_pages(column, sorted(indexes)) for column, indexes in needed.items()]
        pages_to_send = [each for each in pages if each is not None]
        return WriteItems(self._first_serial, items[0].oldest_step, pages_to_send, groups)

    def _new_pages(self, column: ColumnHistory, indexes: list[int]) -> NewPages | None:
        """Those of the pages that the server lacks, or has with fewer steps."""
        new_indexes = []
        steps = []
        for index in indexes:
            page = column.pages[index]
            # The writer may add steps meanwhile. Those that are counted here are complete.
            step_count = page.step_count
            if page.sent_on != self._session.connection_count or page.sent_count < step_count:
                self._sent_pages.append(_SentPage(page, step_count))
                new_indexes.append(index)
                is_full = step_count == column.kind.page_steps
                steps.append(page.steps if is_full else page.steps.copy())
        if not new_indexes:
            return None
        if not column.kind.is_compressed:
            return NewPages(column.number, column.kind, new_indexes, np.stack(steps))
        # One call for all, as after each the thread would wait for the writer's interpreter lock.
        frames = self._compressor.multi_compress_to_buffer(list(map(codec.raw_bytes, steps)))
        pages = [frames[index].tobytes() for index in range(len(steps))]
        return NewPages(column.number, column.kind, new_indexes, Compressed.joining(pages))

    def _confirm(self, written: Written) -> None:
        for page, step_count in self._sent_pages:
            page.sent_on = self._session.connection_count
            page.sent_count = step_count
        count = max(written.last_serial + 1 - self._first_serial, 0)
        self._first_serial += count
        self._session.last_confirmed_write = written.last_serial
        if written.status:
            # While a limiter admits few items at a time, it is no use to send many again and again.
            self._most_items = count + 16
            self._wait.status = written.status
        else:
            self._most_items = min(2 * self._most_items, _MOST_MESSAGE_ITEMS)
        with self._changed:
            for _ in range(count):
                self._pending_bytes -= self._pending.popleft().template.item_bytes
            self._changed.notify_all()


def _new_items(template: Template, items: list[PendingItem]) -> NewItems:
    return NewItems(
        template.table,
        template.encoded_form,
        [column.number for column in template.columns],
        np.array([item.starts for item in items], np.int64),
        np.array([item.priority for item in items]),
    )
