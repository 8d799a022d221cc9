"""CartPole at the pace that CARTPOLE_STEP_SECONDS sets, which changes no result."""

import os
import time

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class PacedCartPole(CartPoleEnv):
    def step(self, action):
        if seconds := float(os.environ.get("CARTPOLE_STEP_SECONDS", 0)):
            time.sleep(seconds)
        return super().step(action)


gymnasium.register("PacedCartPole-v0", f"{__name__}:PacedCartPole", max_episode_steps=500)
