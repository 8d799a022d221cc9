"""A Haiku or Flax module as pure functions, whose outputs are checked on every trace."""

import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from acmelite import masks, specs, trees
from acmelite.errors import AcmeliteError, ConfigError, users_traceback
from acmelite.experience import Array, ObservationActionReward, PolicyInput
from acmelite.trees import Tree

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr

Module = Callable[..., Tree]
"""A Haiku module, a function that calls Haiku modules, or a module of `flax.linen`."""

OutputsT = TypeVar("OutputsT", bound=tuple[Any, ...])

_PREVIOUS_STEP = ("last_action", "last_reward")
_KEY = jax.ShapeDtypeStruct((2,), np.uint32)


@dataclasses.dataclass(frozen=True)
class Interface(Generic[OutputsT]):
    """How an agent calls its network, and what it needs back."""

    spec: specs.EnvironmentSpec
    outputs: type[OutputsT]  # One of the classes in `networks.outputs`.
    shapes: Mapping[str, tuple[int, ...]]  # Of its first fields, after [B] or [B, T].
    action_size: int = 0  # A critic also takes a vector of this size.
    role: str = "network"

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.outputs).parameters)

    @property
    def is_recurrent(self) -> bool:
        """Whether it is called on [B, T] sequences, with a state."""
        return "state" in self.fields

    @property
    def arguments(self) -> tuple[str, ...]:
        if self.is_recurrent:
            return "observation", "first", "state"
        return ("observation", "action") if self.action_size else ("observation",)

    def describe_outputs(self) -> str:
        leading = ["B", "T"] if self.is_recurrent else ["B"]
        parts = [
            f"{name} [{', '.join([*leading, *map(str, shape)])}]"
            for name, shape in self.shapes.items()
        ]
        if self.is_recurrent:
            parts.append("the next state")
        return ", ".join(parts)


class _Traits(NamedTuple):
    is_flax: bool
    keywords: tuple[str, ...]  # Which of `last_action` and `last_reward` the module takes.


def is_flax(module: object) -> bool:
    linen = sys.modules.get("flax.linen")  # Whoever made such a module has imported it.
    return linen is not None and isinstance(module, linen.Module)


def _traits_of(module: Module, interface: Interface[Any]) -> _Traits:
    nnx = sys.modules.get("flax.nnx")
    if nnx is not None and isinstance(module, nnx.Module):
        raise ConfigError(
            f"The {interface.role} is a Flax NNX module, which holds its own parameters. Return "
            "flax.nnx.bridge.to_linen(YourClass, *arguments), so that the run's seed makes them."
        )
    call = f"({', '.join(interface.arguments)})"
    if not callable(module):
        raise ConfigError(
            f"The {interface.role} must be a Haiku or Flax module that is called with {call}, not "
            f"a {type(module).__name__}. Return the module itself, without hk.transform."
        )
    signature = inspect.signature(module)
    keywords = tuple(name for name in _PREVIOUS_STEP if name in signature.parameters)
    try:
        signature.bind(*interface.arguments, **dict.fromkeys(keywords))
    except TypeError:
        raise ConfigError(
            f"The {interface.role} is called with {call}, and with last_action and last_reward if "
            f"it names them, but it takes ({', '.join(signature.parameters)})."
        ) from None
    return _Traits(is_flax(module), keywords)


@contextlib.contextmanager
def _explaining_failures(interface: Interface[Any]) -> Iterator[None]:
    """Adds to a user's own error how the module is made and called, which is the usual cause."""
    try:
        yield
    except AcmeliteError:
        raise
    except Exception as error:
        rules = [
            "network(spec) gets the EnvironmentSpec and returns a module, which is then called "
            f"with ({', '.join(interface.arguments)})."
        ]
        if interface.is_recurrent:
            rules.append("The state is () unless the module has initial_state(batch_size).")
        if "flax" in type(error).__module__:
            rules.append("A Flax module must be the whole network, and have no dropout.")
        raise ConfigError(
            f"The {interface.role} failed when it was tried:\n{users_traceback(error)}\n"
            + " ".join(rules)
        ) from error


