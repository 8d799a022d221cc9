"""SAD, and the task of predicting one's own cards: each is playable, discardable or neither.

The same is predicted of the next player's cards. Those are in view, but a good hint depends on how
they fit the table, and the rewards alone take long to teach that.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from acmelite import turns
from acmelite.agents import base, presets
from acmelite.agents.common import q_learning
from acmelite.agents.iql import ENV_NAME, TeamConfig
from acmelite.agents.sad import SADBuilder
from acmelite.config import AUTO, UsualFloat, setting
from acmelite.errors import ConfigError, SpecError
from acmelite.experience import Array, Batch
from acmelite.networks import Linear
from acmelite.schedules import Scheduled
from acmelite.specs import EnvironmentSpec

__all__ = ["ENV_NAME", "PRESETS", "SADAuxBuilder", "SADAuxConfig"]


@dataclasses.dataclass(frozen=True)
class SADAuxConfig(TeamConfig):
    """The hyperparameters, which `acmelite train sad_aux --help` lists with the inherited ones."""

    auxiliary_weight: Scheduled = setting(
        UsualFloat(0.25), "Weight of predicting one's own cards.", minimum=0
    )
    _: dataclasses.KW_ONLY
    team_mate_weight: float = setting(
        AUTO, "Weight of predicting the next player's cards.", minimum=0
    )


PRESETS = presets.configs("sad_aux", SADAuxConfig)


def _surprise(logits: Array, labels: Array, mask: Array) -> Array:
    """[B]: the cross-entropy per card, summed over a game's moves. The label 0 is for no card."""
    labels = labels[:, :-1].astype(jnp.int32)
    truth = jax.nn.one_hot(labels - 1, turns.CARD_CLASSES)
    surprise = -(truth * jax.nn.log_softmax(logits[:, :-1])).sum(axis=(2, 3, 4))
    per_card = surprise / (labels > 0).sum(axis=(2, 3)).clip(1)
    return jnp.sum(per_card * mask, axis=1)


def _logits(outputs: dict[str, Array], name: str, labels: Array) -> Array:
    if jnp.shape(outputs.get(name, 0)) != (*labels.shape, turns.CARD_CLASSES):
        raise ConfigError(
            f'The network of sad_aux must return the extras {{"{name}": logits}}, with logits '
            f"[B, T, {labels.shape[-1]}, {turns.CARD_CLASSES}]. Add them, or use sad."
        )
    return outputs[name]


@dataclasses.dataclass(frozen=True)
class SADAuxBuilder(SADBuilder):
    """A network of your own returns the extras `{"own_cards": logits}`, as [B, T, cards, 3].

    If you set `team_mate_weight`, it must return `"team_mate_cards"` too.
    """

    config: SADAuxConfig = dataclasses.field(default_factory=SADAuxConfig)
    name = "sad_aux"
    vector_defaults: ClassVar = {**SADBuilder.vector_defaults, "team_mate_weight": 1.0}
    one_round_defaults: ClassVar = {**SADBuilder.one_round_defaults, "team_mate_weight": 0.0}
    spare_lives_defaults: ClassVar = {
        # The last life takes back all the points. A team that pays that from the start learns to
        # spend the spare lives on guesses, and then never to play again.
        "lenient_steps": 20_000,
        # Together, these get a team past its first convention. With one life, they cost points.
        "exploration_temperature": 0.05,
        "hidden_size": 512,
        "auxiliary_weight": 1.0,
        "adamw_decay": 0.05,
        "settle_steps": 30_000,
    }

    def tuned_defaults(self, spec: EnvironmentSpec) -> base.Defaults:
        # A subclass's own table need not list this one.
        defaults = {"team_mate_weight": 0.0, **super().tuned_defaults(spec)}
        if self.own_network or self._overrides("network", "heads"):
            defaults["team_mate_weight"] = 0.0  # The user's code may have no such output.
        return defaults

    def configure(self, spec: EnvironmentSpec) -> "SADAuxBuilder":
        builder = super().configure(spec)
        if turns.OWN_CARDS not in spec.observation:
            raise SpecError(
                "sad_aux predicts a player's own cards, and this game has none. Use sad."
            )
        return builder

    def _reads_extras(self) -> bool:
        return True

    def heads(self, spec: EnvironmentSpec, features: Array, legal: Array) -> dict[str, Array]:
        outputs = super().heads(spec, features, legal)
        _, cards = spec.observation[turns.OWN_CARDS].shape

        def logits(name: str) -> Array:
            layer = Linear(cards * turns.CARD_CLASSES, gain=0.1, name=name)
            return layer(features).reshape(*features.shape[:-1], cards, -1)

        outputs = outputs | {"own_cards": logits("own_cards")}
        if self.config.team_mate_weight:
            outputs["team_mate_cards"] = logits("team_mate_cards")
        return outputs

    def loss(self, outputs: dict[str, Array], target_q: Array, batch: Batch) -> base.Loss:
        config = self.config.at(batch)
        weights = q_learning.importance_weights(config, batch)

        def prediction_loss(name: str, labels: Array) -> Array:
            logits = _logits(outputs, name, labels)
            return jnp.mean(weights * _surprise(logits, labels, batch.data.mask))

        own_cards = batch.data.observation[turns.OWN_CARDS]
        auxiliary = prediction_loss("own_cards", own_cards)
        total, (priorities, metrics) = super().loss(outputs, target_q, batch)
        total += config.auxiliary_weight * auxiliary
        metrics = {**metrics, "auxiliary_loss": auxiliary}
        if config.team_mate_weight:
            team_mates = prediction_loss("team_mate_cards", jnp.roll(own_cards, -1, axis=2))
            total += config.team_mate_weight * team_mates
            metrics["team_mate_loss"] = team_mates
        return base.Loss.of(total, metrics, priorities)


CONFIG, BUILDER = SADAuxConfig, SADAuxBuilder
