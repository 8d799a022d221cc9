"""Finds the networks among the arrays of a learner's state, by the paths of `learner_state`.

The policy's arrays are found by tracing, so that works for any learner. Other networks and target
networks are known by the names that `agents.base.State` gives them.
"""

import re
from collections.abc import Callable, Collection

import jax

from acmelite import trees
from acmelite.trees import Tree

# Wrappers nest their agent's state in dicts.
_PARAMETER = re.compile(r"(?P<wrappers>(\[[^\]]*\])*)\.params(?P<name>([.\[].*)?)")


def of_policy(policy_params: Callable[[Tree], Tree], state: Tree) -> list[str | None]:
    """The path of each of the policy's arrays. One that is computed from the state has None."""
    found: list[str | None] = []

    def trace(traced: Tree) -> None:
        leaves = jax.tree_util.tree_leaves_with_path(traced)
        paths = {id(leaf): jax.tree_util.keystr(path) for path, leaf in leaves}
        found.extend(paths.get(id(leaf)) for leaf in trees.leaves(policy_params(traced)))

    jax.eval_shape(trace, state)
    return found


def of_parameters(paths: Collection[str]) -> dict[str, str]:
    """The paths of all trained parameters, by names that do not depend on any wrapper."""
    matches = filter(None, map(_PARAMETER.fullmatch, paths))
    return {match["name"]: match.string for match in matches}


def of_other_networks(paths: Collection[str], policy: Collection[str | None]) -> dict[str, str]:
    """As `of_parameters`, without those of the policy."""
    return {name: path for name, path in of_parameters(paths).items() if path not in policy}


def of_target(path: str) -> str | None:
    """Where a target network would have its copy of that parameter."""
    match = _PARAMETER.fullmatch(path)
    return f"{match['wrappers']}.target{match['name']}" if match else None
