"""One greedy step of a saved policy in one environment, as a traced program.

All that the policy remembers is in a `State`, which is zeros at the start of an episode.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acmelite import masks, specs, trees
from acmelite.builder import Policy
from acmelite.errors import ConfigError
from acmelite.experience import Array, MaskedObservation, PolicyInput
from acmelite.export.translation import programs
from acmelite.runner import jax_setup, plain_trees
from acmelite.runner.evaluation.saved_policy import Stored
from acmelite.trees import Tree


class State(NamedTuple):
    started: Array  # The episode has had a step.
    frames: Array | None  # [H, W, frame_stack - 1]: the frames before this one, oldest first.
    carry: Tree


class Inputs(NamedTuple):
    """As the agent has them, with no batch axis."""

    observation: Tree
    action_mask: Array | None
    reward: Array
    state: State
    key: Array


class Outputs(NamedTuple):
    action: Tree
    state: State


class PolicyStep(NamedTuple):
    """`program` maps the leaves of `Inputs` to those of the action and the state that counts."""

    program: programs.Program
    zeros: Inputs
    is_read: Inputs  # For each leaf, whether an action, now or later, depends on it.


def _act(stored: Stored, policy: Policy, inputs: Inputs) -> Outputs:
    """The policy gets a batch of one."""
    observation = inputs.observation
    frames = inputs.state.frames
    if frames is not None:
        observation = jnp.concatenate([frames, observation[..., None]], axis=-1)
        frames = observation[..., 1:]
    if inputs.action_mask is not None:
        observation = MaskedObservation(observation, inputs.action_mask)
    first = ~inputs.state.started
    carry = jax.tree.map(
        lambda initial, later: jnp.where(first, initial, later[None]),
        policy.initial_carry(1),
        inputs.state.carry,
    )
    environments = stored.builder.make_rollout().num_environments
    seen = PolicyInput(
        observation=observation,
        reward=inputs.reward,
        first=first,
        environment_index=jnp.int32(environments - 1),
        environment_step=jnp.int32(stored.actor_steps // environments),
    )
    action, _, carry = policy.act(
        jax.tree.map(jnp.asarray, stored.params),
        carry,
        jax.tree.map(lambda leaf: leaf[None], seen),
        jax_setup.keys_from(inputs.key[None]),
    )
    action = trees.map_leaves(lambda spec, x: x[0].astype(spec.dtype), stored.spec.action, action)
    return Outputs(action, State(jnp.array(True), frames, jax.tree.map(lambda x: x[0], carry)))


def _zeros(spec: specs.EnvironmentSpec, policy: Policy) -> Inputs:
    observation = specs.zeros(masks.without(spec.observation))
    frames = None
    if spec.frame_stack > 1:
        frames = np.zeros((*observation.shape, spec.frame_stack - 1), observation.dtype)
    carry = jax.eval_shape(lambda: policy.initial_carry(1))
    carry = jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), carry)
    return Inputs(
        observation=observation,
        action_mask=specs.zeros(spec.action_mask),
        reward=np.zeros((), np.float32),
        state=State(np.zeros((), bool), frames, carry),
        key=np.zeros(2, np.uint32),
    )


def _without_unread_state(program: programs.Program, zeros: Inputs, action: Tree) -> PolicyStep:
    """State counts if the action depends on it, or if state that counts does."""
    is_action = [True] * len(trees.leaves(action))
    counts = [False] * len(trees.leaves(zeros.state))
    while True:
        is_read = trees.unflatten(zeros, program.inputs_read_for(is_action + counts))
        if trees.leaves(is_read.state) == counts:
            return PolicyStep(program.keeping(is_action + counts), zeros, is_read)
        counts = trees.leaves(is_read.state)


def trace(stored: Stored) -> PolicyStep:
    greedy = stored.builder.for_greedy_actions()
    builder = stored.builder.for_evaluation() if greedy is None else greedy
    policy = plain_trees.policy_of(builder, stored.spec)
    zeros = _zeros(stored.spec, policy)
    program = programs.trace(functools.partial(_act, stored, policy), zeros)
    step = _without_unread_state(program, zeros, stored.spec.action)
    if greedy is None and step.is_read.key:
        raise ConfigError(
            f"The policy of {builder.name} draws random numbers, and an exported model takes the "
            "greedy action. Give its builder a for_greedy_actions method."
        )
    return step
