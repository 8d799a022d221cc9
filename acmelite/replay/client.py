"""A client of a replay server, which waits for the tables' limiters."""

import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Mapping

import numpy as np

from acmelite.errors import ConfigError
from acmelite.replay.service import table_info
from acmelite.replay.service.messages import (
    Checkpoint,
    Counts,
    Draw,
    GetCounts,
    GetServerInfo,
    Insert,
    MutatePriorities,
    Operation,
    Reset,
    Write,
)
from acmelite.replay.service.prefetching import Batches
from acmelite.replay.service.session import Session, Target, Wait
from acmelite.replay.service.table_info import TableInfo
from acmelite.replay.service.unpacking import Unpacker
from acmelite.replay.service.writer import TrajectoryWriter
from acmelite.replay.table import Sample
from acmelite.trees import Tree


class _Line:
    """What one thread needs to call the server. It ends with that thread."""

    def __init__(self, target: Target) -> None:
        self.session = Session(target)
        self.unpacker = Unpacker()
        self.write_serials = itertools.count(1)
        self.draw_serials = itertools.count(1)
        weakref.finalize(self, self.session.close).atexit = False


def _checked_name(table: str) -> str:
    if not isinstance(table, str):
        raise ConfigError(
            f"A {type(table).__name__} is not a table's name. Give the name first, as in "
            'client.insert("table", item, priority).'
        )
    return table


class Client:
    """Reaches the `Server` that has this `address` and `token`. Each thread or forked process that
    uses a client gets a connection of its own.

    Calls wait for the limiter, say so every now and then, and raise TimeoutError after `timeout`
    seconds if one is given. On TCP, a call tries for `reconnect_seconds` to reach a server that is
    lost, and then raises `ServerLostError`. If the server has restarted without writes that it had
    confirmed, one call raises `WritesLostError`, or only warns with `allow_lost_writes`.

    A pickled client, such as an argument of another process, holds the token.
    """

    def __init__(
        self,
        address: str,
        token: str | None = None,
        *,
        reconnect_seconds: float = 60.0,
        allow_lost_writes: bool = False,
    ) -> None:
        if not isinstance(address, (str, os.PathLike)):
            raise ConfigError(
                f"address={address!r} is not valid. Give the server's `address`, such as "
                '"127.0.0.1:8000".'
            )
        target = Target(os.fspath(address), token, reconnect_seconds, allow_lost_writes)
        target.check()
        self.__setstate__(target)

    def __getstate__(self) -> Target:
        return self._target

    def __setstate__(self, target: Target) -> None:
        self._target = target
        self._of_thread = threading.local()

    @property
    def _line(self) -> _Line:
        line: _Line | None = getattr(self._of_thread, "line", None)
        if line is None or line.session.process_id != os.getpid():
            line = _Line(self._target)
            self._of_thread.line = line
        return line

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnects this thread until its next call. Writers and `Batches` stay connected."""
        self._line.session.close()
        self._line.unpacker.close()

    def _call(self, operation: Operation, wait: Wait) -> Tree:
        return self._line.session.call(lambda: operation, wait)

    def _write(self, operation: Write, wait: Wait) -> Tree:
        result = self._call(operation, wait)
        self._line.session.last_confirmed_write = operation.serial
        return result

    def trajectory_writer(self, num_keep_alive_refs: int) -> TrajectoryWriter:
        """A writer whose items may read its latest `num_keep_alive_refs` steps."""
        return TrajectoryWriter(self._target, num_keep_alive_refs)

    def insert(
        self, table: str, item: Tree, priority: float = 1.0, timeout: float | None = None
    ) -> int:
        """Adds an item, which is stored whole and uncompressed, and returns its key."""
        insert = Insert(next(self._line.write_serials), _checked_name(table), item, float(priority))
        return self._write(insert, Wait("insert", timeout))

    def batches(
        self, table: str, batch_size: int, *, prefetch: int = 2, timeout: float | None = None
    ) -> Batches:
        """Batches without end, of which a thread draws `prefetch` ahead. `timeout` is per batch."""
        return Batches(self._target, _checked_name(table), int(batch_size), prefetch, timeout)

    def sample(self, table: str, count: int = 1, timeout: float | None = None) -> list[Sample]:
        """Draws that many items, which may differ in their shapes."""
        draw = Draw(next(self._line.draw_serials), _checked_name(table), int(count), is_batch=False)
        drawn = self._call(draw, Wait("sample", timeout))
        return self._line.unpacker.samples(drawn)

    def mutate_priorities(
        self,
        table: str,
        updates: Mapping[int, float] | None = None,
        deletes: Iterable[int] | None = None,
    ) -> None:
        """Sets priorities by key, and then deletes items. Keys that are gone are ignored."""
        if updates is None:
            updates = {}
        if not hasattr(updates, "keys"):
            raise ConfigError(
                "`updates` maps keys to priorities. Give dict(zip(keys, priorities))."
            )
        mutation = MutatePriorities(
            next(self._line.write_serials),
            _checked_name(table),
            keys=np.fromiter(updates.keys(), np.int64),
            priorities=np.fromiter(updates.values(), np.float64),
            deletes=np.fromiter(() if deletes is None else deletes, np.int64),
        )
        self._write(mutation, Wait("change priorities"))

    def update_priorities(self, table: str, priorities: Mapping[int, float]) -> None:
        """`mutate_priorities` with updates alone."""
        self.mutate_priorities(table, priorities)

    def reset(self, table: str) -> None:
        """Empties the table, and zeroes its limiter's counts."""
        reset = Reset(next(self._line.write_serials), _checked_name(table))
        self._write(reset, Wait("reset a table"))

    def server_info(self, timeout: float | None = None) -> dict[str, TableInfo]:
        """Each table's rules and counts, by its name."""
        tables = self._call(GetServerInfo(), Wait("get the server's tables", timeout))
        return {info.name: info for info in map(table_info.from_data, tables)}

    def info(self, table: str) -> Counts:
        """The table's `size`, and its counts of `inserts` and `samples`."""
        return self._call(GetCounts(_checked_name(table)), Wait("get a table's counts"))

    def checkpoint(self) -> str:
        """Has the server save every table, and returns the file's path on the server's host."""
        return self._call(Checkpoint(), Wait("have a checkpoint written"))
