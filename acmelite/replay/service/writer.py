"""Reverb's trajectory writer: steps are appended once, and any number of items read them."""

import itertools
import math
import weakref
from collections.abc import Hashable

import numpy as np

from acmelite import trees
from acmelite.errors import ConfigError
from acmelite.replay import signatures
from acmelite.replay.service import table_info
from acmelite.replay.service.forms import Form, Leaf
from acmelite.replay.service.history import Clock, ColumnHistory, TrajectoryColumn
from acmelite.replay.service.messages import GetServerInfo
from acmelite.replay.service.sending import PendingItem, Sender, Template
from acmelite.replay.service.session import Session, Target, Wait, check_not_forked
from acmelite.trees import Tree
from acmelite.wire import codec

_NUMBERS = (float, int, bool)
_ARRAYS = (np.ndarray, np.generic)

_Value = tuple[ColumnHistory, np.ndarray | np.generic]


class TrajectoryWriter:
    """Makes items of the steps that were appended. `Client.trajectory_writer` gives one.

    A thread sends the items in order. The end of a `with` block waits for them, unless an exception
    ends it. Use one writer per thread.
    """

    def __init__(self, target: Target, num_keep_alive_refs: int) -> None:
        if not (isinstance(num_keep_alive_refs, (int, np.integer)) and num_keep_alive_refs >= 1):
            raise ConfigError(
                f"num_keep_alive_refs={num_keep_alive_refs!r} is not valid. Give the most steps "
                "that an item reaches back, which is 1 or more."
            )
        self._clock = Clock(int(num_keep_alive_refs))
        self._history: Tree = None
        self._column_numbers = itertools.count()
        self._episode_steps = 0
        self._is_step_open = False
        self._signatures: dict[str, Tree] = {}  # By table. They are fetched for the first item.
        self._templates: dict[Hashable, Template] = {}
        self._session = Session(target)
        self._sender = Sender(self._session)
        self._is_closed = False
        self._close_sender = weakref.finalize(self, self._sender.close)

    def __enter__(self) -> "TrajectoryWriter":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None and not self._is_closed:
                self.flush()
        finally:
            self.close()

    def close(self) -> None:
        """Stops sending at once, with a warning if items are not yet confirmed."""
        self._is_closed = True
        self._close_sender()

    def _check_open(self) -> None:
        check_not_forked(self._session.process_id, "trajectory writer")
        if self._is_closed:
            raise ConfigError("This trajectory writer is closed. Ask the client for a new one.")

    @property
    def history(self) -> Tree:
        """A `ColumnHistory` for each leaf that was ever appended, in the structure of the steps."""
        if self._history is None:
            raise ConfigError("The writer has no history yet. Append a step first.")
        return self._history

    @property
    def episode_steps(self) -> int:
        """How many whole steps were appended since `end_episode`."""
        return self._episode_steps

    def append(self, data: Tree, *, partial_step: bool = False) -> None:
        """Copies a step, which is a tree of arrays and numbers. It may leave leaves out, or add new
        ones. After a `partial_step`, the next call adds further leaves to the same step.
        """
        self._check_open()
        step = self._clock.end_step - 1 if self._is_step_open else self._clock.end_step
        values: list[_Value] = []
        history = self._history
        if not _match_known(history, data, values):
            values.clear()
            history = self._match(history, data, (), values)
        if self._is_step_open:
            for column, _ in values:
                if column.end_step > step:
                    raise ConfigError(f"This step already has {column.name}. Give each leaf once.")
        self._history = history
        self._clock.end_step = step + 1
        self._is_step_open = partial_step
        if not partial_step:
            self._episode_steps += 1
        for column, array in values:
            if column.write(step, array):
                column.forget(self._sender.oldest_step(otherwise=self._clock.oldest_step))

    def _match(
        self, history: Tree, data: Tree, path: tuple[Hashable, ...], values: list[_Value]
    ) -> Tree:
        """Pairs each leaf of `data` with its column. Returns the history with any new columns."""
        if data is None:
            return history
        if isinstance(data, dict):
            if history is None or isinstance(history, dict):
                merged = {} if history is None else dict(history)
                for key, child in data.items():
                    merged[key] = self._match(merged.get(key), child, (*path, key), values)
                return merged
        elif isinstance(data, (list, tuple)):
            if history is None:
                history = [None] * len(data)
            if isinstance(history, (list, tuple)) and len(history) == len(data):
                children = [
                    self._match(history[index], child, (*path, index), values)
                    for index, child in enumerate(data)
                ]
                return trees.like(data, children)
        elif history is None or isinstance(history, ColumnHistory):
            array = np.asarray(data)
            column = self._new_column(path, array) if history is None else history
            if array.dtype != column.dtype or array.shape != column.shape:
                first = signatures.Spec(column.kind.step_shape, column.dtype)
                raise ConfigError(
                    f"{column.name} is {signatures.of_item(array)} in this step, and was {first} "
                    "before. Give it the same dtype and shape in every step."
                )
            values.append((column, array))
            return column
        raise ConfigError(
            f"{_name(path)} has another structure in this step than before. Only a dict may gain "
            "or lose entries; elsewhere, give None for what is left out."
        )

    def _new_column(self, path: tuple[Hashable, ...], array: np.ndarray) -> ColumnHistory:
        if not (codec.is_numeric(array.dtype) and array.dtype.isnative and array.size):
            raise ConfigError(
                f"{_name(path)} is {signatures.of_item(array)}. A writer takes numbers, and arrays "
                "of them that are not empty. Use Client.insert for anything else."
            )
        return ColumnHistory(next(self._column_numbers), _name(path), array, self._clock)

    def create_item(self, table: str, priority: float, trajectory: Tree) -> None:
        """Has an item inserted. `trajectory` is a tree of indexed histories, such as
        `{"observation": writer.history["observation"][-40:]}`. It waits only if the items that are
        not yet confirmed have 256 MiB. If it raises, it has made no item.
        """
        self._check_open()
        if not 0 <= priority < math.inf:
            raise ConfigError(
                f"Table {table!r} refuses priority {priority}. Priorities must be finite and not "
                "negative."
            )
        leaves: list[TrajectoryColumn] = []
        key = (table, _outline(trajectory, leaves))
        template = self._templates.get(key)
        if template is None:
            template = self._new_template(table, trajectory, leaves)
            self._templates[key] = template
        starts = [leaf.start for leaf in leaves]
        oldest_step = self._clock.oldest_step
        if min(starts) < oldest_step:
            for leaf in leaves:
                leaf.history.check_alive(leaf.start)
        self._sender.add(PendingItem(template, starts, float(priority), oldest_step))

    def _new_template(
        self, table: str, trajectory: Tree, leaves: list[TrajectoryColumn]
    ) -> Template:
        if not leaves or any(leaf.history.clock is not self._clock for leaf in leaves):
            raise ConfigError("An item needs one leaf or more, all from this writer's history.")
        if not self._signatures:  # No item is pending yet, so the sender leaves the session alone.
            tables = self._session.call(GetServerInfo, Wait("get the tables' signatures"))
            infos = map(table_info.from_data, tables)
            self._signatures = {info.name: info.signature for info in infos}
        if table not in self._signatures:
            raise table_info.no_such_table(table, self._signatures)
        structure = trees.map_leaves(lambda _: 0, trajectory)
        form = Form(structure, [Leaf(leaf.history.kind, leaf.selection) for leaf in leaves])
        signatures.check(table, self._signatures[table], form.specs)
        return Template(table, form, [leaf.history for leaf in leaves])

    def flush(self, block_until_num_items: int = 0, timeout_ms: float | None = None) -> None:
        """Waits until all but that many items are in their tables. After a TimeoutError, the items
        are still on their way.
        """
        self._check_open()
        if block_until_num_items < 0:
            raise ConfigError(f"block_until_num_items={block_until_num_items} must be 0 or more.")
        timeout_seconds = None if timeout_ms is None else timeout_ms / 1000
        self._sender.flush(block_until_num_items, Wait("insert", timeout_seconds))

    def end_episode(self, clear_buffers: bool = True, timeout_ms: float | None = None) -> None:
        """Zeroes `episode_steps`, empties the history if `clear_buffers`, and flushes."""
        self._episode_steps = 0
        self._is_step_open = False
        if clear_buffers:
            self._clock.first_step = self._clock.end_step
        self.flush(timeout_ms=timeout_ms)


