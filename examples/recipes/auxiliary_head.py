"""IMPALA with a further head, which learns to predict how the observation will change."""

import haiku as hk
import jax.numpy as jnp

import acmelite
from acmelite import networks
from acmelite.agents.impala import IMPALABuilder


def network(spec):
    def forward(observation, first, state):  # Observations are [B, T, 4].
        features = networks.MLP([64, 64])(observation)
        logits = networks.Linear(spec.action.num_values, gain=0.01)(features)
        values = networks.Linear(1)(networks.MLP([64, 64])(observation))[..., 0]
        change = hk.Linear(spec.observation.shape[0])(features)
        return logits, values, state, {"change": change}

    return forward


def prediction_loss(params, outputs, batch):
    data = batch.data
    change = data.observation[:, 1:] - data.observation[:, :-1]
    squared_errors = (outputs.extras["change"][:, :-1] - change) ** 2
    error = jnp.mean(squared_errors.mean(axis=-1) * data.mask)
    return 0.5 * error, {"prediction_error": error}


builder = IMPALABuilder(network=network, extra_loss=prediction_loss)

if __name__ == "__main__":
    acmelite.run(builder, "CartPole-v1", num_steps=100_000, run_distributed=True)
