"""A server's tables in a file, and back.

The file is `_MARK`, the format's number, and then pieces. Each piece is its length, and a tree in
the codec's encoding as one Zstandard frame with a checksum. The first is a `Header`. `WholeItems`
and `Pages` follow, and None ends the file. Files store the keys of these dicts.
"""

import contextlib
import fcntl
import os
import secrets
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypedDict

import numpy as np
import zstandard

from acmelite import trees
from acmelite.errors import ConfigError, RunError
from acmelite.replay import signatures
from acmelite.replay.frames import Compressed
from acmelite.replay.service import trajectories
from acmelite.replay.service.forms import PageKind
from acmelite.replay.service.trajectories import Reference, TrajectoryStore
from acmelite.replay.table import Table, TableState
from acmelite.trees import Tree
from acmelite.wire import codec

FORMAT = 1
_MARK = b"acmelite replay\n"
_NUMBER = struct.Struct("<Q")
_PIECE_BYTES = 32 * 2**20  # Saving and loading hold one piece of steps at a time.
_FILES_KEPT = 2
_MOST_SKIPPED_KEYS = 2**20


class Receipt(NamedTuple):
    """A session's latest write."""

    serial: int
    key: int | None = None  # Of the item, if the write was an `Insert`.


class State(NamedTuple):
    """All that a checkpoint holds."""

    tables: Mapping[str, Table]
    store: TrajectoryStore
    receipts: dict[str, Receipt]  # By session, the least recent first.


class SavedTable(TypedDict):
    rules: str
    state: TableState
    key_offset: int
    references: list[tuple[np.ndarray, np.ndarray]]  # For each form, the slots and their numbers.
    columns: Tree  # The items of a table that `insert_many` filled, or else None.


class Header(TypedDict):
    tables: dict[str, SavedTable]
    forms: list[bytes]
    page_counts: list[tuple[Tree, int]]  # For each kind of page.
    receipts: dict[str, tuple[int, int | None]]


class WholeItems(TypedDict):
    table: str
    by_slot: dict[int, Tree]


class Pages(TypedDict):
    kind: Tree
    numbers: np.ndarray
    data: np.ndarray  # With `ends`, the two fields of `Compressed`.
    ends: np.ndarray


class Directory:
    """The checkpoints of one server, which locks the folder against any other until `close`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            self._lock = (self._path / ".lock").open("wb")
        except OSError as error:
            raise ConfigError(
                f"Cannot use {self._path} as checkpoint_dir: {error.strerror}. Give a folder that "
                "you may write to."
            ) from error
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise ConfigError(
                f"Another replay server uses {self._path}. Stop it, or give another checkpoint_dir."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.

    def close(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # A child may be in the middle of its fork.
        self._lock.close()

    def leave_to_parent(self) -> None:
        """In a forked child, which would otherwise keep the lock after its parent's death."""
        self._lock.close()

    def _files(self) -> list[Path]:
        """The oldest first."""
        return sorted(self._path.glob("[0-9]" * 8 + ".replay"))

    def save(self, state: State) -> Path:
        """The file appears whole or not at all. Only then are older ones deleted."""
        earlier = self._files()
        number = int(earlier[-1].stem) + 1 if earlier else 1
        path = self._path / f"{number:08}.replay"
        partial = self._path / ".partial"
        try:
            with partial.open("wb") as file:
                _write(file, _pieces(state))
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            _sync_directory(self._path)
            for old in self._files()[:-_FILES_KEPT]:
                old.unlink()
        except OSError as error:
            raise RunError(
                f"Cannot write {path}: {error.strerror}. Free some space, or make the folder "
                "writable. The latest checkpoint is intact."
            ) from error
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()
        return path

    def restore(self, state: State) -> None:
        """Loads the latest checkpoint, if there is one, into the state of a new server."""
        for path in self._files()[-1:]:
            with path.open("rb") as file:
                _restore(state, _read(file, path), path)


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    with contextlib.suppress(OSError):  # Some network file systems cannot.
        os.fsync(descriptor)
    os.close(descriptor)


def _write(file: BinaryIO, pieces: Iterator[Tree]) -> None:
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    file.write(_MARK + _NUMBER.pack(FORMAT))
    for piece in pieces:
        frame = compressor.compress(b"".join(codec.encode(piece)))
        file.write(_NUMBER.pack(len(frame)))
        file.write(frame)


def _read(file: BinaryIO, path: Path) -> Iterator[Tree]:
    """Every piece before the None."""
    try:
        if file.read(len(_MARK)) != _MARK:
            raise ValueError("It does not start as a checkpoint does.")
        (found_format,) = _NUMBER.unpack(file.read(_NUMBER.size))
        while found_format == FORMAT:
            (frame_bytes,) = _NUMBER.unpack(file.read(_NUMBER.size))
            frame = file.read(min(frame_bytes, path.stat().st_size))
            piece = codec.decode(bytearray(zstandard.decompress(frame)))
            if piece is None:
                return
            yield piece
    except (ValueError, struct.error, zstandard.ZstdError, MemoryError) as error:
        raise ConfigError(
            f"The checkpoint {path} is damaged. Move it away to start from the one before it, if "
            "there is one."
        ) from error
    raise ConfigError(
        f"The checkpoint {path} has format {found_format}, and this version of acmelite reads "
        f"format {FORMAT}. Use the version that wrote it."
    )


