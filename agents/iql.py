"""Independent Q-learning for a team that takes turns: R2D2 on whole episodes, for each player.

The players share one network, and each runs it on their own view at every move. Whoever is not to
move has one action, to wait, so the rewards of a team-mate's turn reach everybody's values.
"""

import dataclasses
import functools

import haiku as hk
import jax
import jax.numpy as jnp
from dm_env import specs as dm_specs

from acmelite import adders, hanabi_views, specs, trees, turns
from acmelite.agents import base, presets, r2d2
from acmelite.agents.common import (
    actions,
    beliefs,
    leniency,
    player_networks,
    previous_step,
    q_learning,
    tables,
)
from acmelite.agents.common.team_settings import TeamBuilder, TeamConfig
from acmelite.builder import Feed, Learner, Policy, PolicyOutput, Rollout
from acmelite.experience import Array, Batch, Outline, PolicyInput
from acmelite.networks import Linear, RecurrentQOutputs, heads, pick, pure, selection
from acmelite.networks.legal import only_legal
from acmelite.replay.recorded import GREEDY_ACTION
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

__all__ = ["PRESETS", "IQLBuilder", "TeamConfig"]

_NO_ACTION = -1
_CENTRING_LOSS = "centring_loss"  # Its name among the network's outputs.


PRESETS = presets.configs("iql", TeamConfig)
PAPER = presets.of("iql")["paper"].agent_values


def allowed(observation: Tree, players: int) -> Array:
    """[..., players, actions + 1]. The last action is to wait, for whoever has no other."""
    is_mover = jax.nn.one_hot(observation[turns.MOVER], players, dtype=bool)
    moves = is_mover[..., None] & observation[turns.LEGAL][..., None, :]
    return jnp.concatenate([moves, ~moves.any(axis=-1, keepdims=True)], axis=-1)


def _best(q: Array, legal: Array) -> Array:
    return jnp.where(legal, q, -jnp.inf).argmax(axis=-1)


def _drawn(q: Array, legal: Array, temperature: float, keys: Array) -> Array:
    """[B] legal actions, each with the chance softmax(q / temperature)."""

    def draw(key: Array, logits: Array) -> Array:
        own_key = jax.random.fold_in(key, 2)  # Apart from the draws of epsilon and of its rung.
        return jax.random.categorical(own_key, logits)

    return jax.vmap(draw)(keys, only_legal(q / temperature, legal))


def _everyones(action: Array, legal: Array) -> Array:
    """[..., players]: the mover's action, and the others' wait."""
    return jnp.where(legal[..., -1], legal.shape[-1] - 1, action[..., None])


