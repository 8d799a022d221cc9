"""An optimiser that the user gives: which settings it would ignore, and its update rule."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import jax

from acmelite.agents.common.settings import AgentConfig
from acmelite.errors import ConfigError
from acmelite.trees import Tree

if TYPE_CHECKING:
    import optax

    Optimizer: TypeAlias = (
        optax.GradientTransformation
        | Callable[[optax.ScalarOrSchedule], optax.GradientTransformation]
    )

RATE_SETTINGS = ("learning_rate", "decay_steps", "settle_steps")
_RULE_SETTINGS = ("optimizer", "optimizer_epsilon")


def has_its_own_rate(optimizer: "Optimizer | None") -> bool:
    """If not, it is absent or a function of the learning rate."""
    return optimizer is not None and not callable(optimizer)


def check(optimizer: "Optimizer", config: AgentConfig) -> None:
    """Refuses settings that would be ignored, as a sweep over them would vary nothing."""
    if not callable(optimizer) and not hasattr(optimizer, "update"):
        raise ConfigError(
            f"optimizer={optimizer!r} is not an optax optimiser. Give one such as "
            "optax.lion(1e-4), or put the name of a built-in one in the config."
        )
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if field.name in _RULE_SETTINGS and value != field.default:
            raise ConfigError(
                f"{field.name}={value!r} has no effect on an optimiser of your own. Leave it "
                f"at {field.default!r}."
            )
        if field.name in RATE_SETTINGS and value and has_its_own_rate(optimizer):
            raise ConfigError(
                f"{field.name}={value!r} has no effect on an optimiser that has its own rate. "
                "Leave it out, or give the optimiser as a function of the rate: "
                "optimizer=optax.lion in place of optax.lion(1e-4)."
            )


def _holds_hyperparameters(node: Tree) -> bool:
    return "hyperparams" in getattr(node, "_fields", ())


def _with_current_hyperparameters(state: Tree, fresh: Tree) -> Tree:
    def refresh(old: Tree, new: Tree) -> Tree:
        return old._replace(hyperparams=new.hyperparams) if _holds_hyperparameters(old) else old

    return jax.tree.map(refresh, state, fresh, is_leaf=_holds_hyperparameters)


def update_rule(
    optimizer: "Optimizer", learning_rate: "optax.ScalarOrSchedule"
) -> "optax.GradientTransformation":
    """The optimiser, which goes by the values that it was given even if its state holds others.

    `optax.inject_hyperparams` keeps the rate in the state, where neither a schedule of the config
    nor a change at a resume would reach it.
    """
    import optax

    rule = optimizer(learning_rate) if callable(optimizer) else optimizer

    def update(gradients: Tree, state: Tree, params: Tree) -> tuple[Tree, Tree]:
        nodes = jax.tree.leaves(state, is_leaf=_holds_hyperparameters)
        if any(map(_holds_hyperparameters, nodes)):
            state = _with_current_hyperparameters(state, rule.init(params))
        return rule.update(gradients, state, params)

    return optax.GradientTransformation(rule.init, update)
