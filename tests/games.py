"""A cooperative PettingZoo game whose right answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv


class Signal(AECEnv):
    """The speaker sees a bit, and says one of two words. The listener earns 1 for naming the bit.

    Actions 0 and 1 are the speaker's, and 2 and 3 the listener's.
    """

    def __init__(self, dtype=np.int8, opposed=False):
        self.possible_agents, self._dtype, self._opposed = ["speaker", "listener"], dtype, opposed

    def observation_space(self, agent):
        view, mask = spaces.Box(0, 1, (4,), self._dtype), spaces.MultiBinary(4)
        return spaces.Dict(observation=view, action_mask=mask)

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self._bit, self._word = np.random.default_rng(seed).integers(2), None
        self.agents, self.agent_selection = list(self.possible_agents), "speaker"
        self.rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)

    def observe(self, agent):
        speaks = agent == "speaker"
        view = [
            speaks and self._bit == 0,
            speaks and self._bit == 1,
            self._word == 0,
            self._word == 1,
        ]
        mask = [speaks, speaks, not speaks, not speaks]
        return {"observation": np.array(view, self._dtype), "action_mask": np.array(mask, np.int8)}

    def step(self, action):
        assert self.observe(self.agent_selection)["action_mask"][action]
        if self.agent_selection == "speaker":
            self._word, self.agent_selection = action, "listener"
            return
        reward = float(action - 2 == self._bit)
        self.rewards = {"speaker": -reward if self._opposed else reward, "listener": reward}
        self.terminations = dict.fromkeys(self.agents, True)
