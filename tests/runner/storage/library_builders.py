"""Builders that hold objects of optax and Flax. `records` says what a run keeps of them."""

import json

import flax.linen as nn
import optax

from acmelite.agents import ppo
from acmelite.runner.storage import own_code


class Compact(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.width)(x)


class SetUp(nn.Module):
    widths: tuple[int, ...]

    def setup(self):
        self.layers = [nn.Dense(width) for width in self.widths]

    def __call__(self, x):
        return self.layers[0](x)


MAKERS = {
    "rate": lambda n: optax.lion(n * 1e-4),
    "kind": lambda n: {1: optax.adam, 3: optax.lion}[n](1e-4),
    "schedule": lambda n: optax.linear_schedule(0.1, 0, n * 100),
    "chain": lambda n: optax.chain(
        optax.clip_by_global_norm(1), optax.adamw(optax.warmup_cosine_decay_schedule(0, 1, n, 9))
    ),
    "injected": lambda n: optax.inject_hyperparams(optax.adam)(learning_rate=n * 1e-4),
    "compact": Compact,
    "set_up": lambda n: SetUp((8, n)),
    "sequential": lambda n: nn.Sequential([nn.Dense(n), nn.relu]),
    "captured": lambda n: lambda spec: Compact(n),
}


def record(name, n):
    made = MAKERS[name](n)
    if name == "schedule":
        builder = ppo.PPOBuilder(ppo.PPOConfig(entropy_cost=made))
    elif isinstance(made, optax.GradientTransformation):
        builder = ppo.PPOBuilder(optimizer=made)
    else:
        builder = ppo.PPOBuilder(network=made)
    survey = own_code.survey(builder, "builder")
    return {"values": survey.values, "sources": survey.sources}


def records():
    return json.dumps({name: record(name, 1) for name in MAKERS})
