"""Haiku layers and networks. Built from these layers, a network of your own gets the fast kernels."""

from acmelite.networks.actor_critic import ActorCritic
from acmelite.networks.layers import Conv2D, Linear, max_pool
from acmelite.networks.torsos import MLP, Encoder, NatureCNN, ResNet

__all__ = ["MLP", "ActorCritic", "Conv2D", "Encoder", "Linear", "NatureCNN", "ResNet", "max_pool"]