@dataclasses.dataclass(frozen=True)
class IQLBuilder(TeamBuilder):
    """IQL. An `encoder` or a `network` gets one player's inputs, as a float32 vector.

    The network is called as R2D2's is. Its last action value is that of waiting.
    """

    config: TeamConfig = dataclasses.field(default_factory=TeamConfig)
    name = "iql"
    actions = actions.TURNS
    _unused_members = ("optimizer", "extra_loss")  # `network` is a method here.
    evaluation_epsilon = 0.0  # A game cannot loop.

    def announced(self, spec: EnvironmentSpec, greedy: Array) -> list[Array]:
        """What all players are told besides the game, given the last mover's greedy action."""
        return []

    def combine(self, values: Array) -> Array:
        """From the players' values, on the last axis, to those that learn the team's return."""
        return values

    def heads(self, spec: EnvironmentSpec, features: Array, legal: Array) -> dict[str, Array]:
        value = Linear(1, gain=0.1)(features)
        advantages = Linear(legal.shape[-1], gain=0.1)(features)
        mean = jnp.mean(advantages, axis=-1, keepdims=True, where=legal)
        return {"q": value + advantages - mean}

    def loss(self, outputs: dict[str, Array], target_q: Array, batch: Batch) -> base.Loss:
        """From [B, T + 1, players, ...] outputs."""
        import chex

        config = self.config.at(batch)
        data = batch.data
        q = outputs["q"]
        B, T = data.reward.shape
        chex.assert_shape([q, target_q], (B, T + 1, None, None))

        legal = allowed(data.observation, q.shape[2])
        # From here on, values are [B, T, players], or [B, T, 1] if `combine` sums them.
        best_t = self.combine(pick(target_q, _best(q, legal)))[:, 1:]
        q_a_tm1 = self.combine(pick(q[:, :-1], _everyones(data.action, legal[:, :-1])))
        returns = functools.partial(r2d2.n_step_returns, config, data)
        returns_tm1 = jax.vmap(returns, in_axes=2, out_axes=2)(best_t)  # For each player.
        errors = (jax.lax.stop_gradient(returns_tm1) - q_a_tm1) * data.mask[..., None]
        losses = jnp.sum(q_learning.penalties(config, errors), axis=1).mean(axis=1)
        total = jnp.mean(q_learning.importance_weights(config, batch) * losses)
        priorities = r2d2.priorities(config, jnp.abs(errors).mean(axis=2), data.mask)
        return base.Loss.of(total, {"first_q": jnp.mean(q_a_tm1[:, 0])}, priorities)

    def make_rollout(self) -> Rollout:
        return dataclasses.replace(super().make_rollout(), record_carry=False)

    def make_feeds(self, spec: EnvironmentSpec) -> list[Feed]:
        config = self.config
        adder = adders.Episodes(turns.longest_game(spec))

        def priority(outline: Outline) -> Array:
            return r2d2.priorities(config, q_learning.actor_errors(config, outline), outline.mask)

        table = tables.replay_table(config, adder)
        return self.feeds_for_network(spec, Feed(table, adder, config.batch_size, priority))

    def _inputs(self, spec: EnvironmentSpec, observation: Tree, greedy: Array) -> Array:
        """[B, T, players, inputs]. A row has nothing of the other players' views."""
        players = turns.players(spec)
        if turns.VALUES in observation:
            seen = observation[turns.VALUES]
        else:
            seen = jnp.unpackbits(observation[turns.BITS], axis=-1).astype(jnp.float32)
        if self.config.belief and (rules := hanabi_views.rules_of(spec)):
            seen = beliefs.with_belief(rules, seen)
        whose_turn = (observation[turns.MOVER][..., None] - jnp.arange(players)) % players
        told = [x[:, :, None].repeat(players, axis=2) for x in self.announced(spec, greedy)]
        return jnp.concatenate([seen, jax.nn.one_hot(whose_turn, players), *told], axis=-1)

    def _player_spec(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        """One player's inputs, and their actions, of which the last is to wait."""
        observation = specs.zeros(spec.observation, 1, 1)
        greedy = specs.zeros(spec.action, 1, 1)
        inputs = jax.eval_shape(functools.partial(self._inputs, spec), observation, greedy)
        action = dm_specs.DiscreteArray(spec.action.num_values + 1)
        return EnvironmentSpec(dm_specs.Array(inputs.shape[-1:], jnp.float32), action)

    def make_network(self, spec: EnvironmentSpec) -> pure.Network[RecurrentQOutputs]:
        """The user's network, which is for one player. The built-in one is in `network`."""
        player_spec = self._player_spec(spec)
        shapes = {"q": (player_spec.action.num_values,)}
        return self.network_from(None, pure.Interface(player_spec, RecurrentQOutputs, shapes))

    def network(self, spec: EnvironmentSpec) -> hk.Transformed:  # type: ignore[misc]
        """Maps the team's [B, T, ...] observations, the greedy actions before them, and a state.

        It returns the outputs of `heads`, as [B, T, players, ...], and the next state.
        """
        if self.own_network is not None:
            inputs_of = functools.partial(self._inputs, spec)
            return player_networks.for_team(self.make_network(spec), inputs_of)
        config = self.config
        players = turns.players(spec)

        def forward(observation: Tree, greedy: Array, state: Tree) -> tuple[Tree, Tree]:
            inputs = player_networks.to_rows(self._inputs(spec, observation, greedy))
            losses = {}
            if config.select_inputs:
                inputs, centring_loss = selection.InputSelection()(inputs)
                losses[_CENTRING_LOSS] = player_networks.from_rows(centring_loss, players)
            encoder = self.make_encoder(self._player_spec(spec), jax.nn.relu, config.hidden_layers)
            encoded = heads.over_time(encoder, inputs)
            features = encoded
            next_state = []
            for layer, before in enumerate(player_networks.state_to_rows(state)):
                with hk.name_scope(f"memory_{layer}"):
                    features, after = heads.lstm_over_episodes(features, config.lstm_size, before)
                next_state.append(tuple(after))
            if config.skip_lstm:
                features = jnp.concatenate([features, encoded], axis=-1)
            features = player_networks.from_rows(features, players)
            outputs = self.heads(spec, features, allowed(observation, players))
            return outputs | losses, player_networks.state_from_rows(tuple(next_state), players)

        return hk.without_apply_rng(hk.transform(forward))

    def initial_state(self, spec: EnvironmentSpec, size: int) -> Tree:
        """Its leaves are [size, players, ...]."""
        players = turns.players(spec)
        if self.own_network is not None:
            rows = self.make_network(spec).initial_state(size * players)
            return player_networks.state_from_rows(rows, players)
        zeros = jnp.zeros((size, players, self.config.lstm_size))
        return ((zeros, zeros),) * self.config.lstm_layers

    def make_policy(self, spec: EnvironmentSpec) -> Policy:
        network = self.network(spec)

        def act(params: Tree, carry: Tree, inputs: PolicyInput, keys: Array) -> PolicyOutput:
            last_greedy, state = carry
            step = trees.map_leaves(lambda leaf: leaf[:, None], inputs.observation)
            outputs, state = network.apply(params, step, last_greedy[:, None], state)
            q = outputs["q"][:, 0]

            observation = previous_step.plain(inputs.observation)
            movers_q = q[jnp.arange(len(q)), observation[turns.MOVER], :-1]
            movers_legal = observation[turns.LEGAL]
            # There is one draw for each action, and the last says whether to explore.
            draws = jax.vmap(lambda key: jax.random.uniform(key, q.shape[-1:]))(keys)
            explores = draws[:, -1] < q_learning.epsilons(self.config, inputs)
            greedy = _best(movers_q, movers_legal).astype(jnp.int32)
            temperature = self.config.exploration_temperature
            chosen = _drawn(movers_q, movers_legal, temperature, keys) if temperature else greedy
            action = jnp.where(explores, _best(draws[:, :-1], movers_legal), chosen)

            legal = allowed(observation, q.shape[1])

            def team_value(move: Array) -> Array:
                return self.combine(pick(q, _everyones(move, legal))).mean(axis=1)

            extras = {
                "taken": team_value(action),
                "best": team_value(greedy),
                GREEDY_ACTION: greedy,
            }
            return action, extras, (greedy, state)

        def initial_carry(size: int) -> Tree:
            return jnp.full(size, _NO_ACTION, jnp.int32), self.initial_state(spec, size)

        policy = Policy(act, initial_carry)
        if self.config.epsilon_per_episode and self.config.epsilon != 0:
            policy = q_learning.with_rung_per_episode(self.config, policy)
        return self.policy_for_network(spec, policy)

    def make_learner(self, spec: EnvironmentSpec) -> Learner:
        network = self.network(spec)

        def init(key: Array) -> tuple[Tree, Tree]:
            observation = base.blank(spec.observation, 1, 1)
            greedy = jnp.zeros((1, 1), jnp.int32)
            params = network.init(key, observation, greedy, self.initial_state(spec, 1))
            return params, params

        def objective(params: Tree, target: Tree, batch: Batch) -> base.Loss:
            data = batch.data
            before_start = ((0, 0), (1, 0))
            greedy = jnp.pad(data.extras[GREEDY_ACTION], before_start, constant_values=_NO_ACTION)
            state = self.initial_state(spec, len(greedy))
            outputs, final_state = network.apply(params, data.observation, greedy, state)
            target_outputs, _ = network.apply(target, data.observation, greedy, state)
            batch = previous_step.map_observations(previous_step.plain, batch)
            centring_loss = outputs.pop(_CENTRING_LOSS, None)
            agent_loss = self.loss(outputs, target_outputs["q"], batch)
            if centring_loss is not None:
                of_moves = jnp.mean(centring_loss[:, :-1] * data.mask[..., None])
                total, (priorities, metrics) = agent_loss  # A user's loss may be a plain tuple.
                agent_loss = base.Loss.of(total + of_moves, metrics, priorities)
            extras = {name: value for name, value in outputs.items() if name != "q"}
            named = RecurrentQOutputs(outputs["q"], final_state, extras)
            return self.with_extra_loss(agent_loss, params, named, batch)

        learner = self.descend(init, objective, base.periodic(self.config.target_period))
        if self.config.lenient_steps:
            return leniency.without_early_penalties(learner, self.config.lenient_steps)
        return learner


CONFIG, BUILDER, ENV_NAME = TeamConfig, IQLBuilder, "hanabi"
