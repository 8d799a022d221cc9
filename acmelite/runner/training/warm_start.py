"""Puts another run's networks into a new learner. Its optimiser and its counts stay new."""

from collections.abc import Mapping

import jax
import numpy as np

from acmelite import trees
from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.experience import Array
from acmelite.runner import jax_setup, plain_trees
from acmelite.runner.storage.origin import Origin
from acmelite.runner.training import learner_state, network_paths
from acmelite.runner.training.learner import CompiledLearner
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree


def _check_same(origin: Origin, there: Mapping[str, Array], here: Mapping[str, Array]) -> None:
    for name in {**here, **there}:
        theirs = learner_state.describe(there.get(name))
        ours = learner_state.describe(here.get(name))
        if theirs != ours:
            record = origin.record
            raise ConfigError(
                f"The networks of {record['given_as']} ({record['agent']} on "
                f"{record['environment']}) do not fit this run: {name} is {theirs} there, and "
                f"{ours} here. Use the same agent, sizes of layers and spaces, or leave out "
                "--init_from."
            )


def _check_policy(origin: Origin, params: Tree) -> None:
    there = dict(trees.named_leaves(origin.params, "params"))
    _check_same(origin, there, dict(trees.named_leaves(params, "params")))


def check_by_tracing(origin: Origin, builder: Builder, spec: EnvironmentSpec) -> None:
    """Refuses a policy that does not fit the configured builder's. It opens no device."""
    learner = plain_trees.learner_of(builder, spec)

    def initial_params(key: Array) -> Tree:
        return learner.policy_params(learner.init(jax_setup.keys_from(key)))

    _check_policy(origin, jax.eval_shape(initial_params, jax.ShapeDtypeStruct((2,), np.uint32)))


def _policy_by_path(origin: Origin, learning: CompiledLearner) -> dict[str, np.ndarray]:
    _check_policy(origin, learning.params())
    arrays = {}
    named = trees.named_leaves(origin.params, "params")
    for path, (name, array) in zip(learning.policy_paths, named, strict=True):
        if path is None:
            raise ConfigError(
                f"This learner's policy_params computes {name}, so it cannot be put back into the "
                "state. Let it return arrays of the state as they are, or leave out --init_from."
            )
        arrays[path] = array
    return arrays


def apply(origin: Origin, learning: CompiledLearner) -> None:
    """`learning` has just been initialised. Target networks start as copies, as in any new run."""
    state = learning.save()
    taken = _policy_by_path(origin, learning)
    others = network_paths.of_other_networks(state, taken)
    there = {f"params{name}": origin.networks.get(name) for name in others}
    _check_same(origin, there, {f"params{name}": state[path] for name, path in others.items()})
    taken |= {path: origin.networks[name] for name, path in others.items()}
    for path, array in taken.items():
        state[path] = array
        target = network_paths.of_target(path)
        if target is not None and target in state and state[target].shape == array.shape:
            state[target] = array
    learning.restore(state)
