"""What `Client.server_info` says of a table."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

from acmelite import errors, trees
from acmelite.replay.rate_limiters import RateLimiter
from acmelite.replay.signatures import Spec
from acmelite.replay.table import Table
from acmelite.trees import Tree
from acmelite.wire import codec


class TableInfo(NamedTuple):
    """A table's rules and counts."""

    name: str
    sampler: str  # Such as "Prioritized(exponent=0.6)".
    remover: str
    max_size: int
    max_times_sampled: int
    rate_limiter: RateLimiter  # With samples_per_insert, min_size_to_sample, min_diff and max_diff.
    signature: Tree  # Of `Spec`, or None.
    current_size: int
    inserts: int  # Since the table was made or reset, as the limiter counts them.
    samples: int


def to_data(table: Table) -> Tree:
    """The table's `TableInfo`, with nothing in it that a message cannot hold."""
    structure = trees.map_leaves(lambda _: 0, table.signature)
    specs = [(spec.shape, spec.dtype.name) for spec in trees.leaves(table.signature)]
    return TableInfo(
        name=table.name,
        sampler=repr(table.sampler),
        remover=repr(table.remover),
        max_size=table.max_size,
        max_times_sampled=table.max_times_sampled,
        rate_limiter=table.rate_limiter,
        signature=(structure, specs),
        current_size=len(table),
        inserts=table.inserts,
        samples=table.samples,
    )._asdict() | {"rate_limiter": dataclasses.astuple(table.rate_limiter)}


def from_data(data: Tree) -> TableInfo:
    structure, specs = data["signature"]
    leaves = [Spec(shape, codec.dtype_named(name)) for shape, name in specs]
    return TableInfo(**data)._replace(
        rate_limiter=RateLimiter(*data["rate_limiter"]),
        signature=trees.unflatten(structure, leaves),
    )


def no_such_table(name: str, known: Collection[str]) -> errors.ConfigError:
    hint = errors.did_you_mean(str(name), known)
    names = ", ".join(map(repr, known))
    return errors.ConfigError(f"There is no table {name!r}. {hint}The server has {names}.")
