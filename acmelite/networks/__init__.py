"""Haiku layers and networks. A network of your own that uses these layers gets fast kernels."""

from acmelite.networks.heads import ActorCritic
from acmelite.networks.indexing import pick
from acmelite.networks.layers import Conv2D, Linear, max_pool
from acmelite.networks.torsos import MLP, Encoder, NatureCNN, ResNet

__all__ = [
    "MLP",
    "ActorCritic",
    "Conv2D",
    "Encoder",
    "Linear",
    "NatureCNN",
    "ResNet",
    "max_pool",
    "pick",
]
