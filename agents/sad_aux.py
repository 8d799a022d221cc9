"""SAD, and the task of predicting one's own cards: each is playable, discardable or neither."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from acmelite import turns
from acmelite.agents import iql
from acmelite.agents.common import tables
from acmelite.agents.iql import ENV_NAME, TeamConfig
from acmelite.agents.sad import SADBuilder
from acmelite.config import setting
from acmelite.errors import SpecError
from acmelite.experience import Array, Batch
from acmelite.networks import Linear
from acmelite.specs import EnvironmentSpec

__all__ = ["ENV_NAME", "PRESETS", "SADAuxBuilder", "SADAuxConfig"]


@dataclasses.dataclass(frozen=True)
class SADAuxConfig(TeamConfig):
    auxiliary_weight: float = setting(0.25, "Weight of predicting one's own cards.", minimum=0)


PRESETS = {name: SADAuxConfig(**dataclasses.asdict(config)) for name, config in iql.PRESETS.items()}


@dataclasses.dataclass(frozen=True)
class SADAuxBuilder(SADBuilder):
    config: SADAuxConfig = dataclasses.field(default_factory=SADAuxConfig)
    name = "sad_aux"

    def configure(self, spec: EnvironmentSpec) -> Any:
        builder = super().configure(spec)
        if turns.OWN_CARDS not in spec.observation:
            raise SpecError(
                "sad_aux predicts a player's own cards, and this game has none. Use sad."
            )
        return builder

    def heads(self, spec: EnvironmentSpec, features: Array, legal: Array) -> dict[str, Array]:
        outputs, shape = (
            super().heads(spec, features, legal),
            spec.observation[turns.OWN_CARDS].shape,
        )
        logits = Linear(shape[1] * turns.CARD_CLASSES, gain=0.1, name="own_cards")(features)
        return outputs | {"own_cards": logits.reshape(*features.shape[:-1], shape[1], -1)}

    def loss(self, outputs: dict[str, Array], target_q: Array, batch: Batch) -> Any:
        total, (priorities, metrics) = super().loss(outputs, target_q, batch)
        labels = batch.data.observation[turns.OWN_CARDS][:, :-1].astype(jnp.int32)
        truth = jax.nn.one_hot(labels - 1, turns.CARD_CLASSES)
        surprise = -(truth * jax.nn.log_softmax(outputs["own_cards"][:, :-1])).sum(axis=(2, 3, 4))
        per_card = surprise / (labels > 0).sum(axis=(2, 3)).clip(1)
        losses = jnp.sum(per_card * batch.data.mask, axis=1)
        auxiliary = jnp.mean(tables.importance_weights(self.config, batch) * losses)
        total += self.config.auxiliary_weight * auxiliary
        return total, (priorities, metrics | {"auxiliary_loss": auxiliary})


CONFIG, BUILDER = SADAuxConfig, SADAuxBuilder
