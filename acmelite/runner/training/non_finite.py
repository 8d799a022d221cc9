"""Looks into a learner step whose outcome holds a NaN or an infinity, and says where it is from."""

import math

import numpy as np

from acmelite import trees
from acmelite.errors import RunError
from acmelite.runner.training.steps import Outcome
from acmelite.trees import Tree

_MOST_NAMES = 3


class NotFiniteError(RunError):
    """The learner's state is spoilt, and must not be saved."""


def leaf_names(tree: Tree, name: str) -> list[str]:
    """The leaves that are not finite, as expressions that start with `name`."""
    return [
        path
        for path, leaf in trees.named_leaves(tree, name)
        if leaf.dtype.kind == "f" and not np.isfinite(leaf).all()
    ]


def batch_names(data: Tree) -> list[str]:
    """The parts of a `Trajectory` or a `Transition` that are not finite."""
    return leaf_names(data._asdict(), "batch") if hasattr(data, "_asdict") else []


def metric_names(outcome: Outcome) -> list[str]:
    """The metrics of one step that are not finite."""
    return [name for name, value in outcome.metrics.items() if not math.isfinite(value)]


def fatal_names(outcome: Outcome, are_params_finite: bool) -> list[str]:
    """What in one step's outcome must end the run. A metric that is only logged need not."""
    names = metric_names(outcome)
    if are_params_finite:
        names = [name for name in names if name.endswith("loss")]
    if names:
        return names
    return leaf_names(outcome.priorities, "priorities")


def warning(name: str, value: float, learner_step: int) -> str:
    return (
        f"Warning: the metric {name} is {value} at learner step {learner_step:,}. The "
        "loss and the parameters are finite, so it is logged and the run goes on."
    )


def error(
    names: list[str], inputs: list[str], learner_step: int, actor_step: int
) -> NotFiniteError:
    """`inputs` are the parts of the step's batch that were not finite already."""
    if inputs:
        cause = f"It came in with {inputs[0]}: correct the environment or the policy."
    else:
        cause = (
            "The batch was finite, so the source is the loss or the optimiser: try a lower "
            "--learning_rate, with --allow_changes."
        )
    return NotFiniteError(
        f"The learner's {', '.join(names[:_MOST_NAMES])} became NaN or infinite at learner step "
        f"{learner_step:,} (actor step {actor_step:,}). {cause} The last good checkpoint is kept."
    )
