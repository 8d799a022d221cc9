"""PPO with Lion in place of Adam."""

import optax

import acmelite
from acmelite.agents.ppo import PPOBuilder

builder = PPOBuilder(optimizer=optax.lion(3e-4))

if __name__ == "__main__":
    acmelite.run(builder, "CartPole-v1", num_steps=100_000, run_distributed=True)
