"""A table's signature: the structure, shapes and dtypes that each of its items must have."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from acmelite import trees
from acmelite.errors import ConfigError
from acmelite.trees import Tree


@dataclasses.dataclass(frozen=True, init=False)
class Spec:
    """A leaf of a table's signature. None in `shape` admits any length."""

    shape: tuple[int | None, ...]
    dtype: np.dtype

    def __init__(self, shape: Sequence[int | None], dtype: DTypeLike) -> None:
        lengths = tuple(None if length is None else int(length) for length in shape)
        object.__setattr__(self, "shape", lengths)
        object.__setattr__(self, "dtype", np.dtype(dtype))

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def admits(self, other: "Spec") -> bool:
        if self.dtype != other.dtype or len(self.shape) != len(other.shape):
            return False
        lengths = zip(self.shape, other.shape, strict=True)
        return all(wanted in (None, given) for wanted, given in lengths)


def from_specs(specs: Tree) -> Tree:
    """A tree of `Spec`, from one of anything with a shape and a dtype, such as dm_env's specs."""
    for name, leaf in trees.named_leaves(specs, "signature"):
        if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            raise ConfigError(
                f"{name} is {leaf!r}, which has no shape and dtype. Give replay.Spec(shape, dtype)."
            )
    return trees.map_leaves(lambda leaf: Spec(leaf.shape, leaf.dtype), specs)


def of_item(item: Tree) -> Tree:
    return from_specs(trees.map_leaves(np.asarray, item))


def of_rows(columns: Tree) -> Tree:
    return trees.map_leaves(lambda column: Spec(column.shape[1:], column.dtype), columns)


def described(signature: Tree) -> str:
    return ", ".join(f"{name} of {spec}" for name, spec in trees.named_leaves(signature, "item"))


def check(table_name: str, signature: Tree, item_specs: Tree) -> None:
    """Refuses an item that does not fit the signature. A signature of None admits any."""
    if signature is None:
        return
    wanted = dict(trees.named_leaves(signature, "item"))
    given = dict(trees.named_leaves(item_specs, "item"))
    for name in wanted | given:
        if name not in given:
            fault = f"{name} is missing"
        elif name not in wanted:
            fault = f"{name} is not part of it"
        elif not wanted[name].admits(given[name]):
            fault = f"{name} is {given[name]}"
        else:
            continue
        raise ConfigError(
            f"An item does not fit the signature of table {table_name!r}: {fault}. Give "
            f"{described(signature)}."
        )
