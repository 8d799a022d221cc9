"""What a replay client and its server say to each other. They take turns, and the client starts."""

from typing import NamedTuple, TypedDict

import numpy as np

from acmelite.replay.frames import Compressed
from acmelite.replay.service.forms import PageKind
from acmelite.trees import Tree

VERSION = 1


class Hello(NamedTuple):
    """The first message of a connection. Its result is a `Welcome`."""

    version: int
    session: str  # Names the client, through all of its connections.


class Welcome(NamedTuple):
    last_write: int  # The serial number of the session's latest write that the server holds.
    max_message_bytes: int


# Operations that write. A session numbers these, so that one that it sends again is done once.


class Insert(NamedTuple):
    """Its result is the item's key."""

    serial: int
    table: str
    item: Tree
    priority: float


class MutatePriorities(NamedTuple):
    serial: int
    table: str
    keys: np.ndarray
    priorities: np.ndarray
    deletes: np.ndarray


class Reset(NamedTuple):
    serial: int
    table: str


class NewPages(NamedTuple):
    """Pages of a writer's column. One that was not yet full may come again, with more steps."""

    column: int
    kind: PageKind
    indexes: list[int]  # Page `i` starts with the writer's step `i * page_steps`.
    content: np.ndarray | Compressed


class NewItems(NamedTuple):
    """Items that follow one another, and have the same table, form and columns."""

    table: str
    form: bytes
    columns: list[int]  # For each leaf.
    starts: np.ndarray  # [N, leaves] The writer's step at which each leaf starts.
    priorities: np.ndarray  # [N]


class WriteItems(NamedTuple):
    """Each item has a serial number of its own. The result is a `Written`."""

    first_serial: int
    oldest_step: int  # No item from here on reads a step before it.
    pages: list[NewPages]
    items: list[NewItems]


class Written(NamedTuple):
    last_serial: int  # The items up to this one are in their tables.
    status: str  # Of the table whose limiter holds up the next one, or empty.


# Operations that read.


class Draw(NamedTuple):
    """Its result is a `Drawn`. Draws are numbered too, apart from writes."""

    serial: int
    table: str
    item_count: int
    is_batch: bool


class PagedSteps(NamedTuple):
    """A leaf that is still compressed. Each page is here once, however many items read it."""

    pages: Compressed
    addresses: np.ndarray  # [N, ...] Of each item's steps, as if the pages counted from 1.


class Trajectories(NamedTuple):
    """The drawn items that have one form."""

    form: bytes
    places: list[int]  # Of the items within the draw.
    leaves: list[np.ndarray | PagedSteps]


class Drawn(NamedTuple):
    keys: np.ndarray
    probabilities: np.ndarray
    table_sizes: np.ndarray
    priorities: list[float]  # This and the next are empty for a batch.
    times_sampled: list[int]
    whole_items: dict[int, Tree]  # Those that no writer made, by their place within the draw.
    trajectories: list[Trajectories]


class GetCounts(NamedTuple):
    """Its result is a `Counts`."""

    table: str


class Counts(TypedDict):
    size: int
    inserts: int
    samples: int


class GetServerInfo(NamedTuple):
    """Its result is a list of `TableInfo`, each as `table_info.to_data` gives it."""


class Checkpoint(NamedTuple):
    """Its result is the file's path."""


Write = Insert | MutatePriorities | Reset
Operation = Write | WriteItems | Draw | GetCounts | GetServerInfo | Checkpoint


class Request(NamedTuple):
    operation: Operation
    patience_seconds: float  # How long the server may wait for the limiter before it replies.


class Done(NamedTuple):
    result: Tree  # Each operation says which.


class Blocked(NamedTuple):
    """The limiter did not admit the operation in time. The client may ask again."""

    status: str


class Failed(NamedTuple):
    """An error, as `errors.pack` gives it."""

    kind: str
    message: str


Reply = Done | Blocked | Failed
