"""Haiku layers and networks. A network of your own that uses these layers gets fast kernels."""

from acmelite.networks.actor_critic import ActorCritic
from acmelite.networks.layers import Conv2D, Linear, max_pool
from acmelite.networks.torsos import IMAGE_TORSOS, MLP, Encoder, NatureCNN, ResNet

__all__ = [
    "IMAGE_TORSOS",
    "MLP",
    "ActorCritic",
    "Conv2D",
    "Encoder",
    "Linear",
    "NatureCNN",
    "ResNet",
    "max_pool",
]