def _match_known(history: Tree, data: Tree, values: list[_Value]) -> bool:
    """The quick way for nearly every step: a dict of arrays, each like the one before it."""
    if type(data) is not dict or type(history) is not dict:
        return False
    for key, value in data.items():
        column = history.get(key)
        if type(column) is not ColumnHistory:
            if not _match_known(column, value, values):
                return False
            continue
        if type(value) in _NUMBERS:
            value = np.asarray(value)
        if not isinstance(value, _ARRAYS):
            return False
        if value.dtype != column.dtype or value.shape != column.shape:
            return False
        values.append((column, value))
    return True


def _name(path: tuple[Hashable, ...]) -> str:
    return "history" + "".join(f"[{key!r}]" for key in path)


def _outline(node: Tree, leaves: list[TrajectoryColumn]) -> Hashable:
    """All of a trajectory but where it starts. Its leaves are collected in `trees`' order."""
    if isinstance(node, TrajectoryColumn):
        leaves.append(node)
        return node.history, node.selection
    if isinstance(node, dict):
        return dict, tuple([(key, _outline(node[key], leaves)) for key in sorted(node)])
    if isinstance(node, (list, tuple)):
        return type(node), tuple([_outline(child, leaves) for child in node])
    if node is None:
        return None
    raise ConfigError(
        f"An item's leaf is a {type(node).__name__}. Append the value first, and then index the "
        "writer's history, as in writer.history['reward'][-1]."
    )
