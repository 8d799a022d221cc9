"""What the agents share: defaults that follow from the specs, encoders, and gradient descent."""

import copy
import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from acmelite import schedules, specs, trees, turns
from acmelite.agents.common import actions as action_kinds
from acmelite.agents.common import jax_defaults, ramps
from acmelite.agents.common.settings import AgentConfig
from acmelite.builder import Builder, Learner, LearnerOutput, Metrics, Rollout, SlicedStep
from acmelite.config import (
    field_types,
    in_place_of_unset,
    name_of,
    recorded,
    refuse_lost_defaults,
    takes_schedule,
    usual_settings,
)
from acmelite.errors import ConfigError, SpecError
from acmelite.experience import Array, Batch
from acmelite.networks import encodings, torsos
from acmelite.trees import Tree

if TYPE_CHECKING:
    import optax
    from typing_extensions import Self

__all__ = ["AgentBuilder", "AgentConfig", "Loss", "State", "periodic", "polyak"]

Defaults = Mapping[str, float | str]

_SHARED_DEFAULTS: Defaults = {
    "learning_rate": 1e-3,
    "settle_steps": 0,
    "observation_encoding": "auto",
    "max_abs_reward": 0.0,
}
_RATE_DECAYS = ("settle_steps", "decay_steps")
_FRAMES_PER_SLICE = {"nature": 40, "resnet": 20}  # So that activations stay in a core's cache.


class State(NamedTuple):
    """The state of a learner that `descend` makes."""

    params: Tree
    target: Tree  # Whatever follows the parameters without a gradient.
    optimizer: Tree
    steps: Array


class _Means(NamedTuple):
    """What the slices of a batch average, before the optimiser's update."""

    gradients: Tree
    metrics: Metrics


def _gradient_norm(means: _Means) -> Metrics:
    """Of the whole batch, before clipping."""
    import optax

    return {"gradient_norm": optax.tree.norm(means.gradients)}


class LossDetails(NamedTuple):
    priorities: Array | None  # [B], or None if they stay as they are.
    metrics: Metrics


class Loss(NamedTuple):
    """What an objective returns, in the form that `jax.value_and_grad` takes with `has_aux`."""

    value: Array  # A mean over the items of the batch.
    details: LossDetails

    @classmethod
    def of(cls, value: Array, metrics: Metrics, priorities: Array | None = None) -> "Loss":
        return cls(value, LossDetails(priorities, metrics))


Objective = Callable[[Tree, Tree, Batch], Loss]
"""`(params, target, batch) -> Loss`"""

Follow = Callable[[State, Metrics], Tree]
"""The next target, from the state after a step and that step's metrics."""


def periodic(period: int) -> Follow:
    """Copies the parameters that the target has, every `period` learner steps."""

    def follow(state: State, _: Metrics) -> Tree:
        is_due = state.steps % period == 0
        params = {key: state.params[key] for key in state.target}
        return jax.tree.map(lambda new, old: jnp.where(is_due, new, old), params, state.target)

    return follow


def polyak(rate: float) -> Follow:
    """Moves the target that share of the way to the parameters, every learner step."""

    def follow(state: State, _: Metrics) -> Tree:
        params = {key: state.params[key] for key in state.target}
        return jax.tree.map(lambda new, old: old + rate * (new - old), params, state.target)

    return follow


ConfigT = TypeVar("ConfigT", bound=AgentConfig)


