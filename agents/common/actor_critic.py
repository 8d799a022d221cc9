"""The network that IMPALA and PPO share."""

import functools

from acmelite import networks
from acmelite.agents.common.customizable import ConfigT, CustomizableBuilder
from acmelite.networks import pure
from acmelite.specs import EnvironmentSpec


def network(
    builder: CustomizableBuilder[ConfigT], spec: EnvironmentSpec, num_logits: int, lstm_size: int
) -> pure.Network[networks.ActorCriticOutputs]:
    """The builder's own network, or else `networks.ActorCritic` on its encoder."""
    spec = builder.network_spec(spec)
    torso = functools.partial(builder.make_encoder, spec)
    separate_value = builder.config.torso == "mlp" and not lstm_size
    built_in = functools.partial(networks.ActorCritic, torso, num_logits, lstm_size, separate_value)
    shapes = {"logits": (num_logits,), "values": ()}
    return builder.network_from(built_in, pure.Interface(spec, networks.ActorCriticOutputs, shapes))
