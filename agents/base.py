"""What the agents share: settings, defaults that follow from the specs, and gradient descent."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from acmelite import specs, trees, turns
from acmelite.agents.common import actions as action_kinds
from acmelite.builder import Builder, Learner, Metrics, Rollout, SlicedStep
from acmelite.config import Config, name_of, recorded, setting
from acmelite.errors import SpecError
from acmelite.experience import Array, Batch
from acmelite.networks import encodings, torsos
from acmelite.trees import Tree

__all__ = ["AgentBuilder", "AgentConfig", "State", "periodic", "polyak"]

Objective = Callable[[Tree, Tree, Batch], tuple[Array, tuple[Array | None, Metrics]]]
"""`(params, target, batch) -> (loss, (priorities, metrics))`. The loss is a mean over items."""

_FRAMES_PER_SLICE = {"nature": 40, "resnet": 20}  # So that activations stay in a core's cache.


@dataclasses.dataclass(frozen=True)
class AgentConfig(Config):
    """A field left at None follows from the specs: see the builder's two tables of defaults."""

    torso: str | None = setting(None, "What encodes images.", choices=tuple(torsos.IMAGE_TORSOS))
    hidden_size: int = setting(64, "Units in each layer that encodes vectors.", minimum=1)
    num_groups: int = setting(4, "Groups of environments: the most actors of use.", minimum=1)
    group_size: int = setting(8, "Environments that step together in a group.", minimum=1)
    unroll_length: int = setting(20, "Steps that a group takes per round.", minimum=1)
    policy_lag: int = setting(1, "Rounds by which the actors' parameters trail.", minimum=0)
    batch_size: int = setting(8, "Items in a learner step.", minimum=1)
    slice_size: int | None = setting(None, "Items per gradient slice on a CPU.", minimum=1)
    error_buffer: float | None = setting(None, "Samples that the ratio may be off by.", above=0)
    discount: float = setting(0.99, "Discount per step.", minimum=0, maximum=1)
    max_abs_reward: float | None = setting(
        None, "Clip rewards to this; 0 for no clip. It is 1 on Atari.", minimum=0
    )
    optimizer: str = setting(
        "adam", "The optimiser.", choices=("adam", "rmsprop", "centered_rmsprop")
    )
    learning_rate: float | None = setting(None, "The optimiser's step size.", minimum=0)
    decay_steps: int = setting(
        0, "Learner steps over which the learning rate falls to zero; 0 keeps it.", minimum=0
    )
    optimizer_epsilon: float = setting(1e-5, "Added to the optimiser's denominator.", above=0)
    max_gradient_norm: float = setting(0.5, "Clip gradients to this; 0 for no clip.", minimum=0)
    _: dataclasses.KW_ONLY
    settle_steps: int | None = setting(
        None, "Learner steps after which the learning rate is a third; 0 keeps it.", minimum=0
    )
    observation_encoding: str | None = setting(
        None,
        "With basic, MultiDiscrete is not one-hot, and only channels-last uint8 is an image.",
        choices=("auto", "basic"),
    )


class State(NamedTuple):
    params: Tree
    target: Tree  # Whatever follows the parameters without a gradient.
    optimizer: Tree
    steps: Array


Follow = Callable[[State, Metrics], Tree]
"""The next target, from the state after a step and that step's metrics."""


def periodic(period: int) -> Follow:
    """Copies the parameters that the target has, every `period` learner steps."""

    def follow(state: State, _: Metrics) -> Tree:
        due, params = state.steps % period == 0, {key: state.params[key] for key in state.target}
        return jax.tree.map(lambda new, old: jnp.where(due, new, old), params, state.target)

    return follow


def polyak(rate: float) -> Follow:
    """Moves the target that share of the way to the parameters, every learner step."""

    def follow(state: State, _: Metrics) -> Tree:
        params = {key: state.params[key] for key in state.target}
        return jax.tree.map(lambda new, old: old + rate * (new - old), params, state.target)

    return follow


def _optimizer(config: Any, steps: Array = 0) -> Any:
    import optax

    rate, epsilon = config.learning_rate, config.optimizer_epsilon
    if config.settle_steps:
        rate *= jnp.where(steps < config.settle_steps, 1, 1 / 3)
    if config.decay_steps:
        rate = optax.linear_schedule(rate, 0, config.decay_steps)
    descent = {
        "adam": optax.adam(rate, eps=epsilon),
        "rmsprop": optax.rmsprop(rate, decay=0.99, eps=epsilon),
        "centered_rmsprop": optax.rmsprop(rate, decay=0.95, eps=epsilon, centered=True),
    }[config.optimizer]
    norm = config.max_gradient_norm
    return optax.chain(optax.clip_by_global_norm(norm) if norm else optax.identity(), descent)


ConfigT = TypeVar("ConfigT", bound=AgentConfig)


