"""Puts the ONNX model together: the inputs, the policy's step and the outputs."""

import functools
from importlib import metadata

import onnx

from acmelite import masks, trees
from acmelite.export import boundary, policy_step
from acmelite.export.normalization import Normalization
from acmelite.export.translation import programs
from acmelite.export.translation.graph import Graph, Operand
from acmelite.runner.evaluation.saved_policy import Stored
from acmelite.trees import Tree

REWARD = "reward"
STATE = "state"
NEXT = "next_"  # Before the name of an input, it names the output that the next call gives there.

_FORMAT = 1  # Of the inputs' and the outputs' names and meanings.


def _add_observation(graph: Graph, stored: Stored, normalization: Normalization | None) -> Tree:
    spec = masks.without(stored.spec.observation)
    names = boundary.names_of(spec, "observation")
    observation = trees.map_leaves(functools.partial(boundary.add_observation, graph), names, spec)
    if normalization is None:
        return observation
    mean, deviation = normalization
    return programs.translate(graph, lambda x: (x - mean) / deviation, observation)


def build(stored: Stored, normalization: Normalization | None) -> onnx.ModelProto:
    step = policy_step.trace(stored)
    graph = Graph()

    def input_if_read(name: str, zeros: Operand, is_read: bool) -> Operand:
        return graph.converted(graph.add_input(name, zeros), zeros) if is_read else zeros

    observation = _add_observation(graph, stored, normalization)
    state_names = boundary.names_of(step.zeros.state, STATE)
    inputs = policy_step.Inputs(
        observation=observation,
        action_mask=boundary.add_action_mask(graph, stored.spec, observation),
        reward=input_if_read(REWARD, step.zeros.reward, step.is_read.reward),
        state=trees.map_leaves(input_if_read, state_names, step.zeros.state, step.is_read.state),
        key=step.zeros.key,
    )
    results = iter(programs.add_program(graph, step.program, trees.leaves(inputs)))

    action_names = boundary.names_of(stored.spec.action, "action")
    for name, spec in zip(*map(trees.leaves, (action_names, stored.spec.action)), strict=True):
        boundary.add_action(graph, name, spec, next(results))
    state = map(trees.leaves, (state_names, step.zeros.state, step.is_read.state))
    for name, zeros, is_read in zip(*state, strict=True):
        if is_read:
            graph.add_output(NEXT + name, graph.batched(next(results)), zeros)
    return _labelled(graph.model("policy"), stored)


def _labelled(model: onnx.ModelProto, stored: Stored) -> onnx.ModelProto:
    model.producer_name = "acmelite"
    model.producer_version = metadata.version("acmelite")
    properties = {
        "format_version": _FORMAT,
        "agent": stored.config["agent"],
        "environment": stored.config["environment"]["name"],
        "actor_steps": stored.actor_steps,
    }
    onnx.helper.set_model_props(model, {name: str(value) for name, value in properties.items()})
    return model
