"""Nested dicts, lists and tuples, in JAX's order, for the modules that must not import JAX."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

Tree = Any
"""Dicts, lists, tuples and named tuples, nested to any depth, with arrays or plain values inside.

One leaf is a tree too. None is a tree with no leaves.
"""


def like(node: list[Tree] | tuple[Tree, ...], children: Sequence[Tree]) -> Tree:
    """A list, tuple or named tuple of the same type as `node`."""
    return type(node)(*children) if hasattr(node, "_fields") else type(node)(children)


def _map_one(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if isinstance(tree, (list, tuple)):
        return like(tree, [_map_one(function, child) for child in tree])
    if isinstance(tree, dict):
        return {key: _map_one(function, tree[key]) for key in sorted(tree)}
    return None if tree is None else function(tree)


def map_leaves(function: Callable[..., Any], tree: Tree, *rest: Tree) -> Tree:
    """As `jax.tree.map`."""
    if not rest:  # Replay does this for every batch, and it takes half the time without `zip`.
        return _map_one(function, tree)
    if isinstance(tree, dict):
        return {
            key: map_leaves(function, tree[key], *[other[key] for other in rest])
            for key in sorted(tree)
        }
    if isinstance(tree, (list, tuple)):
        siblings = zip(tree, *rest, strict=True)
        return like(tree, [map_leaves(function, *children) for children in siblings])
    return None if tree is None else function(tree, *rest)


def leaves(tree: Tree) -> list[Any]:
    if isinstance(tree, dict):
        return [leaf for key in sorted(tree) for leaf in leaves(tree[key])]
    if isinstance(tree, (list, tuple)):
        return [leaf for child in tree for leaf in leaves(child)]
    return [] if tree is None else [tree]


def unflatten(template: Tree, values: Sequence[Any]) -> Tree:
    """Undoes `leaves`: a tree of the form of `template`, with `values` as its leaves."""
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