@dataclasses.dataclass(frozen=True)
class AgentBuilder(Builder, Generic[ConfigT]):
    """A builder with a config. It leaves the feeds, the policy and the loss to its subclass.

    `encoder(observation_spec)`, if given, makes a Haiku function from [N, ...] observations to
    [N, features], in place of `networks.Encoder`.
    """

    config: ConfigT
    encoder: Callable[[Tree], torsos.Encode] | None = dataclasses.field(default=None, kw_only=True)

    actions: ClassVar[action_kinds.Actions] = action_kinds.DISCRETE
    # One table for each kind of task. Its entries replace `AUTO` and `Usual` values of the config.
    image_defaults: ClassVar[Defaults] = {}
    atari_defaults: ClassVar[Defaults] = {}  # On top of those for images.
    vector_defaults: ClassVar[Defaults] = {}
    continuous_defaults: ClassVar[Defaults] = {}  # On top of those for vectors.
    jax_defaults: ClassVar[Defaults] = {}  # On top of those for vectors and continuous actions.
    game_defaults: ClassVar[Defaults] = {}  # On top of those for vectors, in a competitive game.

    _samples = True  # False in a greedy copy. It is no field, as it is no hyperparameter.

    def with_settings(self, **settings: Any) -> "Self":
        """A copy with these fields of the config changed."""
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **settings))

    def tuned_defaults(self, spec: specs.EnvironmentSpec) -> Defaults:
        """This agent's defaults for this kind of task."""
        if self._sees_images(spec):
            defaults = {"torso": "nature", **self.image_defaults}
            if spec.is_atari:
                defaults |= self._on_top_of("image_defaults", "atari_defaults")
            return defaults
        defaults = {"torso": "mlp", **self.vector_defaults}
        if all(leaf.dtype.kind == "f" for leaf in trees.leaves(spec.action)):
            defaults |= self._on_top_of("vector_defaults", "continuous_defaults")
        if spec.has_opponents:
            defaults |= self._on_top_of("vector_defaults", "game_defaults")
        if spec.in_jax:
            defaults |= jax_defaults.of(self)
            defaults |= self._on_top_of("vector_defaults", "jax_defaults")
        return defaults

    def _on_top_of(self, general: str, special: str) -> Defaults:
        """The special table, without the entries that a subclass changed in the general one."""
        owner = next(kind for kind in type(self).__mro__ if special in vars(kind))
        inherited = getattr(owner, general)
        own = getattr(self, general)
        changed = {name for name in own if own[name] != inherited.get(name)}
        table = getattr(self, special)
        return {name: value for name, value in table.items() if name not in changed}

    def default_settings(self, spec: specs.EnvironmentSpec) -> Defaults:
        """The value, in this environment, of each setting that is left at `AUTO` or `Usual`."""
        defaults = {**_SHARED_DEFAULTS, "error_buffer": 0.0}
        if spec.is_atari:
            defaults["max_abs_reward"] = 1.0
        defaults |= self.tuned_defaults(spec)
        if self._has_scheduled_rate():
            defaults |= dict.fromkeys(_RATE_DECAYS, 0)
        return defaults

    def _has_scheduled_rate(self) -> bool:
        return "learning_rate" in self.config.scheduled_settings()

    def resuming(self, hyperparameters: Mapping[str, Any]) -> "Self":
        self._check_config_class()
        tables = [self.image_defaults, self.atari_defaults, self.vector_defaults]
        tables += [self.continuous_defaults, self.jax_defaults, self.game_defaults]
        names = set(_SHARED_DEFAULTS).union(usual_settings(self.config), *tables)
        if self._has_scheduled_rate():
            names -= set(_RATE_DECAYS)
        kinds = field_types(type(self.config))
        stored = {
            name: value
            for name, value in hyperparameters.items()
            if name in names and _is_recorded_whole(value, kinds[name])
        }
        config = ramps.as_stored(in_place_of_unset(self.config, stored), hyperparameters)
        return dataclasses.replace(self, config=config)

    def lasting(self, actor_steps: int) -> "Self":
        rate = schedules.ramp_in(self.config.learning_rate)
        if rate and rate.end == 0 and rate.actor_steps and rate.actor_steps < actor_steps:
            warnings.warn(
                f"learning_rate is 0 from step {rate.actor_steps:,} on, so nothing is learned in "
                f"the steps up to {actor_steps:,}. Give the schedule that length, as in "
                f"{rate.lasting(actor_steps)}. A resumed run needs --allow_changes for it.",
                stacklevel=1,
            )
        return dataclasses.replace(self, config=ramps.lasting(self.config, actor_steps))

    def configure(self, spec: specs.EnvironmentSpec) -> "Self":
        self._check_config_class()
        action_kinds.require(self.name, self.actions, spec)
        defaults = {**usual_settings(self.config), **self.default_settings(spec)}
        config = in_place_of_unset(self.config, defaults)
        ramps.require_lengths(config)
        for name in _RATE_DECAYS:
            if self._has_scheduled_rate() and getattr(config, name):
                raise ConfigError(
                    f"learning_rate is a schedule, and {name}={getattr(config, name)} would lower "
                    f"it a second time. Use {name}=0."
                )
        if config.torso != "mlp" and not self._sees_images(spec):
            side = encodings.SMALLEST_SIDE
            raise SpecError(
                f"torso={config.torso} needs an image of {side}x{side} or more, but "
                f"observation is {specs.describe(spec.agent_observation)}. Use torso=mlp."
            )
        slice_size = dataclasses.replace(self, config=config)._default_slice_size(spec)
        return dataclasses.replace(self, config=config.with_defaults({"slice_size": slice_size}))

    def _check_config_class(self) -> None:
        refuse_lost_defaults(type(self), ["config"])
        usual = self.__dataclass_fields__["config"].default_factory
        if not dataclasses.is_dataclass(usual):
            return
        for field in dataclasses.fields(usual):
            if not hasattr(self.config, field.name):
                raise ConfigError(
                    f"{type(self).__name__} needs a {name_of(usual)}, not a "
                    f"{type(self.config).__name__}, which has no {field.name}."
                )

    def _sees_images(self, spec: specs.EnvironmentSpec) -> bool:
        return any(map(encodings.is_image, trees.leaves(self.encoder_spec(spec))))

    def _default_slice_size(self, spec: specs.EnvironmentSpec) -> int:
        if self.config.torso not in _FRAMES_PER_SLICE:
            return self.config.batch_size
        frames_per_item = self.make_feeds(spec)[0].adder.frames_per_item
        return max(_FRAMES_PER_SLICE[self.config.torso] // frames_per_item, 1)

    def hyperparameters(self) -> dict[str, Any]:
        return recorded(self.config) | recorded(self._fields_beside_config())

    def _fields_beside_config(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self) if field.name != "config"]
        return {name: getattr(self, name) for name in names}

    def make_rollout(self) -> Rollout:
        given = {name: value for name, value in vars(self.config).items() if value is not None}
        has_schedules = bool(self.config.scheduled_settings())
        return Rollout.from_mapping(given | {"timed_batches": has_schedules})

    def encoder_spec(self, spec: specs.EnvironmentSpec) -> Tree:
        """The spec of the observation, with the encoding that the config asks for."""
        if self.config.observation_encoding == "basic":
            return encodings.basic(spec.agent_observation)
        return spec.agent_observation

    def _grid_channels(self) -> int:
        """Of the convolution that reads a grid. With 0, grids are flattened."""
        return 0

    def describe_inputs(self, spec: specs.EnvironmentSpec) -> list[str]:
        """Which encoder each array of the observation gets."""
        if self.encoder:
            return [f"observation goes to your encoder, {name_of(self.encoder)}"]
        if turns.is_turn_based(spec):
            return ["each player's view is numbers, into an MLP"]
        torso = None if self.config.torso == "mlp" else self.config.torso
        convolves_grids = self._grid_channels() > 0
        return [
            f"{name} ({specs.describe(leaf)}) is {encodings.describe(leaf, torso, convolves_grids)}"
            for name, leaf in trees.named_leaves(self.encoder_spec(spec), "observation")
        ]

    def describe_schedules(self) -> list[str]:
        return ramps.describe(self.config)

    def _without_sampling(self) -> "Self":
        builder = copy.copy(self)
        object.__setattr__(builder, "_samples", False)
        return builder

    def make_encoder(
        self, spec: specs.EnvironmentSpec, activation: torsos.Torso = jnp.tanh, layers: int = 2
    ) -> torsos.Encode:
        """A new encoder. Call it inside a Haiku transform."""
        if self.encoder:
            return self.encoder(self.encoder_spec(spec))
        image_torso = torsos.IMAGE_TORSOS[self.config.torso]
        sizes = [self.config.hidden_size] * layers
        return torsos.Encoder(
            self.encoder_spec(spec),
            image_torso,
            sizes,
            activation,
            grid_channels=self._grid_channels(),
        )

    def make_update_rule(
        self, learning_rate: "optax.ScalarOrSchedule"
    ) -> "optax.GradientTransformation":
        """What turns a clipped gradient into a change of the parameters."""
        import optax

        epsilon = self.config.optimizer_epsilon
        if self.config.optimizer == "rmsprop":
            return optax.rmsprop(learning_rate, decay=0.99, eps=epsilon)
        if self.config.optimizer == "centered_rmsprop":
            return optax.rmsprop(learning_rate, decay=0.95, eps=epsilon, centered=True)
        return optax.adam(learning_rate, eps=epsilon)

    def _optimizer_at(self, learning_rate: Array, steps: Array) -> "optax.GradientTransformation":
        import optax

        config = self.config
        if config.settle_steps:
            learning_rate *= jnp.where(steps < config.settle_steps, 1, 1 / 3)
        if config.decay_steps:
            learning_rate = optax.linear_schedule(learning_rate, 0, config.decay_steps)
        clipping = optax.identity()
        if isinstance(config.max_gradient_norm, jax.Array) or config.max_gradient_norm:
            clipping = optax.clip_by_global_norm(config.max_gradient_norm)
        return optax.chain(clipping, self.make_update_rule(learning_rate))

    def descend(
        self,
        init: Callable[[Array], tuple[Tree, Tree]],
        objective: Objective,
        follow: Follow = lambda state, metrics: state.target,
        policy_params: Callable[[Tree], Tree] = lambda params: params,
    ) -> Learner:
        """A learner that minimises `objective`, from `init(key) -> (params, target)`.

        The metrics gain `gradient_norm`, and each schedule's value under its setting's name.
        """
        config = self.config
        has_constant_rate = not self._has_scheduled_rate()

        def initial_state(key: Array) -> State:
            params, target = init(key)
            # The rate does not decide the shapes of the optimiser's state.
            optimizer = self._optimizer_at(config.learning_rate if has_constant_rate else 0.0, 0)
            target = jax.tree.map(jnp.copy, target)
            return State(params, target, optimizer.init(params), jnp.int32(0))

        def gradient(state: State, batch: Batch) -> LearnerOutput:
            derivative = jax.value_and_grad(objective, has_aux=True)
            (loss, (priorities, metrics)), gradients = derivative(state.params, state.target, batch)
            scheduled = jax.tree.map(jnp.float32, config.scheduled_values(batch))
            metrics = {**metrics, **scheduled}
            return _Means(gradients, metrics), priorities, {"loss": loss, **metrics}

        def apply(state: State, means: _Means) -> State:
            gradients, metrics = means
            rate = config.learning_rate if has_constant_rate else metrics["learning_rate"]
            optimizer = self._optimizer_at(rate, state.steps)
            updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
            params = jax.tree.map(jnp.add, state.params, updates)
            state = State(params, state.target, optimizer_state, state.steps + 1)
            return state._replace(target=follow(state, metrics))

        step = SlicedStep(gradient, apply, config.slice_size or config.batch_size, _gradient_norm)
        return Learner(initial_state, step, lambda state: policy_params(state.params))


def _is_recorded_whole(stored: object, kinds: Sequence[object]) -> bool:
    """Whether config.json has the setting's value. Of a function, it has only the name."""
    if isinstance(stored, str) and takes_schedule(kinds):
        return schedules.ramp_in(stored) is not None
    if isinstance(stored, str):
        return str in kinds
    return isinstance(stored, (int, float))


def clip_rewards(config: AgentConfig, reward: Array) -> Array:
    if not config.max_abs_reward:
        return reward
    return reward.clip(-config.max_abs_reward, config.max_abs_reward)


def blank(spec: Tree, *leading: int) -> Tree:
    """Zeros to initialise a network with."""
    return jax.tree.map(jnp.asarray, specs.zeros(spec, *leading))