def _rules(table: Table) -> str:
    """What a restarted table must have kept. Its limiter may change, and keeps its counts."""
    return (
        f"sampler={table.sampler!r}, remover={table.remover!r}, max_size={table.max_size}, "
        f"max_times_sampled={table.max_times_sampled}, "
        f"signature=({signatures.described(table.signature)})"
    )


def _pieces(state: State) -> Iterator[Header | WholeItems | Pages | None]:
    saved_tables = {}
    objects: dict[str, list[Tree]] = {}
    for name, table in state.tables.items():
        table_state, items = table.save()
        is_objects = isinstance(table.items_by_slot(), np.ndarray) and isinstance(items, list)
        objects[name] = items if is_objects else []
        groups = trajectories.by_form(objects[name])
        saved_tables[name] = SavedTable(
            rules=_rules(table),
            state=table_state,
            key_offset=table.key_offset,
            references=[(np.array(slots), rows) for slots, rows in groups],
            columns=None if is_objects else table.items_by_slot(),
        )
    pools = state.store.pools
    yield Header(
        tables=saved_tables,
        forms=state.store.encoded_forms,
        page_counts=[(tuple(kind), pool.numbers.count) for kind, pool in pools.items()],
        receipts={session: (serial, key) for session, (serial, key) in state.receipts.items()},
    )
    for name, items in objects.items():
        yield from _whole_items(name, items)
    yield from _pages(state.store, [item for items in objects.values() for item in items])
    yield None


def _whole_items(table_name: str, items: list[Tree]) -> Iterator[WholeItems]:
    by_slot = {}
    piece_bytes = 0
    for slot, item in enumerate(items):
        if item is None or type(item) is Reference:
            continue
        by_slot[slot] = item
        piece_bytes += sum(getattr(leaf, "nbytes", 0) + 256 for leaf in _leaves(item))
        if piece_bytes >= _PIECE_BYTES:
            yield WholeItems(table=table_name, by_slot=by_slot)
            by_slot = {}
            piece_bytes = 0
    yield WholeItems(table=table_name, by_slot=by_slot)


def _leaves(item: Tree) -> list[Tree]:
    """As `trees.leaves`, for an item whose keys need not be sortable."""
    if isinstance(item, dict):
        item = list(item.values())
    if isinstance(item, (list, tuple)):
        return [leaf for child in item for leaf in _leaves(child)]
    return trees.leaves(item)


def _pages(store: TrajectoryStore, items: list[Tree]) -> Iterator[Pages]:
    for kind, references in store.pages_read_by(items).items():
        pool = store.pools[kind]
        needed = np.flatnonzero(pool.numbers.named_in(references))[1:]  # Every pool has page 0.
        at_once = max(_PIECE_BYTES // kind.page_bytes, 1)
        for start in range(0, len(needed), at_once):
            numbers = needed[start : start + at_once]
            data, ends = pool.storage.export(numbers)
            yield Pages(kind=tuple(kind), numbers=numbers, data=data, ends=ends)


def _check_tables(tables: Mapping[str, Table], saved: dict[str, SavedTable], path: Path) -> None:
    for name, saved_table in saved.items():
        if name not in tables or _rules(tables[name]) != saved_table["rules"]:
            raise ConfigError(
                f"The checkpoint {path} holds table {name!r} with {saved_table['rules']}. Give "
                "the server that table, or another checkpoint_dir."
            )


def _restore(state: State, pieces: Iterator[Tree], path: Path) -> None:
    header: Header = next(pieces)
    _check_tables(state.tables, header["tables"], path)
    store = state.store
    for encoded in header["forms"]:
        store.form_number(encoded)
    for kind, count in header["page_counts"]:
        pool = store.pool(PageKind.from_data(kind))
        pool.reserve(count)
    objects = {name: _references_by_slot(saved) for name, saved in header["tables"].items()}
    for piece in pieces:
        if "table" in piece:
            for slot, item in piece["by_slot"].items():
                objects[piece["table"]][slot] = item
        else:
            storage = store.pool(PageKind.from_data(piece["kind"])).storage
            storage.write(piece["numbers"], Compressed(piece["data"], piece["ends"]))
    for name, saved in header["tables"].items():
        table = state.tables[name]
        table.restore(
            saved["state"], objects[name] if saved["columns"] is None else saved["columns"]
        )
        table.key_offset = saved["key_offset"]
        skip_keys(table)
    store.sweep([item for items in objects.values() for item in items], writers=[])
    for session, (serial, key) in header["receipts"].items():
        state.receipts[session] = Receipt(serial, key)


def skip_keys(table: Table) -> None:
    """Clients may hold keys that an earlier server gave out after its checkpoint, or without one.

    New items would get those very keys, and with them the priorities meant for the old ones.
    """
    table.key_offset += 1 + secrets.randbelow(_MOST_SKIPPED_KEYS)


def _references_by_slot(saved: SavedTable) -> np.ndarray:
    items = np.full(len(saved["state"]["columns"]["keys"]), None, object)
    for slots, rows in saved["references"]:
        items[slots] = trajectories.as_references(rows)
    return items
