"""A digest of what an agent's policy and step compute. It sees changes that no name shows."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from acmelite import specs
from acmelite.builder import Builder
from acmelite.experience import Batch, PolicyInput
from acmelite.runner import jax_setup, plain_trees
from acmelite.runner.training import steps

_FUNCTION_NAME = re.compile(r'@(?:"[^"]*"|[\w.$-]+)(?=\(| attributes)')


def _text(function: Callable[..., Any], *arguments: Any) -> str:
    """The program in XLA's language. A function that is only renamed gives the same text."""
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",))
    return _FUNCTION_NAME.sub("@", lowered.as_text())


def digest(builder: Builder, spec: specs.EnvironmentSpec, batch: Batch) -> str:
    """`batch` has the shapes of one batch. Nothing is compiled or computed."""
    policy, learner = plain_trees.policy_of(builder, spec), plain_trees.learner_of(builder, spec)
    key, keys = np.zeros(2, np.uint32), np.zeros((1, 2), np.uint32)
    number, reward, first = np.zeros(1, np.int32), np.zeros(1, np.float32), np.zeros(1, bool)
    inputs = PolicyInput(specs.zeros(spec.agent_observation, 1), reward, first, number, number)

    def act(state: Any, inputs: PolicyInput, keys: Any) -> Any:
        params, carry = learner.policy_params(state), policy.initial_carry(1)
        return policy.act(params, carry, inputs, jax_setup.keys_from(keys))

    state = jax.eval_shape(lambda key: learner.init(jax_setup.keys_from(key)), key)
    step = _text(lambda state, batch: steps.one_step(learner, state, batch), state, batch)
    return hashlib.sha256((step + _text(act, state, inputs, keys)).encode()).hexdigest()[:16]
