"""DQN with a network written in Flax. It needs `pip install flax`."""

import flax.linen as nn

import acmelite
from acmelite.agents.dqn import DQNBuilder


class QNetwork(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, observation):
        x = observation
        for _ in range(2):
            x = nn.relu(nn.LayerNorm()(nn.Dense(64)(x)))
        return nn.Dense(self.num_actions)(x)


def network(spec):
    return QNetwork(spec.action.num_values)


builder = DQNBuilder(network=network)

if __name__ == "__main__":
    acmelite.run(builder, "CartPole-v1", num_steps=100_000, run_distributed=True)
