"""The usual actions and observations take short cuts, which must change no value and no check."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from acmelite import environments
from acmelite.errors import SpecError

VECTOR = Box(-9, 9, (2,), np.float64)


class Scripted(gymnasium.Env):
    """Answers every step with the given values, and adds its action to `received`."""

    def __init__(self, observation_space, action_space, observation, reward, received):
        self.observation_space = observation_space
        self.action_space = action_space
        self._result = observation, reward, False, False, {}
        self._received = received

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        self._received.append(action)
        return self._result


def step_two(space=VECTOR, observation=(0, 0), reward=0, action_space=None, actions=None):
    """One step of two environments, and the actions that they received."""
    received = []
    action_space = Discrete(2) if action_space is None else action_space
    actions = np.zeros(2, np.int32) if actions is None else actions
    factory = environments.from_gymnasium(
        lambda: Scripted(space, action_space, observation, reward, received)
    )
    return factory.create(range(4, 6)).advance(actions, {}), received


@pytest.mark.parametrize(
    ("space", "actions", "expected"),
    [
        (Discrete(3, start=-1), np.int32([0, 2]), [-1, 1]),
        (Box(-1, 2, (2,)), np.float32([[-3, 0], [1, 5]]), [[-1, 0], [1, 2]]),
        (Box(-1, 2, (1,), np.float64), np.float32([[0.5], [5]]), [[0.5], [2]]),
        (Box(-1, 2, ()), np.float32([0.5, 5]), [0.5, 2]),
        (Box(2**40, 2**40 + 9, (1,), np.int64), np.int32([[0], [3]]), [[2**40], [2**40 + 3]]),
    ],
)
def test_each_environment_gets_its_action_as_a_member_of_its_space(space, actions, expected):
    _, received = step_two(action_space=space, actions=actions)
    assert np.array(received).tolist() == expected
    for action in received:
        if isinstance(space, Discrete):
            assert type(action) is int
        else:
            assert type(action) is np.ndarray and action.dtype == space.dtype
            assert not np.shares_memory(action, actions)  # The environment may write to it.


def test_a_tree_of_actions_is_split_by_environment():
    space = Dict({"gear": Discrete(3, start=1)})
    _, received = step_two(action_space=space, actions={"gear": np.int32([2, 0])})
    assert received == [{"gear": 3}, {"gear": 1}]


def test_an_observation_in_64_bits_is_stored_in_32():
    step, _ = step_two(observation=np.array([0.1, 2]), reward=np.float64(0.1))
    np.testing.assert_array_equal(step.observation, np.float32([[0.1, 2]] * 2), strict=True)
    assert step.reward.tolist() == [0.1, 0.1]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (VECTOR, np.zeros(1), r"got float64\[1\]"),
        (VECTOR, np.zeros(2, complex), "got complex128"),
        (Box(0, 9, (2,), np.int32), np.array([0.5, 1]), "does not fit"),
        (Discrete(3), np.array(3, np.int32), "the index 3"),
        (MultiDiscrete([2, 2]), np.int32([0, 2]), "the indices"),
    ],
)
def test_an_array_that_only_looks_right_is_refused(space, observation, message):
    with pytest.raises(SpecError, match=f"In environment 4, .*{message}"):
        step_two(space, observation)


def test_a_reward_that_is_no_number_is_refused():
    with pytest.raises(SpecError, match="In environment 4, the reward must be one number"):
        step_two(reward=None)
