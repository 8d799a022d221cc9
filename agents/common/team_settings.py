"""The settings that the agents for teams share, and their defaults for each kind of game."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from acmelite import hanabi_views, turns
from acmelite.agents import base
from acmelite.agents.common import q_learning
from acmelite.builder import Builder
from acmelite.config import AUTO, Usual, UsualFloat, setting
from acmelite.errors import ConfigError
from acmelite.schedules import Scheduled
from acmelite.specs import EnvironmentSpec

if TYPE_CHECKING:
    import optax
    from typing_extensions import Self

# The default replay grows to hold `min_replay_size` episodes, up to the size of release 0.1.0's.
_LARGEST_DEFAULT_REPLAY = 10_000
_LOWEST_TEMPERATURE = 1e-12  # Far below it, values divided by the temperature overflow.


@dataclasses.dataclass(frozen=True)
class TeamConfig(q_learning.QConfig):
    """A setting left at `AUTO` or `Usual` follows from the game, and from which parts are yours."""

    num_groups: int = 2
    group_size: int = 32
    batch_size: int = AUTO
    n_step: int = AUTO
    discount: float = AUTO
    importance_exponent: Scheduled = 0.6
    max_gradient_norm: float = 5.0
    optimizer_epsilon: float = 1.5e-5
    hidden_size: int = AUTO
    unroll_length: int = AUTO
    policy_lag: int = AUTO
    epsilon: Scheduled = AUTO
    epsilon_spread: float = AUTO
    priority_exponent: float = AUTO
    decay_steps: int = AUTO
    hidden_layers: int = setting(AUTO, "Dense layers before the LSTM.", minimum=1)
    lstm_size: int = setting(AUTO, "Units of each LSTM layer.", minimum=1)
    lstm_layers: int = setting(1, "LSTM layers.", minimum=1)
    skip_lstm: bool = setting(True, "Show the heads the LSTM's input, beside its output.")
    max_error_share: float = setting(
        0.9, "Weight of the largest error in a priority, against the mean.", minimum=0, maximum=1
    )
    _: dataclasses.KW_ONLY
    epsilon_per_episode: bool = setting(
        False, "Each episode draws its exploration rate from those of all the environments."
    )
    belief: bool = setting(
        False, "In Hanabi, show how likely each card is to be of each kind: the V0 belief."
    )
    select_inputs: bool = setting(AUTO, "Centre each input, and learn a gain for it.")
    lenient_steps: int = setting(
        Usual(0), "Negative rewards count as 0 for this many learner steps; 0 is off.", minimum=0
    )
    adamw_decay: float = setting(AUTO, "Decoupled weight decay, for adam; 0 is off.", minimum=0)
    exploration_temperature: float = setting(
        UsualFloat(0.0),
        "In training, moves that are not random come from softmax(values / this); 0 is off.",
        minimum=0,
    )


@dataclasses.dataclass(frozen=True)
class TeamBuilder(q_learning.QBuilder[TeamConfig]):
    """The part of a team's builder that fills in the config, and makes the optimiser from it."""

    # With a short horizon, a point counts although the game may be lost later. With a long one, a
    # team that is still unskilled learns to risk nothing, and stays there.
    vector_defaults: ClassVar = {
        "select_inputs": True,
        "hidden_size": 256,
        "hidden_layers": 1,
        "lstm_size": 16,
        "batch_size": 8,
        "discount": 0.9,
        "n_step": 1,
        "unroll_length": 40,
        "policy_lag": 1,
        "epsilon": 0.1,
        "epsilon_spread": 2.0,
        "priority_exponent": 0.0,
        "samples_per_insert": 1.0,
        "replay_size": 2000,
        "min_replay_size": 200,
        "slice_size": 16,
        "target_period": 10,
        "learning_rate": 1e-3,
        "decay_steps": 0,
        "settle_steps": 40_000,
        "adamw_decay": 0.1,
    }
    # For games of one move each. A team leaves a safe play only if it keeps exploring and soon
    # forgets.
    one_round_defaults: ClassVar = {
        "select_inputs": False,
        "hidden_size": 64,
        "hidden_layers": 1,
        "batch_size": 32,
        "n_step": 3,
        "discount": 0.999,
        "lstm_size": 4,
        "unroll_length": 24,
        "policy_lag": 0,
        "epsilon": 0.3,
        "epsilon_spread": 0.0,
        "priority_exponent": 0.0,
        "samples_per_insert": 4.0,
        "replay_size": 1500,
        "min_replay_size": 100,
        "slice_size": 32,
        "target_period": 20,
        "learning_rate": 0.015,
        "decay_steps": 3700,
        "settle_steps": 0,
        "adamw_decay": 0.0,
    }
    spare_lives_defaults: ClassVar[base.Defaults] = {}  # For Hanabi with more than one life.

    def tuned_defaults(self, spec: EnvironmentSpec) -> base.Defaults:
        # A subclass's own table need not list these two.
        defaults = {"select_inputs": False, "adamw_decay": 0.0, **super().tuned_defaults(spec)}
        if turns.longest_game(spec) <= turns.players(spec):
            defaults |= self.one_round_defaults
        rules = hanabi_views.rules_of(spec)
        if rules and rules.max_life_tokens > 1:
            defaults |= self._on_top_of("vector_defaults", "spare_lives_defaults")
        if self.config.min_replay_size and "replay_size" in defaults:
            needed = min(self.config.min_replay_size, _LARGEST_DEFAULT_REPLAY)
            defaults["replay_size"] = max(defaults["replay_size"], needed)
        return {**defaults, **self._turned_off()}

    def _turned_off(self) -> base.Defaults:
        """The aids that the user's own code or settings might not expect."""
        off: dict[str, float] = {}
        has_own_methods = self._overrides("make_encoder", "network", "make_learner")
        if self.own_network or self.encoder or has_own_methods:
            # The user's code may count on seeing bits, or leave out the loss that centres them.
            off["select_inputs"] = False
        if self._overrides("make_learner"):
            off["lenient_steps"] = 0
        if not self._uses_adam():
            off["adamw_decay"] = 0.0
        acts_its_own_way = self._overrides("make_policy", "for_evaluation", "for_greedy_actions")
        if self.config.epsilon == 0 or acts_its_own_way:
            # The user, or such a method, may count on epsilon=0 alone to make the team greedy.
            off["exploration_temperature"] = 0.0
        return off

    def _uses_adam(self) -> bool:
        is_built_in = self._own_optimizer is None and not self._overrides("make_update_rule")
        return is_built_in and self.config.optimizer == "adam"

    def configure(self, spec: EnvironmentSpec) -> "Self":
        if self.config.adamw_decay and not self._uses_adam():
            raise ConfigError(
                f"adamw_decay={self.config.adamw_decay} needs the built-in optimizer=adam. "
                "Set adamw_decay=0. An optimiser of your own can bring its own decay."
            )
        temperature = self.config.exploration_temperature
        if 0 < temperature < _LOWEST_TEMPERATURE:
            raise ConfigError(
                f"exploration_temperature={temperature:g} is too small to divide by. "
                f"Use 0 for greedy moves, or at least {_LOWEST_TEMPERATURE:g}."
            )
        return super().configure(spec)

    def make_update_rule(
        self, learning_rate: "optax.ScalarOrSchedule"
    ) -> "optax.GradientTransformation":
        import optax

        config = self.config
        if not config.adamw_decay:
            return super().make_update_rule(learning_rate)
        epsilon = config.optimizer_epsilon
        return optax.adamw(learning_rate, eps=epsilon, weight_decay=config.adamw_decay)

    def for_greedy_actions(self) -> Builder:
        without_draws = self.with_settings(exploration_temperature=0)
        # The parent's method, called on the copy.
        return super(TeamBuilder, without_draws).for_greedy_actions()

    def for_evaluation(self) -> Builder:
        without_draws = self.with_settings(exploration_temperature=0)
        return super(TeamBuilder, without_draws).for_evaluation()

    def describe_schedules(self) -> list[str]:
        sentences = super().describe_schedules()
        config = self.config
        if config.lenient_steps:
            games = config.lenient_steps * config.batch_size / config.samples_per_insert
            sentences.append(
                f"Negative rewards count as 0 for the first {config.lenient_steps:,} learner steps "
                f"(lenient_steps), or about {games:,.0f} games. Expect low returns until then, and "
                "give the run enough steps (num_steps) to go well past that. On two-player Hanabi "
                "with the default settings, the leniency lasts for nearly 6M steps."
            )
        return sentences
