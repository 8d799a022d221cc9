"""Carries out the operations of a server's clients. It knows nothing of sockets."""

import dataclasses
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from acmelite import errors
from acmelite.replay import signatures
from acmelite.replay.service import checkpoints, forms, table_info, trajectories
from acmelite.replay.service.checkpoints import Receipt
from acmelite.replay.service.messages import (
    Blocked,
    Checkpoint,
    Counts,
    Done,
    Draw,
    Drawn,
    GetCounts,
    GetServerInfo,
    Insert,
    MutatePriorities,
    NewItems,
    Reply,
    Request,
    Reset,
    WriteItems,
    Written,
)
from acmelite.replay.service.trajectories import Reference, TrajectoryStore, WriterPages
from acmelite.replay.table import Table, each_item
from acmelite.trees import Tree

_LONGEST_PATIENCE_SECONDS = 1.0
_MOST_RECEIPTS = 100_000
_KEPT_DRAW_SECONDS = 600.0


@dataclasses.dataclass(eq=False)
class Caller:
    """One connection of a client."""

    session: str
    has_left: Callable[[], bool]
    pages: WriterPages = dataclasses.field(default_factory=dict)


class _KeptDraw(NamedTuple):
    """A session's latest draw that may have deleted items, in case the reply does not arrive."""

    serial: int
    drawn: Drawn
    time: float


class _CheckedItems(NamedTuple):
    table: Table
    items: NewItems


