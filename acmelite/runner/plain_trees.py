"""Lets parameters and carries be classes that are registered with JAX, as Flax's and Equinox's are.

Sockets and checkpoints carry only dicts, lists and tuples. Any other tree travels as its leaves,
and the side that needs it finds its structure by tracing the code that makes it.
"""

import functools
from collections.abc import Callable

import jax

from acmelite import trees
from acmelite.builder import Builder, Learner, LearnerOutput, Policy, SlicedStep
from acmelite.experience import Array, Batch, PolicyInput, Trajectory
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

_LEAVES = "leaves of a registered tree"


def _flattened(tree: Tree) -> Tree:
    is_plain = jax.tree_util.all_leaves(trees.leaves(tree))
    return tree if is_plain else {_LEAVES: jax.tree.leaves(tree)}


def _restored(tree: Tree, make: Callable[[], Tree]) -> Tree:
    """Undoes `_flattened`. `make` builds a tree of the same structure, and is only traced."""
    if not (isinstance(tree, dict) and _LEAVES in tree):
        return tree
    return jax.tree.unflatten(jax.tree.structure(jax.eval_shape(make)), tree[_LEAVES])


def policy_of(builder: Builder, spec: EnvironmentSpec) -> Policy:
    """The builder's policy, with its parameters and its carry as plain trees."""
    policy = builder.make_policy(spec)

    def initial_params() -> Tree:
        learner = builder.make_learner(spec)
        return learner.policy_params(learner.init(jax.random.key(0)))

    def act(params: Tree, carry: Tree, inputs: PolicyInput, keys: Array) -> tuple[Tree, Tree, Tree]:
        params = _restored(params, initial_params)
        carry = _restored(carry, lambda: policy.initial_carry(1))
        action, extras, carry = policy.act(params, carry, inputs, keys)
        return action, extras, _flattened(carry)

    return Policy(act, lambda size: _flattened(policy.initial_carry(size)))


def learner_of(builder: Builder, spec: EnvironmentSpec) -> Learner:
    """The builder's learner, which takes carries and gives parameters as plain trees."""
    learner = builder.make_learner(spec)

    def with_own_carry(
        function: Callable[[Tree, Batch], LearnerOutput], state: Tree, batch: Batch
    ) -> LearnerOutput:
        if isinstance(batch.data, Trajectory):
            carry = _restored(batch.data.carry, lambda: builder.make_policy(spec).initial_carry(1))
            batch = batch._replace(data=batch.data._replace(carry=carry))
        return function(state, batch)

    step = learner.step
    if isinstance(step, SlicedStep):
        step = step._replace(gradient=functools.partial(with_own_carry, step.gradient))
    else:
        step = functools.partial(with_own_carry, step)
    return Learner(learner.init, step, lambda state: _flattened(learner.policy_params(state)))
