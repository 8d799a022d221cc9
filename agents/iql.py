"""Independent Q-learning for a team that takes turns: R2D2 on whole episodes, for each player.

The players share one network, and each runs it on their own view at every move. Whoever is not to
move has one action, to wait, so the rewards of a team-mate's turn reach everybody's values.
"""

import dataclasses
from typing import Any, ClassVar

import haiku as hk
import jax
import jax.numpy as jnp
from dm_env import specs as dm_specs

from acmelite import adders, trees, turns
from acmelite.agents import base, r2d2
from acmelite.agents.common import actions, q_learning, tables
from acmelite.builder import Feed, Learner, Policy, Rollout
from acmelite.config import setting
from acmelite.experience import Array, Batch, Outline, PolicyInput
from acmelite.networks import Linear, heads, pick
from acmelite.replay.recorded import GREEDY_ACTION
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

__all__ = ["PRESETS", "IQLBuilder", "TeamConfig"]

_NO_ACTION = -1


@dataclasses.dataclass(frozen=True)
class TeamConfig(q_learning.QConfig):
    """A field left at None follows from the length of the game."""

    num_groups: int = 2
    group_size: int = 32
    batch_size: int | None = None  # type: ignore[assignment]
    n_step: int | None = None  # type: ignore[assignment]
    discount: float | None = None  # type: ignore[assignment]
    importance_exponent: float = 0.6
    max_gradient_norm: float = 5.0
    optimizer_epsilon: float = 1.5e-5
    hidden_size: int | None = None  # type: ignore[assignment]
    unroll_length: int | None = None  # type: ignore[assignment]
    policy_lag: int | None = None  # type: ignore[assignment]
    epsilon: float | None = None  # type: ignore[assignment]
    epsilon_spread: float | None = None  # type: ignore[assignment]
    priority_exponent: float | None = None  # type: ignore[assignment]
    decay_steps: int | None = None  # type: ignore[assignment]
    hidden_layers: int | None = setting(None, "Dense layers before the LSTM.", minimum=1)
    lstm_size: int | None = setting(None, "Units of each LSTM layer.", minimum=1)
    lstm_layers: int = setting(1, "LSTM layers.", minimum=1)
    skip_lstm: bool = setting(True, "Show the heads the LSTM's input, beside its output.")
    max_error_share: float = setting(
        0.9, "Weight of the largest error in a priority, against the mean.", minimum=0, maximum=1
    )


# The paper has no limiter, so the ratio is that of Acme's R2D2.
PAPER: dict[str, Any] = {
    "num_groups": 80,
    "group_size": 80,
    "hidden_size": 512,
    "hidden_layers": 1,
    "discount": 0.999,
    "lstm_size": 512,
    "lstm_layers": 2,
    "skip_lstm": False,
    "batch_size": 128,
    "n_step": 3,
    "epsilon": 0.1,
    "epsilon_spread": 7.0,
    "samples_per_insert": 4.0,
    "replay_size": 131_072,
    "min_replay_size": 10_000,
    "target_period": 2500,
    "learning_rate": 6.25e-5,
    "settle_steps": 0,
    "decay_steps": 0,
    "priority_exponent": 0.9,
}
PRESETS = {
    "paper": TeamConfig(**PAPER),
    # docs/gpu.md explains the sizes of these two.
    "workstation": TeamConfig(
        num_groups=32,
        group_size=16,
        policy_lag=1,
        batch_size=64,
        replay_size=40_000,
        min_replay_size=2000,
        priority_period=4,
        target_period=20,
        learning_rate=1.5e-3,
        settle_steps=6500,
        decay_steps=0,
    ),
    "cluster": TeamConfig(
        num_groups=128,
        group_size=32,
        policy_lag=2,
        batch_size=512,
        replay_size=200_000,
        min_replay_size=16_000,
        priority_period=4,
        target_period=10,
        learning_rate=2e-3,
        settle_steps=3750,
        decay_steps=0,
    ),
}


def allowed(observation: Tree, players: int) -> Array:
    """[..., players, actions + 1]. The last action is to wait, for whoever has no other."""
    is_mover = jax.nn.one_hot(observation[turns.MOVER], players, dtype=bool)
    moves = is_mover[..., None] & observation[turns.LEGAL][..., None, :]
    return jnp.concatenate([moves, ~moves.any(axis=-1, keepdims=True)], axis=-1)


