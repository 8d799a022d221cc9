"""Tiny dm_env tasks, and the loop that a user would write by hand."""

import dm_env
import numpy as np
from dm_env import specs

import acmelite
from acmelite.specs import make_environment_spec


class Corridor(dm_env.Environment):
    """Each of three rooms shows a door, numbered from 5. Only three right doors in a row pay 1.

    A policy that ignores the observation earns 1/27.
    """

    def __init__(self, seed=0):
        self._random = np.random.default_rng(seed)

    def observation_spec(self):
        return {"door": specs.DiscreteArray(3), "room": specs.Array((1,), np.float64)}

    def action_spec(self):
        return specs.BoundedArray((), np.int64, 5, 7)

    def _observe(self):
        self._door = self._random.integers(3)
        return {"door": self._door, "room": np.array([self._room / 2])}

    def reset(self):
        self._room = 0
        return dm_env.restart(self._observe())

    def step(self, action):
        self.action_spec().validate(action)
        is_right = action == 5 + self._door
        self._room += 1
        if not is_right or self._room == 3:
            return dm_env.termination(float(is_right), self._observe())
        return dm_env.transition(0.0, self._observe())


class Aim(dm_env.Environment):
    """Shows a target between 1 and 5. The first shot's miss is paid for only after the second."""

    def __init__(self, seed=0):
        self._random = np.random.default_rng(seed)

    def observation_spec(self):
        return specs.Array((2,), np.float64)

    def action_spec(self):
        return specs.BoundedArray((1,), np.float64, 1, 5)

    def reset(self):
        self._target = self._random.uniform(1.5, 4.5)
        self._miss = None
        return dm_env.restart(np.array([self._target - 3, -1]))

    def step(self, action):
        self.action_spec().validate(action)
        if self._miss is None:
            self._miss = abs(action[0] - self._target)
            return dm_env.transition(0.0, np.array([0, self._miss]))
        return dm_env.termination(-self._miss, np.zeros(2))


class Counter(dm_env.Environment):
    """Shows [episode, step] in one buffer that it reuses, and pays the step's number."""

    def __init__(self, length=5):
        self._length = length
        self._buffer = np.zeros(2, np.float32)

    def observation_spec(self):
        return specs.Array((2,), np.float32)

    def action_spec(self):
        return specs.DiscreteArray(1000)

    def reset(self):
        self._buffer[:] = self._buffer[0] + 1, 0
        return dm_env.restart(self._buffer)

    def step(self, action):
        self._buffer[1] += 1
        kind = dm_env.termination if self._buffer[1] == self._length else dm_env.transition
        return kind(float(self._buffer[1]), self._buffer)


def agent_for(builder, environment, seed=0, **options):
    return acmelite.Agent(builder, make_environment_spec(environment), seed, **options)


def play(agent, environment, steps, timestep=None, updates=1):
    """Takes exactly that many steps, and returns the timestep from which to go on."""
    for _ in range(steps):
        if timestep is None or timestep.last():
            timestep = environment.reset()
            agent.observe_first(timestep)
        action = agent.select_action(timestep.observation)
        timestep = environment.step(action)
        agent.observe(action, timestep)
        for _ in range(updates):
            agent.update()
    return timestep


def greedy_return(agent, environment, episodes=100):
    results = acmelite.EnvironmentLoop(environment, agent.greedy_actor()).run(episodes)
    return np.mean([result["episode_return"] for result in results])
