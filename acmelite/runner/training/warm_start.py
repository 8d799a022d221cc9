"""Puts another run's networks into a new learner. Its optimiser and its counts stay new."""

import re
from collections.abc import Collection, Mapping

import jax
import numpy as np

from acmelite import trees
from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.experience import Array
from acmelite.runner import jax_setup, plain_trees
from acmelite.runner.monitoring import events
from acmelite.runner.storage.origin import Origin
from acmelite.runner.training import learner_state, network_paths
from acmelite.runner.training.learner import CompiledLearner
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

_ONLINE_AGENTS_THAT_FIT = {
    "bc": "td3 and d4pg, if its action is continuous",
    "cql": "dqn if its action is discrete, and sac if not",
    "td3_bc": "td3",
    "crr": "sac",
}
_PART = re.compile(r"(\[[^\]]*\])?")  # The first key in a parameter's name, such as ['critic'].


def _check_same(origin: Origin, there: Mapping[str, Array], here: Mapping[str, Array]) -> None:
    for name in {**here, **there}:
        theirs = learner_state.describe(there.get(name))
        ours = learner_state.describe(here.get(name))
        if theirs != ours:
            record = origin.record
            cure = (
                "Use the same agent and spaces, and take that run's sizes of layers with --config. "
                "Or leave out --init_from."
            )
            if fitting := _ONLINE_AGENTS_THAT_FIT.get(record["agent"]):
                cure = (
                    f"A run of {record['agent']} fits {fitting}, with the same sizes of layers and "
                    "spaces. Check the agent and --env_name, or leave out --init_from."
                )
            raise ConfigError(
                f"The networks of {record['given_as']} ({record['agent']} on "
                f"{record['environment']}) do not fit this run: {name} is {theirs} there, and "
                f"{ours} here. {cure}"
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


def _part_of(name: str) -> str:
    match = _PART.match(name)
    assert match is not None
    return match[0]


def _parts_left_new(origin: Origin, others: Collection[str]) -> set[str]:
    """An offline run may lack whole parts of the learner that follows it, as BC lacks a critic."""
    if not origin.is_offline:
        return set()
    return set(map(_part_of, others)) - set(map(_part_of, origin.networks))


def apply(origin: Origin, learning: CompiledLearner) -> None:
    """`learning` has just been initialised. Target networks start as copies, as in any new run."""
    state = learning.save()
    taken = _policy_by_path(origin, learning)
    others = network_paths.of_other_networks(state, taken)
    if new_parts := _parts_left_new(origin, others):
        others = {name: path for name, path in others.items() if _part_of(name) not in new_parts}
        listed = " and no ".join(sorted(part.strip("[']") for part in new_parts))
        events.notify(f"{origin.record['given_as']} has no {listed}. This run's is new.")
    # A layer that only the origin has, such as a critic's normalisation, is a misfit too.
    unknown = origin.networks.keys() - network_paths.of_parameters(state).keys()
    parts = set(map(_part_of, others))
    names = [*others, *sorted(name for name in unknown if _part_of(name) in parts)]
    there = {f"params{name}": origin.networks.get(name) for name in names}
    _check_same(origin, there, {f"params{name}": state[path] for name, path in others.items()})
    taken |= {path: origin.networks[name] for name, path in others.items()}
    for path, array in taken.items():
        state[path] = array
        target = network_paths.of_target(path)
        if target is not None and target in state and state[target].shape == array.shape:
            state[target] = array
    learning.restore(state)
