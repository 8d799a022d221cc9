"""What lets a user change an agent without copying it: `network`, `optimizer` and `extra_loss`."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import jax.numpy as jnp

from acmelite import trees
from acmelite.agents import base
from acmelite.agents.common import own_methods, own_optimizers, previous_step
from acmelite.builder import Feed, Learner, Metrics, Policy
from acmelite.config import AUTO, is_usual, name_of
from acmelite.errors import ConfigError
from acmelite.experience import Array, Batch
from acmelite.networks import encodings, pure
from acmelite.specs import EnvironmentSpec
from acmelite.trees import Tree

if TYPE_CHECKING:
    import optax
    from typing_extensions import Self

__all__ = ["CustomizableBuilder"]

NetworkFactory = Callable[[EnvironmentSpec], pure.Module | tuple[pure.Module, pure.Module]]
"""Makes a module, or for SAC, TD3, D4PG and MPO a pair of them."""

ExtraLoss = Callable[[Tree, Tree, Batch], Array | tuple[Array, Metrics]]
"""`(params, outputs, batch) -> loss`, or `(loss, metrics)`. The loss is a mean over items."""

_EXTRA_LOSS = "extra_loss"  # Its name among the metrics.
_NETWORK_SETTINGS = (
    "torso",
    "hidden_size",
    "grid_channels",
    "lstm_size",
    "gru_size",
    "hidden_layers",
    "layer_norm",
    "lstm_layers",
    "skip_lstm",
    "select_inputs",
)

ConfigT = TypeVar("ConfigT", bound=base.AgentConfig)


@dataclasses.dataclass(frozen=True)
class CustomizableBuilder(base.AgentBuilder[ConfigT]):
    """The base of every built-in agent. docs/recipes.md shows each argument in use.

    Args:
      config: the hyperparameters.
      encoder: makes the part of the built-in network that reads observations.
      network: a function from the `EnvironmentSpec` to a Haiku or Flax module, in place of the
        whole built-in network.
      optimizer: an optax optimiser such as `optax.lion(1e-4)`, or a function of the learning rate
        such as `optax.lion`. Gradients are first clipped to `max_gradient_norm`.
      extra_loss: `(params, outputs, batch) -> (loss, metrics)`. The loss is added to the agent's,
        and the metrics are logged. `outputs` are the network's on `batch.data.observation`.
    """

    _: dataclasses.KW_ONLY
    network: NetworkFactory | None = None
    optimizer: "own_optimizers.Optimizer | None" = None
    extra_loss: ExtraLoss | None = None

    # Members of a subclass that look as if they changed the agent, and do not.
    _unused_members: ClassVar[tuple[str, ...]] = (*own_methods.ARGUMENTS, "_network", "_module")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own_methods.keep_visible(cls)

    @property
    def own_network(self) -> NetworkFactory | None:
        """The argument `network`, even if a subclass has a method of that name."""
        return vars(self).get("network")

    @property
    def _own_optimizer(self) -> "own_optimizers.Optimizer | None":
        return vars(self).get("optimizer")

    @property
    def _own_loss(self) -> ExtraLoss | None:
        return vars(self).get("extra_loss")

    def _certainly_without_sampling(self) -> "Self | None":
        """None for a policy of the user's own, which may go on sampling."""
        return None if self._overrides("make_policy") else self._without_sampling()

    def _overrides(self, *names: str) -> bool:
        return any(own_methods.defined_by_user(type(self), name) for name in names)

    def make_network(self, spec: EnvironmentSpec) -> pure.Network[Any]:
        """The user's network, or else the built-in one."""
        raise ConfigError(f"{type(self).__name__} has no make_network, so it takes no network=.")

    def _own_networks(self, spec: EnvironmentSpec) -> Sequence[pure.Network[Any]]:
        if self.own_network is None and not self._overrides("make_network"):
            return []
        return [self.make_network(spec.without_action_mask())]

    def network_spec(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        """The spec that a network is made for. No network is shown the action mask."""
        spec = spec.without_action_mask()
        if spec.frame_stack > 1:  # Stacked frames are bytes, which are read in one way only.
            return spec
        return spec._replace(observation=self.encoder_spec(spec))

    def network_from(
        self,
        built_in: Callable[[], pure.Module] | None,
        interface: pure.Interface[pure.OutputsT],
    ) -> pure.Network[pure.OutputsT]:
        """For `make_network`: the user's module if there is one, or else `built_in()`."""
        own = self.own_network
        if own is None:
            if built_in is None:
                raise ConfigError(f"{self.name} has a network of this form only with network=.")
            return pure.Network(built_in, interface)
        if pure.is_flax(own):  # Unlike Haiku's, a Flax module can be made beforehand.
            return pure.Network(lambda: own, interface)
        make = cast(Callable[[EnvironmentSpec], pure.Module], own)
        return pure.Network(functools.partial(make, interface.spec), interface)

    def _takes_previous_step(self, spec: EnvironmentSpec) -> bool:
        return any(network.takes_previous_step for network in self._own_networks(spec))

    def feeds_for_network(self, spec: EnvironmentSpec, *feeds: Feed) -> list[Feed]:
        """The feeds, with the last action and reward if the network takes them."""
        if self._takes_previous_step(spec):
            return [previous_step.feed(feed) for feed in feeds]
        return list(feeds)

    def policy_for_network(self, spec: EnvironmentSpec, policy: Policy) -> Policy:
        """The policy, which sees the last action and reward if the network takes them."""
        if self._takes_previous_step(spec):
            return previous_step.policy(policy, spec.action)
        return policy

    def default_settings(self, spec: EnvironmentSpec) -> base.Defaults:
        defaults = dict(super().default_settings(spec))
        if own_optimizers.has_its_own_rate(self._own_optimizer):
            # The record then claims no other rate.
            defaults |= dict.fromkeys(own_optimizers.RATE_SETTINGS, 0)
        return defaults

    def resuming(self, hyperparameters: Mapping[str, Any]) -> "Self":
        has_changed_optimizer = hyperparameters.get("own_optimizer") != name_of(self._own_optimizer)
        if has_changed_optimizer:  # The stored rate was meant for the other optimiser.
            hyperparameters = {
                name: value
                for name, value in hyperparameters.items()
                if name not in own_optimizers.RATE_SETTINGS
            }
        return super().resuming(hyperparameters)

    def configure(self, spec: EnvironmentSpec) -> "Self":
        self._check_arguments()
        builder = super().configure(spec)
        if builder._own_optimizer is not None:
            own_optimizers.check(builder._own_optimizer, builder.config)
        for network in builder._own_networks(spec):
            for doubt in network.check(are_extras_read=builder._reads_extras()):
                warnings.warn(doubt, stacklevel=1)
        unused = builder._settings_of_built_in_network(spec)
        if builder.own_network is not None and unused:
            warnings.warn(
                f"These have no effect beside a network of your own: {', '.join(unused)}.",
                stacklevel=1,
            )
        elif (
            "grid_channels" in unused and builder._grid_channels() and not builder._sees_grids(spec)
        ):
            warnings.warn(
                "grid_channels has no effect, as the observation has no grid: three axes, with a "
                "height and a width from 5 to 35.",
                stacklevel=1,
            )
        return builder

    def _sees_grids(self, spec: EnvironmentSpec) -> bool:
        return any(map(encodings.is_grid, trees.leaves(self.encoder_spec(spec))))

    def _reads_extras(self) -> bool:
        return self._own_loss is not None or self._overrides("make_learner", "loss")

    def _check_arguments(self) -> None:
        for name, code in (("network", self.own_network), ("extra_loss", self._own_loss)):
            if code is not None and not callable(code):
                raise ConfigError(f"{name} must be a function, not a {type(code).__name__}.")
        if self._overrides("make_policy", "make_learner", "descend", "loss"):
            return  # Such a subclass may well use its own members.
        for name in self._unused_members:
            if self._overrides(name):
                argument = name if name in own_methods.ARGUMENTS else "network"
                raise ConfigError(
                    f"{type(self).__name__} defines {name}, which {self.name} never reads. Pass "
                    f"it as an argument: {type(self).__name__}({argument}=...)."
                )

    def make_update_rule(
        self, learning_rate: "optax.ScalarOrSchedule"
    ) -> "optax.GradientTransformation":
        if self._own_optimizer is None:
            return super().make_update_rule(learning_rate)
        return own_optimizers.update_rule(self._own_optimizer, learning_rate)

    def _fields_beside_config(self) -> dict[str, Any]:
        fields = super()._fields_beside_config()
        del fields["optimizer"]  # The config has a setting of that name.
        return fields | {
            "network": self.own_network,
            "own_optimizer": name_of(self._own_optimizer),
            "extra_loss": self._own_loss,
        }

    def describe_inputs(self, spec: EnvironmentSpec) -> list[str]:
        if self.own_network is None:
            return super().describe_inputs(spec)
        return [f"observation goes to your network, {name_of(self.own_network)}"]

    def _settings_of_built_in_network(self, spec: EnvironmentSpec) -> list[str]:
        """Those that the user has set."""
        names = ["encoder"] if self.encoder else []
        return names + self._set_among(_NETWORK_SETTINGS, spec)

    def _set_among(self, settings: Collection[str], spec: EnvironmentSpec) -> list[str]:
        """The settings of a configured builder that differ from their defaults."""
        defaults = self.default_settings(spec)
        names = []
        for field in dataclasses.fields(self.config):
            is_open = field.default is AUTO or is_usual(field.default)
            default = defaults.get(field.name, field.default) if is_open else field.default
            is_set = getattr(self.config, field.name) != default
            if is_set and field.name in settings:
                names.append(field.name)
        return names

    def with_extra_loss(
        self, loss: base.Loss, params: Tree, outputs: Tree, batch: Batch
    ) -> base.Loss:
        """The agent's loss, plus the user's `extra_loss` if there is one."""
        if self._own_loss is None:
            return loss
        total, (priorities, metrics) = loss
        batch = previous_step.map_observations(previous_step.plain, batch)
        extra, added = _checked_extra_loss(self._own_loss(params, outputs, batch))
        taken = added.keys() & {"loss", _EXTRA_LOSS, *metrics, *vars(self.config)}
        if taken:
            raise ConfigError(
                f"extra_loss returns a metric named {min(taken)}, which {self.name} logs already "
                "or has as a setting. Give it another name."
            )
        return base.Loss.of(total + extra, {**metrics, _EXTRA_LOSS: extra, **added}, priorities)

    def descend(
        self,
        init: Callable[[Array], tuple[Tree, Tree]],
        objective: base.Objective,
        follow: base.Follow = lambda state, metrics: state.target,
        policy_params: Callable[[Tree], Tree] = lambda params: params,
    ) -> Learner:
        def checked_objective(params: Tree, target: Tree, batch: Batch) -> base.Loss:
            loss = objective(params, target, batch)
            _, (_, metrics) = loss
            if self._own_loss is not None and _EXTRA_LOSS not in metrics:
                raise ConfigError(
                    f"The objective of {type(self).__name__} leaves extra_loss out. Let it return "
                    "self.with_extra_loss(loss, params, outputs, batch)."
                )
            return loss

        return super().descend(init, checked_objective, follow, policy_params)


def _checked_extra_loss(returned: Tree) -> tuple[Array, Metrics]:
    is_pair = isinstance(returned, tuple) and len(returned) == 2
    loss, metrics = returned if is_pair else (returned, {})
    is_number = isinstance(loss, (int, float)) or hasattr(loss, "shape")
    if not is_number or not isinstance(metrics, Mapping):
        raise ConfigError(
            "extra_loss must return a scalar, or a scalar and a dict of scalar metrics, but it "
            f"returned a {type(returned).__name__} that is neither."
        )
    for name, value in [("its loss", loss), *metrics.items()]:
        if jnp.shape(value):
            raise ConfigError(
                f"extra_loss must return scalars, of shape [], but {name} has the shape "
                f"{list(jnp.shape(value))}. Take the mean over the batch."
            )
    return jnp.float32(loss), {name: jnp.float32(value) for name, value in metrics.items()}
