"""Runs a model under onnxruntime beside the policy that it was made from, before it is written."""

from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from dm_env import specs as dm_specs

from acmelite import masks, specs, trees
from acmelite.environments import spaces
from acmelite.errors import RunError
from acmelite.export import boundary, ports
from acmelite.export.model import NEXT, REWARD, STATE
from acmelite.export.normalization import Normalization
from acmelite.runner.evaluation.saved_policy import Stored
from acmelite.runner.evaluation.trained_policy import TrainedPolicy
from acmelite.trees import Tree

EPISODES = 32
STEPS = 6  # More than a stack has frames.

# Rounding may decide between two actions that are almost equally good, and the rest of that episode
# may then differ too.
_MOST_EPISODES_THAT_DIFFER = 1
_TOLERANCE = 1e-3
_LARGEST_REAL_BOUND = 1e30
_ERRORS_ONLY = 3


class _Step(NamedTuple):
    """Of all the episodes, in the environment's own spaces. Every leaf is [EPISODES, ...]."""

    observation: Tree
    action_mask: np.ndarray | None
    reward: np.ndarray


def _random_values(generator: np.random.Generator, spec: dm_specs.Array) -> np.ndarray:
    space = spaces.space_of(spec)
    low, high = specs.limits(spec)
    shape = (EPISODES, *spec.shape)
    if spec.dtype.kind != "f":
        values = generator.integers(low, high, shape, spec.dtype, endpoint=True)
        return spaces.to_actions(space, values)  # It suits the members of any space.
    low, high = low.astype(np.float64), high.astype(np.float64)
    is_bounded = np.maximum(abs(low), abs(high)) < _LARGEST_REAL_BOUND
    uniform = generator.uniform(np.where(is_bounded, low, 0), np.where(is_bounded, high, 1), shape)
    normal = np.clip(generator.normal(size=shape), low, high)
    return np.where(is_bounded, uniform, normal).astype(space.dtype)


def _random_mask(generator: np.random.Generator, action: Tree) -> np.ndarray:
    """Each element of the action has a legal value."""
    draws = [generator.random((EPISODES, count)) for count in masks.choice_counts(action)]
    return np.concatenate([x >= x.mean(axis=1, keepdims=True) for x in draws], axis=1)


def _random_step(generator: np.random.Generator, spec: specs.EnvironmentSpec) -> _Step:
    own = masks.without(spec.observation)
    observation = trees.map_leaves(lambda leaf: _random_values(generator, leaf), own)
    reward = generator.normal(size=EPISODES).astype(np.float32)
    if spec.action_mask is None:
        return _Step(observation, None, reward)
    mask = _random_mask(generator, spec.action)
    places = boundary.mask_places(spec)
    if places is None:
        return _Step(observation, mask, reward)
    parts = trees.leaves(observation[masks.KEY])
    ends = np.cumsum([part[0].size for part in parts])
    entry = np.ones((EPISODES, ends[-1]), bool)
    entry[:, places] = mask
    for part, values in zip(parts, np.split(entry, ends[:-1], axis=1), strict=True):
        part[...] = values.reshape(part.shape)
    return _Step(observation, None, reward)


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _ERRORS_ONLY
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)


def _models_actions(
    model: onnx.ModelProto, steps: list[_Step], normalization: Normalization | None
) -> list[list[np.ndarray]]:
    """By step, then by array of the action. All episodes are one batch."""
    session = _session(model)
    state = {
        port.name: np.zeros((EPISODES, *port.shape), port.dtype)
        for port in ports.read(model.graph.input)
        if port.name.startswith(STATE)
    }
    actions = []
    for step in steps:
        observation = step.observation
        if normalization is not None:
            observation = normalization.mean + normalization.deviation * observation
        names = boundary.names_of(observation, "observation")
        values = dict(zip(trees.leaves(names), trees.leaves(observation), strict=True))
        values |= {masks.KEY: step.action_mask, REWARD: step.reward, **state}
        results = session.run(None, {each.name: values[each.name] for each in model.graph.input})
        outputs = dict(zip((each.name for each in model.graph.output), results, strict=True))
        state = {name: outputs.pop(NEXT + name) for name in state}
        actions.append(list(outputs.values()))
    return actions


def _are_close(models: np.ndarray, policys: Tree) -> bool:
    if models.dtype.kind != "f":
        return np.array_equal(models, policys)
    scale = max(np.abs(policys).max(initial=0), 1)
    return np.allclose(models, policys, rtol=0, atol=_TOLERANCE * scale)


def _agrees(
    policy: TrainedPolicy, episode: int, steps: list[_Step], actions: list[list[np.ndarray]]
) -> bool:
    policy.reset()
    for step, models in zip(steps, actions, strict=True):
        own = trees.map_leaves(lambda leaf: leaf[episode], step)
        action = policy.act(own.observation, reward=own.reward, action_mask=own.action_mask)
        pairs = zip(models, trees.leaves(action), strict=True)
        if not all(_are_close(np.asarray(batch[episode]), leaf) for batch, leaf in pairs):
            return False
    return True


def verify(model: onnx.ModelProto, stored: Stored, normalization: Normalization | None) -> None:
    """On random members of the observation space, so that it needs no environment."""
    generator = np.random.default_rng(0)
    steps = [_random_step(generator, stored.spec) for _ in range(STEPS)]
    try:
        onnx.checker.check_model(model, full_check=True)
        actions = _models_actions(model, steps, normalization)
    except Exception as error:  # The errors of these libraries have no common base.
        raise RunError(
            f"onnxruntime cannot run the model, so it was not written: {error}\n"
            "Upgrade onnxruntime, or act with acmelite.load_policy."
        ) from error
    policy = TrainedPolicy(stored, seed=0, greedy=True)
    differing = sum(not _agrees(policy, episode, steps, actions) for episode in range(EPISODES))
    if differing > _MOST_EPISODES_THAT_DIFFER:
        raise RunError(
            f"The model acts differently from the policy in {differing} of {EPISODES} trials, so "
            "it was not written. A greedy policy of your own must depend neither on its keys nor "
            "on environment_step. If it does not, this is a fault of acmelite's: act with "
            "acmelite.load_policy."
        )
