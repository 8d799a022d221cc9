"""Nested dicts, lists and tuples, in JAX's order, for the modules that must not import JAX."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

Tree = Any


def like(node: list[Any] | tuple[Any, ...], children: Sequence[Any]) -> Any:
    """A list, tuple or named tuple of the same type as `node`."""
    return type(node)(*children) if hasattr(node, "_fields") else type(node)(children)


def _map_one(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if isinstance(tree, (list, tuple)):
        return like(tree, [_map_one(function, child) for child in tree])
    if isinstance(tree, dict):
        return {key: _map_one(function, tree[key]) for key in sorted(tree)}
    return None if tree is None else function(tree)


def map_leaves(function: Callable[..., Any], tree: Tree, *rest: Tree) -> Tree:
    if not rest:  # Replay does this for every batch, and it takes half the time without `zip`.
        return _map_one(function, tree)
    if isinstance(tree, dict):
        return {k: map_leaves(function, tree[k], *(r[k] for r in rest)) for k in sorted(tree)}
    if isinstance(tree, (list, tuple)):
        return like(tree, [map_leaves(function, *row) for row in zip(tree, *rest, strict=True)])
    return None if tree is None else function(tree, *rest)


def leaves(tree: Tree) -> list[Any]:
    if isinstance(tree, dict):
        return [leaf for key in sorted(tree) for leaf in leaves(tree[key])]
    if isinstance(tree, (list, tuple)):
        return [leaf for child in tree for leaf in leaves(child)]
    return [] if tree is None else [tree]


def unflatten(template: Tree, values: Sequence[Any]) -> Tree:
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), template)


def named_leaves(tree: Tree, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf with the expression that reaches it from `name`."""
    if isinstance(tree, dict):
        for key in sorted(tree):
            yield from named_leaves(tree[key], f"{name}[{key!r}]")
    elif isinstance(tree, (list, tuple)):
        for index, child in enumerate(tree):
            yield from named_leaves(child, f"{name}[{index}]")
    elif tree is not None:
        yield name, tree


def nbytes(tree: Tree) -> int:
    return sum(leaf.nbytes for leaf in leaves(tree))
