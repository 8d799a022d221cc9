"""PPO whose entropy bonus falls to zero over the run.

From the command line: acmelite train ppo --entropy_cost=linear:0.01:0
"""

import acmelite
from acmelite.agents.ppo import PPOBuilder, PPOConfig

builder = PPOBuilder(PPOConfig(entropy_cost="linear:0.01:0"))

if __name__ == "__main__":
    acmelite.run(builder, "CartPole-v1", num_steps=100_000, run_distributed=True)