def _find_traits(make: Callable[[], Module], interface: Interface[Any]) -> _Traits:
    """Makes the module once, under a trace, so that no array is computed and no device opened."""
    found: list[_Traits] = []  # A traced function can return only arrays.

    def look() -> None:
        found.append(_traits_of(make(), interface))

    with _explaining_failures(interface):
        jax.eval_shape(hk.transform(look).init, _KEY)
    return found[0]


class Network(Generic[OutputsT]):
    """`make()` makes the module. It is called inside a Haiku transform, as Haiku needs."""

    def __init__(self, make: Callable[[], Module], interface: Interface[OutputsT]) -> None:
        self._make = make
        self._interface = interface
        self._haiku = hk.transform(lambda *inputs, **keywords: make()(*inputs, **keywords))
        self._traits = _find_traits(make, interface)

    @property
    def takes_previous_step(self) -> bool:
        """If so, `apply` needs an `ObservationActionReward` as its observation."""
        return bool(self._traits.keywords)

    def initial_state(self, batch_size: int) -> Tree:
        """What the module's `initial_state(batch_size)` gives, or `()` without that method."""

        def ask() -> Tree:
            module = self._make()
            return module.initial_state(batch_size) if hasattr(module, "initial_state") else ()

        return hk.transform(ask).apply({}, None)

    def init(self, key: Array) -> Tree:
        observation, *others = self._blank_inputs(size=1, length=1)
        observation, keywords = self._unpacked(observation)
        if not self._traits.is_flax:
            return self._haiku.init(key, observation, *others, **keywords)
        module: Any = self._make()
        variables = module.init(key, observation, *others, **keywords)
        if set(variables) != {"params"}:
            raise ConfigError(
                f"The {self._interface.role} must have parameters and no other variables, but it "
                f"has {sorted(variables)}. Use LayerNorm in place of BatchNorm."
            )
        return variables["params"]

    def apply(self, params: Tree, observation: Tree, *others: Tree) -> OutputsT:
        observation, keywords = self._unpacked(observation)
        if self._traits.is_flax:
            module: Any = self._make()
            returned = module.apply({"params": params}, observation, *others, **keywords)
        else:
            returned = self._haiku.apply(params, None, observation, *others, **keywords)
        outputs = self._named(returned)
        self._check_shapes(outputs, observation)
        if self._interface.is_recurrent:
            *_, next_state, _extras = outputs
            self._check_state(before=others[-1], after=next_state)
        return outputs

    def apply_to_step(self, params: Tree, inputs: PolicyInput, state: Tree) -> OutputsT:
        """A recurrent network's outputs for what a policy sees, as sequences of length 1."""
        observation = trees.map_leaves(lambda leaf: leaf[:, None], inputs.observation)
        return self.apply(params, observation, inputs.first[:, None], state)

    def check(self, are_extras_read: bool) -> list[str]:
        """Raises ConfigError if the outputs have wrong shapes, and returns lesser doubts.

        It only traces, and computes nothing.
        """
        with _explaining_failures(self._interface):
            params = jax.eval_shape(self.init, _KEY)
            # With sizes that differ, a lost or swapped axis shows.
            inputs = jax.eval_shape(lambda: self._blank_inputs(size=7, length=3))
            program, outputs = jax.make_jaxpr(self.apply, return_shape=True)(params, *inputs)
        doubts = []
        if jax.tree.leaves(outputs.extras) and not are_extras_read:
            doubts.append(
                f"The {self._interface.role} returns more than {self._interface.describe_outputs()}"
                ", and no extra_loss reads the rest."
            )
        if self._interface.is_recurrent and jax.tree.leaves(outputs.state):
            doubts += _doubts_on_state(program.jaxpr, params, inputs, outputs)
        return doubts

    def _blank_inputs(self, size: int, length: int) -> list[Tree]:
        interface = self._interface
        leading = (size, length) if interface.is_recurrent else (size,)
        observation = specs.zeros(interface.spec.agent_observation, *leading)
        if self.takes_previous_step:
            action = specs.zeros(interface.spec.action, *leading)
            observation = ObservationActionReward(observation, action, np.zeros(leading, "f4"))
        inputs = [jax.tree.map(jnp.asarray, observation)]
        if interface.is_recurrent:
            inputs += [jnp.ones(leading, bool), self.initial_state(size)]
        if interface.action_size:
            inputs.append(jnp.zeros((size, interface.action_size)))
        return inputs

    def _unpacked(self, observation: Tree) -> tuple[Tree, dict[str, Tree]]:
        """The environment's observation, and the keyword arguments that the module takes."""
        if isinstance(observation, ObservationActionReward):
            offered = {"last_action": observation.action, "last_reward": observation.reward}
            keywords = {name: offered[name] for name in self._traits.keywords}
            return masks.without(observation.observation), keywords
        if self.takes_previous_step:
            raise ConfigError(
                f"The {self._interface.role} takes {self._traits.keywords[0]}, which this builder "
                "does not pass on. Let its make_feeds return self.feeds_for_network(...), and its "
                "make_policy self.policy_for_network(...)."
            )
        return masks.without(observation), {}

    def _refusal(self, but: str) -> ConfigError:
        interface = self._interface
        return ConfigError(
            f"The {interface.role} must return {interface.describe_outputs()}, and optionally "
            f"extras after that, but {but}."
        )

    def _named(self, returned: Tree) -> OutputsT:
        values = tuple(returned) if isinstance(returned, (tuple, list)) else (returned,)
        most = len(self._interface.fields)
        if len(values) not in (most - 1, most):
            raise self._refusal(f"it returned {len(values)} value{'' if len(values) == 1 else 's'}")
        return self._interface.outputs(*values)

    def _check_shapes(self, outputs: OutputsT, observation: Tree) -> None:
        axes = ("B", "T") if self._interface.is_recurrent else ("B",)
        leading = trees.leaves(observation)[0].shape[: len(axes)]
        for (name, shape), value in zip(self._interface.shapes.items(), outputs, strict=False):
            if getattr(value, "shape", None) == (*leading, *shape):
                continue
            sizes = " and ".join(f"{a} = {size}" for a, size in zip(axes, leading, strict=True))
            found = list(value.shape) if hasattr(value, "shape") else f"a {type(value).__name__}"
            raise self._refusal(f"with {sizes} its {name} was {found}")

    def _check_state(self, before: Tree, after: Tree) -> None:
        shapes_before = [list(np.shape(leaf)) for leaf in jax.tree.leaves(before)]
        shapes_after = [list(np.shape(leaf)) for leaf in jax.tree.leaves(after)]
        if shapes_before != shapes_after:
            raise ConfigError(
                f"The {self._interface.role} must return a state with the shapes of the one it "
                f"got, {shapes_before}, but returned {shapes_after}. The first state comes from "
                "the module's method initial_state(batch_size), and is () without one."
            )


def _doubts_on_state(program: "Jaxpr", params: Tree, inputs: Tree, outputs: Tree) -> list[str]:
    """The usual faults of a recurrent network, as far as its traced program shows them."""
    _, (_, first, state) = jax.tree.unflatten(jax.tree.structure((params, inputs)), program.invars)
    next_state = jax.tree.unflatten(jax.tree.structure(outputs), program.outvars).state
    doubts = []
    if not any(variable is first for step in program.eqns for variable in step.invars):
        doubts.append(
            "The network has a state and ignores `first`, so in learning it may remember across "
            "episodes, and in acting it does not. Reset the state wherever `first` is true."
        )
    pairs = zip(jax.tree.leaves(state), jax.tree.leaves(next_state), strict=True)
    if all(before is after for before, after in pairs):
        doubts.append(
            "The network returns the state that it got, so in acting it remembers nothing. Return "
            "the state after the last step."
        )
    return doubts