@dataclasses.dataclass(frozen=True)
class AgentBuilder(Builder, Generic[ConfigT]):
    """A builder with a config. It leaves the feeds, the policy and the loss to its subclass.

    `encoder(observation_spec)`, if given, makes a Haiku function from [N, ...] observations to
    [N, features], in place of `networks.Encoder`.
    """

    config: ConfigT
    encoder: Callable[[Tree], Any] | None = dataclasses.field(default=None, kw_only=True)

    actions: ClassVar[action_kinds.Actions] = action_kinds.DISCRETE
    image_defaults: ClassVar[Mapping[str, Any]] = {}
    vector_defaults: ClassVar[Mapping[str, Any]] = {}
    kept_on_resume: ClassVar[tuple[str, ...]] = ("observation_encoding", "max_abs_reward")
    """Unless they are given, a resumed run takes these settings from the stored run."""

    _samples = True  # False in a greedy copy. It is no field, as it is no hyperparameter.

    def resuming(self, hyperparameters: Mapping[str, Any]) -> Any:
        stored = {name: hyperparameters.get(name) for name in self.kept_on_resume}
        return dataclasses.replace(self, config=self.config.with_defaults(stored))

    def configure(self, spec: specs.EnvironmentSpec) -> Any:
        action_kinds.require(self.name, self.actions, spec)
        if any(map(encodings.is_image, trees.leaves(self.encoder_spec(spec)))):
            config = self.config.with_defaults(self.image_defaults)
            config = config.with_defaults({"torso": "nature"})
        elif self.config.torso in (None, "mlp"):
            config = self.config.with_defaults(self.vector_defaults)
            config = config.with_defaults({"torso": "mlp"})
        else:
            side = encodings.SMALLEST_SIDE
            raise SpecError(
                f"torso={self.config.torso} needs an image of {side}x{side} or more, but "
                f"observation is {specs.describe(spec.agent_observation)}. Use torso=mlp."
            )
        config = config.with_defaults(
            {
                "learning_rate": 1e-3,
                "settle_steps": 0,
                "observation_encoding": "auto",
                "max_abs_reward": 1.0 if spec.is_atari else 0.0,
            }
        )
        filled = dataclasses.replace(self, config=config)
        frames, size = _FRAMES_PER_SLICE.get(str(config.torso)), config.batch_size
        if frames:
            size = max(frames // filled.make_feeds(spec)[0].adder.frames_per_item, 1)
        return dataclasses.replace(self, config=filled.config.with_defaults({"slice_size": size}))

    def hyperparameters(self) -> dict[str, Any]:
        own = (field.name for field in dataclasses.fields(self) if field.name != "config")
        return recorded(self.config) | {key: recorded(getattr(self, key)) for key in own}

    def make_rollout(self) -> Rollout:
        given = {name: value for name, value in vars(self.config).items() if value is not None}
        return Rollout.from_mapping(given)

    def encoder_spec(self, spec: specs.EnvironmentSpec) -> Tree:
        """The spec of the observation, with the encoding that the config asks for."""
        if self.config.observation_encoding == "basic":
            return encodings.basic(spec.agent_observation)
        return spec.agent_observation

    def describe_inputs(self, spec: specs.EnvironmentSpec) -> list[str]:
        """Which encoder each array of the observation gets."""
        if self.encoder:
            return [f"observation goes to your encoder, {name_of(self.encoder)}"]
        if turns.is_turn_based(spec):
            return ["each player's view is numbers, into an MLP"]
        torso = None if self.config.torso == "mlp" else self.config.torso
        return [
            f"{name} ({specs.describe(leaf)}) is {encodings.describe(leaf, torso)}"
            for name, leaf in trees.named_leaves(self.encoder_spec(spec), "observation")
        ]

    def _without_sampling(self) -> Any:
        builder = copy.copy(self)
        object.__setattr__(builder, "_samples", False)
        return builder

    def make_encoder(
        self, spec: specs.EnvironmentSpec, activation: torsos.Torso = jnp.tanh, layers: int = 2
    ) -> Any:
        """A new encoder. Call it inside a Haiku transform."""
        if self.encoder:
            return self.encoder(self.encoder_spec(spec))
        images, sizes = torsos.IMAGE_TORSOS[str(self.config.torso)], [self.config.hidden_size]
        return torsos.Encoder(self.encoder_spec(spec), images, sizes * layers, activation)

    def descend(
        self,
        init: Callable[[Array], tuple[Tree, Tree]],
        objective: Objective,
        follow: Follow = lambda state, metrics: state.target,
        policy_params: Callable[[Tree], Tree] = lambda params: params,
    ) -> Learner:
        """A learner that minimises `objective`, from `init(key) -> (params, target)`."""

        def initial_state(key: Array) -> State:
            params, target = init(key)
            return State(
                params,
                jax.tree.map(jnp.copy, target),
                _optimizer(self.config).init(params),
                jnp.int32(0),
            )

        def gradient(state: State, batch: Batch) -> Any:
            derivative = jax.value_and_grad(objective, has_aux=True)
            (loss, (priorities, metrics)), gradients = derivative(state.params, state.target, batch)
            return (gradients, metrics), priorities, {"loss": loss, **metrics}

        def apply(state: State, means: tuple[Tree, Metrics]) -> State:
            optimizer = _optimizer(self.config, state.steps)
            updates, optimizer_state = optimizer.update(means[0], state.optimizer)
            params = jax.tree.map(jnp.add, state.params, updates)
            state = State(params, state.target, optimizer_state, state.steps + 1)
            return state._replace(target=follow(state, means[1]))

        step = SlicedStep(gradient, apply, self.config.slice_size or self.config.batch_size)
        return Learner(initial_state, step, lambda state: policy_params(state.params))


def clip_rewards(config: AgentConfig, reward: Array) -> Array:
    return (
        reward.clip(-config.max_abs_reward, config.max_abs_reward)
        if config.max_abs_reward
        else reward
    )


def blank(spec: Tree, *leading: int) -> Tree:
    """Zeros to initialise a network with."""
    return jax.tree.map(jnp.asarray, specs.zeros(spec, *leading))