def _best(q: Array, legal: Array) -> Array:
    return jnp.where(legal, q, -jnp.inf).argmax(axis=-1)


def _everyones(action: Array, legal: Array) -> Array:
    """[..., players]: the mover's action, and the others' wait."""
    return jnp.where(legal[..., -1], legal.shape[-1] - 1, action[..., None])


@dataclasses.dataclass(frozen=True)
class IQLBuilder(q_learning.QBuilder[TeamConfig]):
    """An `encoder` gets one player's inputs, as a float32 vector."""

    config: TeamConfig = dataclasses.field(default_factory=TeamConfig)
    name = "iql"
    actions = actions.TURNS
    evaluation_epsilon = 0.0  # A game cannot loop.
    vector_defaults: ClassVar = {
        "hidden_size": 128,
        "hidden_layers": 2,
        "lstm_size": 16,
        "batch_size": 16,
        "discount": 0.99,
        "n_step": 1,
        "unroll_length": 40,
        "policy_lag": 1,
        "epsilon": 0.3,
        "epsilon_spread": 2.0,
        "priority_exponent": 0.9,
        "samples_per_insert": 2.0,
        "replay_size": 10_000,
        "min_replay_size": 200,
        "slice_size": 16,
        "target_period": 40,
        "learning_rate": 1e-3,
        "decay_steps": 0,
        "settle_steps": 15_000,
    }
    # For one move each. A team leaves a safe play only if it keeps exploring and soon forgets.
    one_round_defaults: ClassVar = {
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
    }

    def configure(self, spec: EnvironmentSpec) -> Any:
        builder = self
        if turns.is_turn_based(spec) and turns.longest_game(spec) <= turns.players(spec):
            config = self.config.with_defaults(self.one_round_defaults)
            builder = dataclasses.replace(self, config=config)
        return super(IQLBuilder, builder).configure(spec)

    def announced(self, spec: EnvironmentSpec, greedy: Array) -> list[Array]:
        """What all players are told besides the game, given the last mover's greedy action."""
        return []

    def combine(self, values: Array) -> Array:
        """From the players' values, on the last axis, to those that learn the team's return."""
        return values

    def heads(self, spec: EnvironmentSpec, features: Array, legal: Array) -> dict[str, Array]:
        value, advantages = (Linear(n, gain=0.1)(features) for n in (1, legal.shape[-1]))
        mean = jnp.mean(advantages, axis=-1, keepdims=True, where=legal)
        return {"q": value + advantages - mean}

    def loss(self, outputs: dict[str, Array], target_q: Array, batch: Batch) -> Any:
        """From [B, T + 1, players, ...] outputs: the mean loss, the priorities and the metrics."""
        config, data, q = self.config, batch.data, outputs["q"]
        legal = allowed(data.observation, q.shape[2])
        best_t = self.combine(pick(target_q, _best(q, legal)))[:, 1:]
        q_a_tm1 = self.combine(pick(q[:, :-1], _everyones(data.action, legal[:, :-1])))
        returns_tm1 = jax.vmap(lambda v_t: r2d2.n_step_returns(config, data, v_t), 2, 2)(best_t)
        errors = (jax.lax.stop_gradient(returns_tm1) - q_a_tm1) * data.mask[..., None]
        losses = jnp.sum(0.5 * errors**2, axis=1).mean(axis=1)
        total = jnp.mean(tables.importance_weights(config, batch) * losses)
        priorities = r2d2.priorities(config, jnp.abs(errors).mean(axis=2), data.mask)
        return total, (priorities, {"first_q": jnp.mean(q_a_tm1[:, 0])})

    def make_rollout(self) -> Rollout:
        return dataclasses.replace(super().make_rollout(), record_carry=False)

    def make_feeds(self, spec: EnvironmentSpec) -> list[Feed]:
        config, adder = self.config, adders.Episodes(turns.longest_game(spec))

        def priority(outline: Outline) -> Array:
            return r2d2.priorities(config, q_learning.actor_errors(config, outline), outline.mask)

        table = tables.replay_table(config, adder)
        return [Feed(table, adder, config.batch_size or 1, priority)]

    def _inputs(self, spec: EnvironmentSpec, observation: Tree, greedy: Array) -> Array:
        """[B, T, players, inputs]. A row has nothing of the other players' views."""
        players, seen = turns.players(spec), observation.get(turns.VALUES)
        if seen is None:
            seen = jnp.unpackbits(observation[turns.BITS], axis=-1).astype(jnp.float32)
        whose_turn = (observation[turns.MOVER][..., None] - jnp.arange(players)) % players
        told = [x[:, :, None].repeat(players, axis=2) for x in self.announced(spec, greedy)]
        return jnp.concatenate([seen, jax.nn.one_hot(whose_turn, players), *told], axis=-1)

    def network(self, spec: EnvironmentSpec) -> Any:
        """Maps [B, T, ...] observations, the greedy actions before them, and a state."""
        config, players, lstm_size = self.config, turns.players(spec), self.config.lstm_size or 1

        def forward(observation: Tree, greedy: Array, state: Tree) -> Any:
            inputs = self._inputs(spec, observation, greedy).swapaxes(1, 2)
            size, _, length, width = inputs.shape
            own = EnvironmentSpec(dm_specs.Array((width,), jnp.float32), spec.action)
            encoder = self.make_encoder(own, jax.nn.relu, config.hidden_layers or 1)
            features = encoded = heads.over_time(encoder, inputs.reshape(-1, length, width))
            states = []
            for layer, before in enumerate(state):
                with hk.name_scope(f"memory_{layer}"):
                    before = [x.reshape(size * players, -1) for x in before]
                    features, after = heads.lstm_over_episodes(features, lstm_size, before)
                states.append(tuple(x.reshape(size, players, -1) for x in after))
            features = jnp.concatenate([features, encoded], -1) if config.skip_lstm else features
            features = features.reshape(size, players, length, -1).swapaxes(1, 2)
            return self.heads(spec, features, allowed(observation, players)), tuple(states)

        return hk.without_apply_rng(hk.transform(forward))

    def initial_state(self, spec: EnvironmentSpec, size: int) -> Tree:
        zeros = jnp.zeros((size, turns.players(spec), self.config.lstm_size))
        return ((zeros, zeros),) * self.config.lstm_layers

    def make_policy(self, spec: EnvironmentSpec) -> Policy:
        network = self.network(spec)

        def act(params: hk.Params, carry: Tree, inputs: PolicyInput, keys: Array) -> Any:
            observation, (last_greedy, state) = inputs.observation, carry
            step = trees.map_leaves(lambda x: x[:, None], (observation, last_greedy))
            outputs, state = network.apply(params, *step, state)
            q, mask = outputs["q"][:, 0], observation[turns.LEGAL]
            own_q = q[jnp.arange(len(q)), observation[turns.MOVER], :-1]
            draws = jax.vmap(lambda key: jax.random.uniform(key, q.shape[-1:]))(keys)
            explores = draws[:, -1] < q_learning.epsilons(self.config, inputs)
            greedy = _best(own_q, mask).astype(jnp.int32)
            action = jnp.where(explores, _best(draws[:, :-1], mask), greedy)
            legal = allowed(observation, q.shape[1])
            taken, best = (
                self.combine(pick(q, _everyones(a, legal))).mean(axis=1) for a in (action, greedy)
            )
            return action, {"taken": taken, "best": best, GREEDY_ACTION: greedy}, (greedy, state)

        def initial_carry(size: int) -> Tree:
            return jnp.full(size, _NO_ACTION, jnp.int32), self.initial_state(spec, size)

        return Policy(act, initial_carry)

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        network = self.network(spec)

        def init(key: Array) -> Any:
            inputs = base.blank(spec.observation, 1, 1), jnp.zeros((1, 1), jnp.int32)
            params = network.init(key, *inputs, self.initial_state(spec, 1))
            return params, params

        def objective(params: hk.Params, target: hk.Params, batch: Batch) -> Any:
            data = batch.data
            greedy = jnp.pad(
                data.extras[GREEDY_ACTION], ((0, 0), (1, 0)), constant_values=_NO_ACTION
            )
            inputs = data.observation, greedy, self.initial_state(spec, len(greedy))
            outputs, target_outputs = (network.apply(x, *inputs)[0] for x in (params, target))
            return self.loss(outputs, target_outputs["q"], batch)

        return self.descend(init, objective, base.periodic(self.config.target_period or 1))


CONFIG, BUILDER, ENV_NAME = TeamConfig, IQLBuilder, "hanabi"
