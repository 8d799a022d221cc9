"""Haiku layers and networks. A network of your own that uses these layers gets fast kernels."""

from acmelite.networks.distributions import ActionDistribution
from acmelite.networks.heads import ActorCritic, over_time
from acmelite.networks.indexing import pick
from acmelite.networks.layers import Conv2D, Linear, max_pool
from acmelite.networks.legal import only_legal
from acmelite.networks.outputs import (
    ActorCriticOutputs,
    ContinuousOutputs,
    HeadOutputs,
    QOutputs,
    RecurrentQOutputs,
)
from acmelite.networks.torsos import MLP, Encoder, NatureCNN, ResNet

__all__ = [
    "MLP",
    "ActionDistribution",
    "ActorCritic",
    "ActorCriticOutputs",
    "ContinuousOutputs",
    "Conv2D",
    "Encoder",
    "HeadOutputs",
    "Linear",
    "NatureCNN",
    "QOutputs",
    "RecurrentQOutputs",
    "ResNet",
    "max_pool",
    "only_legal",
    "over_time",
    "pick",
]
