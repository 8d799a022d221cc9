"""Small environments whose right answers are known."""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

import dm_env
import gymnasium
import numpy as np
from dm_env import specs
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


class Moody(CartPoleEnv):
    """CartPole, except as the JSON in the variable MOOD says. Delays change no result."""

    def __init__(self):
        self._mood, self._steps = json.loads(os.environ.get("MOOD", "{}")), 0
        if self._mood.get("on", sys.argv[-1]) != sys.argv[-1]:  # A node's label.
            self._mood = {}
        if self._mood.get("bad_constructor"):
            raise ValueError("no licence for this simulator")
        super().__init__()

    def _once(self):
        try:
            Path(self._mood["once"]).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def reset(self, *, seed=None, options=None):
        if self._steps and "reset_seconds" in self._mood and self._once():
            time.sleep(self._mood["reset_seconds"])
        if self._steps and self._mood.get("native_hang") and self._once():
            libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
            libc.pthread_mutex_lock(mutex)
            libc.pthread_mutex_lock(mutex)
        return super().reset(seed=seed, options=options)

    def step(self, action):
        self._steps += 1
        if "step_seconds" in self._mood:
            time.sleep(self._mood["step_seconds"])
        if self._steps == self._mood.get("raise_at"):
            raise ZeroDivisionError("the pole fell through the floor")
        if self._steps == self._mood.get("crash_at"):
            os._exit(7)
        observation, reward, *rest = super().step(action)
        if self._steps == self._mood.get("nan_reward_at"):
            reward = float("nan")
        if self._steps == self._mood.get("nan_observation_at"):
            observation = observation * np.nan
        return observation, reward, *rest


def mood(**settings):
    return {"MOOD": json.dumps(settings)}


gymnasium.register("Moody-v0", f"{__name__}:Moody", max_episode_steps=500)


class Counting(gymnasium.Env):
    """Shows [episode, step] in one reused buffer, and pays 1 per step."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(1000)

    def __init__(self, length, cut=False):
        self._length, self._cut, self._buffer = length, cut, np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        self._buffer[:] = self._buffer[0] + 1, 0
        return self._buffer, {}

    def step(self, action):
        self._buffer[1] += 1
        over = self._buffer[1] == self._length
        return self._buffer, 1, over and not self._cut, over and self._cut, {}


class Awkward(gymnasium.Env):
    """Nested, discrete and float64 observations, integer rewards, actions from -1."""

    observation_space = spaces.Dict(
        target=spaces.Discrete(3, start=-1),
        noise=spaces.Tuple([spaces.Box(-1, 1, (2,), np.float64), spaces.MultiBinary(2)]),
    )
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._target, noise = int(self.np_random.integers(-1, 2)), self.np_random.uniform(-1, 1, 2)
        self._observation = {"target": self._target, "noise": (noise, np.ones(2, np.int8))}
        return self._observation, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self._observation, int(action == self._target), True, False, {}


class Unseeded(CartPoleEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4), "little"))


class Saving(gymnasium.Env):
    """A walk that only its saved state can bring back: a replay meets another `_steps`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)
    _steps = _position = 0

    def _observe(self):
        return np.array([self._position, self._steps % 11], np.float32)

    def reset(self, *, seed=None, options=None):
        self._position = 0
        return self._observe(), {}

    def step(self, action):
        self._steps, self._position = self._steps + 1, self._position + 2 * int(action) - 1
        return self._observe(), self._position, self._steps % 7 == 0, False, {}

    def save_state(self):
        return self._steps, self._position

    def restore_state(self, state):
        self._steps, self._position = state
        return self._observe()


class Guess(dm_env.Environment):
    """Pays 1 for repeating the number shown, three times per episode."""

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)

    def observation_spec(self):
        return {"number": specs.DiscreteArray(2), "step": specs.Array((), np.float64)}

    def action_spec(self):
        return specs.BoundedArray((), np.int64, 5, 6)

    def _observe(self):
        self._number = self._random.integers(2)
        return {"number": self._number, "step": float(self._step)}

    def reset(self):
        self._step = 0
        return dm_env.restart(self._observe())

    def step(self, action):
        self.action_spec().validate(action)
        self._step += 1
        kind = dm_env.termination if self._step == 3 else dm_env.transition
        return kind(float(action == 5 + self._number), self._observe())
