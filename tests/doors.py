"""A task with action masks, in which an illegal action raises."""

import gymnasium
import numpy as np
from gymnasium import spaces

DOORS = 5


class Doors(gymnasium.Env):
    """A sign names the door that pays 1. Of the others, about half are locked at each step.

    `source` says where the mask is: in the "info", in the "observation", or "nowhere".
    """

    def __init__(self, source="info", length=4, pay=1.0):
        self.source, self.length, self.pay = source, length, pay
        self.action_space = spaces.Discrete(DOORS)
        self.observation_space = spaces.Box(0, 1, (DOORS,), np.float32)
        if source == "observation":
            mask = spaces.Box(0, 1, (DOORS,), np.float32)
            self.observation_space = spaces.Dict(sign=self.observation_space, action_mask=mask)

    def show(self, **info):
        self.target = self.np_random.integers(DOORS)
        self.unlocked = self.np_random.random(DOORS) < 0.5
        self.unlocked[self.target] = True
        if self.steps == self.length:
            self.unlocked[:] = False
        sign = np.eye(DOORS, dtype=np.float32)[self.target]
        if self.source == "observation":
            return {"sign": sign, "action_mask": self.unlocked.astype(np.float32)}, info
        if self.source == "info":
            info["action_mask"] = self.unlocked.astype(np.int8)
        return sign, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.hits = 0, 0
        return self.show()

    def step(self, action):
        if not self.unlocked[action]:
            raise ValueError(f"Door {action} is locked.")
        is_hit = action == self.target
        self.steps += 1
        self.hits += int(is_hit)
        is_over = self.steps == self.length
        observation, info = self.show(hits=self.hits, is_success=np.bool_(self.hits == self.length))
        return observation, self.pay * is_hit, is_over, False, info


class DoorsWithMethod(Doors):
    def __init__(self, **arguments):
        super().__init__("nowhere", **arguments)

    def action_masks(self):
        return self.unlocked.tolist()


gymnasium.register("Doors-v0", Doors)
gymnasium.register("DoorsWithMethod-v0", DoorsWithMethod, max_episode_steps=100)