class Operations:
    """Any thread may call. One lock guards all, and is free while a caller waits for a limiter."""

    def __init__(
        self,
        tables: Sequence[Table],
        checkpoint_dir: str | os.PathLike[str] | None,
        max_message_bytes: int,
    ) -> None:
        self._tables = {table.name: table for table in tables}
        if len(self._tables) < len(tables):
            raise errors.ConfigError("Two tables have the same name. Give each its own.")
        self._max_message_bytes = max_message_bytes
        self._changed = threading.Condition()
        self._store = TrajectoryStore()
        self._receipts: dict[str, Receipt] = {}
        self._kept_draws: dict[str, _KeptDraw] = {}
        self._callers: set[Caller] = set()
        self._is_closed = False
        self._state = checkpoints.State(self._tables, self._store, self._receipts)
        self._directory = None
        if checkpoint_dir is not None:
            self._directory = checkpoints.Directory(checkpoint_dir)
            try:
                self._directory.restore(self._state)
            except BaseException:
                self._directory.close()
                raise

    def close(self) -> None:
        """Returns once no operation is under way. None changes a table afterwards."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            if self._directory is not None:
                self._directory.close()

    def leave_to_parent(self) -> None:
        if self._directory is not None:
            self._directory.leave_to_parent()

    def admit(self, caller: Caller) -> int:
        """Returns the serial number of the session's latest write."""
        with self._changed:
            self._callers.add(caller)
            return self._receipt(caller).serial

    def dismiss(self, caller: Caller) -> None:
        with self._changed:
            self._callers.discard(caller)
            oldest_time = time.monotonic() - _KEPT_DRAW_SECONDS
            kept = self._kept_draws.items()
            self._kept_draws = {session: draw for session, draw in kept if draw.time > oldest_time}

    def checkpoint(self) -> str:
        if self._directory is None:
            raise errors.ConfigError(
                "The replay server has nowhere to write a checkpoint. Give it a checkpoint_dir."
            )
        with self._changed:
            if self._is_closed:
                raise errors.RunError("The replay server has stopped. Checkpoint it before that.")
            return str(self._directory.save(self._state))

    def answer(self, caller: Caller, request: Request) -> Reply:
        """Raises a ConnectionError if the caller has left, or the server has stopped."""
        operation, patience_seconds = request
        if not 0 <= patience_seconds <= _LONGEST_PATIENCE_SECONDS:
            raise ValueError("Its patience is out of range.")
        if isinstance(operation, WriteItems):
            return Done(self._write_items(caller, operation, patience_seconds))
        with self._changed:
            self._check_open()
            match operation:
                case Insert(int(), str(), _, float()):
                    return self._insert(caller, operation, patience_seconds)
                case Draw(int(), str(), int(), bool()):
                    return self._draw(caller, operation, patience_seconds)
                case MutatePriorities(int(), str(), np.ndarray(), np.ndarray(), np.ndarray()):
                    self._mutate_priorities(caller, operation)
                    return Done(None)
                case Reset(int(), str()):
                    self._reset(caller, operation)
                    return Done(None)
                case GetCounts(str(name)):
                    table = self._table(name)
                    counts = Counts(size=len(table), inserts=table.inserts, samples=table.samples)
                    return Done(counts)
                case GetServerInfo():
                    return Done([table_info.to_data(table) for table in self._tables.values()])
                case Checkpoint():
                    return Done(self.checkpoint())
        raise ValueError("It asks for no operation that the server knows.")

    def _table(self, name: str) -> Table:
        if name not in self._tables:
            raise table_info.no_such_table(name, self._tables)
        return self._tables[name]

    def _check_open(self) -> None:
        if self._is_closed:
            raise ConnectionAbortedError

    def _wait(self, caller: Caller, is_admitted: Callable[[], bool], seconds: float) -> bool:
        if is_admitted():
            return True
        self._changed.wait_for(lambda: self._is_closed or is_admitted(), seconds)
        self._check_open()
        if caller.has_left():  # A client that died while it waited must not take a queue's item.
            raise ConnectionAbortedError
        return is_admitted()

    # Writing. A client that loses its connection sends its last write again, on a new one.

    def _receipt(self, caller: Caller) -> Receipt:
        return self._receipts.get(caller.session, Receipt(serial=0))

    def _is_done(self, caller: Caller, serial: int) -> bool:
        return serial <= self._receipt(caller).serial

    def _note_write(self, caller: Caller, receipt: Receipt) -> None:
        self._receipts.pop(caller.session, None)
        self._receipts[caller.session] = receipt
        if len(self._receipts) > _MOST_RECEIPTS:
            del self._receipts[next(iter(self._receipts))]
        self._changed.notify_all()

    def _insert(self, caller: Caller, insert: Insert, patience_seconds: float) -> Reply:
        table = self._table(insert.table)
        forms.check_depth(insert.item)

        def is_admitted() -> bool:
            return table.can_insert() or self._is_done(caller, insert.serial)

        if not self._wait(caller, is_admitted, patience_seconds):
            return Blocked(table.status())
        if not self._is_done(caller, insert.serial):
            key = table.insert(insert.item, insert.priority)
            self._note_write(caller, Receipt(insert.serial, key))
        return Done(self._receipt(caller).key)

    def _mutate_priorities(self, caller: Caller, mutation: MutatePriorities) -> None:
        table = self._table(mutation.table)
        if not self._is_done(caller, mutation.serial):
            table.update_many(mutation.keys, mutation.priorities)
            if mutation.deletes.size:
                table.delete_many(mutation.deletes)
            self._note_write(caller, Receipt(mutation.serial))

    def _reset(self, caller: Caller, reset: Reset) -> None:
        table = self._table(reset.table)
        if not self._is_done(caller, reset.serial):
            table.clear()
            self._note_write(caller, Receipt(reset.serial))
            self._sweep()

    def _checked_items(self, items: NewItems) -> _CheckedItems:
        match items:
            case NewItems(str(), bytes(), list(), np.ndarray() as starts, np.ndarray()):
                table = self._table(items.table)
                form = forms.decoded(items.form)
                trajectories.check_size("An item", form.item_bytes, self._max_message_bytes)
                if table.signature is not None:
                    signatures.check(table.name, table.signature, form.specs)
                shape = (len(items.priorities), len(form.leaves))
                if starts.dtype == np.int64 and starts.shape == shape and starts.min() >= 0:
                    return _CheckedItems(table, items)
        raise ValueError("Its items are not valid.")

    def _write_items(self, caller: Caller, write: WriteItems, patience_seconds: float) -> Written:
        """Inserts in order, and returns when a limiter holds the next item up."""
        if type(write.first_serial) is not int:
            raise ValueError("Its serial number is not valid.")
        # The checks decompress every page, so they are made before the lock is taken.
        pages = [trajectories.checked_pages(new, self._max_message_bytes) for new in write.pages]
        checked = [self._checked_items(items) for items in write.items]
        with self._changed:
            self._check_open()
            trajectories.forget_pages(caller.pages, write.oldest_step)
            if self._store.is_due_for_sweep():
                self._sweep()
            for new in pages:
                self._store.write(caller.pages, new)
            references = [self._store.references(caller.pages, items) for _, items in checked]
            if not self._is_done(caller, write.first_serial):
                self._wait(caller, checked[0].table.can_insert, patience_seconds)
            first_serial = write.first_serial
            for (table, items), column in zip(checked, references, strict=True):
                if not self._insert_admitted(caller, table, column, items.priorities, first_serial):
                    return Written(self._receipt(caller).serial, table.status())
                first_serial += len(column)
            return Written(self._receipt(caller).serial, status="")

    def _insert_admitted(
        self,
        caller: Caller,
        table: Table,
        references: np.ndarray,
        priorities: np.ndarray,
        first_serial: int,
    ) -> bool:
        """Leaves out those that are in already. Returns whether all are in now."""
        start = max(self._receipt(caller).serial + 1 - first_serial, 0)
        while start < len(references):
            stop = start + table.inserts_admitted(len(references) - start)
            if stop == start:
                return False
            table.insert_many(references[start:stop], priorities[start:stop])
            self._note_write(caller, Receipt(first_serial + stop - 1))
            start = stop
        return True

    def _sweep(self) -> None:
        items: list[Tree] = []
        for table in self._tables.values():
            by_slot = table.items_by_slot()
            if isinstance(by_slot, np.ndarray) and by_slot.dtype.hasobject:
                items += by_slot.tolist()
        self._store.sweep(items, [caller.pages for caller in self._callers])

    # Sampling.

    def _draw(self, caller: Caller, draw: Draw, patience_seconds: float) -> Reply:
        table = self._table(draw.table)
        table.check_progress(draw.item_count)
        kept = self._kept_draws.get(caller.session)
        if kept is not None and kept.serial == draw.serial:
            return Done(kept.drawn)
        if not self._wait(caller, lambda: table.can_sample(draw.item_count), patience_seconds):
            return Blocked(table.status())
        if table.max_times_sampled and caller.has_left():
            raise ConnectionAbortedError
        drawn = self._drawn(table, draw)
        if table.max_times_sampled:
            self._kept_draws[caller.session] = _KeptDraw(draw.serial, drawn, time.monotonic())
        self._changed.notify_all()
        return Done(drawn)

    def _drawn(self, table: Table, draw: Draw) -> Drawn:
        if draw.is_batch:
            keys, data, probabilities, table_sizes = table.sample_many(draw.item_count)
            items = each_item(data, draw.item_count)
            samples = []
        else:
            samples = table.sample(draw.item_count)
            items = [sample.data for sample in samples]
            keys = np.array([sample.key for sample in samples])
            probabilities = np.array([sample.probability for sample in samples])
            table_sizes = np.array([sample.table_size for sample in samples])
        return Drawn(
            keys,
            probabilities,
            table_sizes,
            priorities=[sample.priority for sample in samples],
            times_sampled=[sample.times_sampled for sample in samples],
            whole_items={at: item for at, item in enumerate(items) if type(item) is not Reference},
            trajectories=self._store.read(items),
        )
