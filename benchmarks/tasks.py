"""Two small tasks that tell agents apart. Tests and benchmarks share them."""

import gymnasium
import numpy as np
from gymnasium import spaces

from acmelite.experience import Episode


class Recall(gymnasium.Env):
    """Shows a cue, then blanks, then pays +1 for naming the cue and -1 otherwise."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._step = int(self.np_random.integers(2)), 0
        return np.array([2 * self._cue - 1, 0], np.float32), {}

    def step(self, action):
        self._step += 1
        reward = (1 if action == self._cue else -1) if self._step == 5 else 0
        return np.array([0, self._step == 4], np.float32), reward, self._step == 5, False, {}


class Lock(gymnasium.Env):
    """Pays 1 for entering a code of 12 digits from 0 to 2. A wrong digit ends the episode.

    Random play opens it once in 531,441 tries.
    """

    CODE = (2, 0, 1, 1, 0, 2, 1, 0, 0, 2, 2, 1)
    observation_space = spaces.Discrete(len(CODE) + 1)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self._entered = 0
        return 0, {}

    def step(self, action):
        if action != self.CODE[self._entered]:
            return 0, 0, True, False, {}
        self._entered += 1
        is_open = self._entered == len(self.CODE)
        return self._entered, int(is_open), is_open, False, {}

    @classmethod
    def demonstration(cls) -> Episode:
        return Episode(range(len(cls.CODE) + 1), cls.CODE, [0] * (len(cls.CODE) - 1) + [1])


gymnasium.register("Recall-v0", f"{__name__}:Recall")
gymnasium.register("Lock-v0", f"{__name__}:Lock")
