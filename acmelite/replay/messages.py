"""What a replay client and its server say to each other."""

from typing import NamedTuple, TypedDict

from acmelite.replay.table import Sample
from acmelite.trees import Tree


class Insert(NamedTuple):
    item: Tree
    priority: float


class GetSamples(NamedTuple):
    batch_size: int


class UpdatePriorities(NamedTuple):
    priorities: dict[int, float]  # By key.


class GetInfo(NamedTuple):
    """Asks for a `TableInfo`."""


Operation = Insert | GetSamples | UpdatePriorities | GetInfo


class Request(NamedTuple):
    table: str
    operation: Operation
    patience_seconds: float  # How long the server may wait for the limiter before it replies.


class TableInfo(TypedDict):
    size: int
    inserts: int
    samples: int


Result = int | list[Sample] | TableInfo | None
"""A new item's key, the samples, or the information. An update of priorities has no result."""


class Done(NamedTuple):
    result: Result


class Blocked(NamedTuple):
    """The limiter did not admit the operation in time. The client may ask again."""

    status: str


class Failed(NamedTuple):
    """An error, as `errors.pack` gives it."""

    kind: str
    message: str


Reply = Done | Blocked | Failed
