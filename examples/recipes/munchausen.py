"""Munchausen DQN (Vieillard et al., 2020): DQN with other returns."""

import dataclasses

import jax

import acmelite
from acmelite import networks
from acmelite.agents.dqn import DQNBuilder, DQNConfig
from acmelite.config import setting


@dataclasses.dataclass(frozen=True)
class MunchausenConfig(DQNConfig):
    n_step: int = 1
    temperature: float = setting(0.03, "Of the softmax policy.", above=0)
    scale: float = setting(0.9, "Weight of the log-policy in the reward.", minimum=0)


@dataclasses.dataclass(frozen=True)
class MunchausenBuilder(DQNBuilder):
    config: MunchausenConfig = dataclasses.field(default_factory=MunchausenConfig)
    name = "munchausen"

    def returns(self, q, target_q, batch):
        data, tau = batch.data, self.config.temperature
        log_pi_tm1 = jax.nn.log_softmax(target_q(data.observation) / tau)
        bonus = (tau * networks.pick(log_pi_tm1, data.action)).clip(-1, 0)
        soft_value_t = tau * jax.nn.logsumexp(target_q(data.next_observation) / tau, axis=-1)
        return data.reward + self.config.scale * bonus + data.discount * soft_value_t


builder = MunchausenBuilder()

if __name__ == "__main__":
    acmelite.run(builder, "CartPole-v1", num_steps=100_000, run_distributed=True)
