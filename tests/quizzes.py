"""Environments whose episode is one question: a cue is shown, and the right action pays 1."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Quiz(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def show(self):
        return np.eye(2, dtype=np.float32)[self.cue]

    def pay(self, action):
        return float(action - self.action_space.start == self.cue)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.show(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is outside {self.action_space}"
        return self.show(), self.pay(action), True, False, {}


class Offset(Quiz):
    observation_space = spaces.Discrete(2, start=-7)
    action_space = spaces.Discrete(2, start=3)

    def show(self):
        return self.cue - 7


class Parity(Quiz):
    """The cue is the parity of one of several categories, which start at odd places."""

    observation_space = spaces.Dict(
        board=spaces.MultiDiscrete([[3, 20]], np.int8, start=[[5, -101]])
    )

    def show(self):
        number = 2 * self.np_random.integers(10) + self.cue
        return {"board": np.array([[5 + self.np_random.integers(3), number - 101]], np.int8)}


class WideInt8(Quiz):
    """The range of the actions does not fit their dtype. The cue asks for one end of it."""

    action_space = spaces.Box(-70, 70, (1,), np.int8)

    def pay(self, action):
        return float(action[0] > 60 if self.cue else action[0] < -60)


class Bar(Quiz):
    """Is the bar, somewhere in the picture, upright or flat? `layout` has the axes in order."""

    def __init__(self, layout="HW", dtype=np.uint8, low=0, high=255):
        shape = [{"H": 36, "W": 36, "S": 2, "C": 1}[axis] for axis in layout]
        self._picture_shape = [36 if axis in "HW" else 1 for axis in layout]
        self.observation_space = spaces.Box(low, high, shape, dtype)

    def show(self):
        is_lit = np.zeros((36, 36), bool)
        row, column = self.np_random.integers(2, 29, size=2)
        height, width = (5, 1) if self.cue else (1, 5)
        is_lit[row : row + height, column : column + width] = True
        space = self.observation_space
        return np.where(is_lit.reshape(self._picture_shape), space.high, space.low)


class Gamble(Bar):
    """Action 0 pays 1. Action 1 pays 10 half of the time, which is worth 5, or 0.5 if clipped."""

    def pay(self, action):
        return 10.0 * self.np_random.integers(2) if action else 1.0


gymnasium.register("OffsetQuiz-v0", Offset)
gymnasium.register("ParityQuiz-v0", Parity)
gymnasium.register("GambleQuiz-v0", Gamble)
gymnasium.register("StackedBarQuiz-v0", Bar, kwargs={"layout": "SHW"})
gymnasium.register("FloatBarQuiz-v0", Bar, kwargs={"dtype": "float32"})
