"""What the Q-learners share on the actors' side: exploration, and errors for first priorities."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from acmelite.agents import base
from acmelite.agents.common import tables
from acmelite.builder import Builder
from acmelite.config import setting
from acmelite.experience import Array, Outline, PolicyInput


@dataclasses.dataclass(frozen=True)
class QConfig(tables.ReplayConfig):
    hidden_size: int = 128
    group_size: int = 4
    max_gradient_norm: float = 40.0
    epsilon: float = setting(0.4, "Environment 0's rate of exploration.", minimum=0, maximum=1)
    epsilon_spread: float = setting(
        7.0, "The last environment explores at epsilon ** (1 + this).", minimum=0
    )
    target_period: int | None = setting(None, "Learner steps between target copies.", minimum=1)


QConfigT = TypeVar("QConfigT", bound=QConfig)


def epsilons(config: QConfig, inputs: PolicyInput) -> Array:
    """Each environment's rung on Ape-X's ladder of rates."""
    rung = inputs.environment_index / max(config.num_groups * config.group_size - 1, 1)
    return config.epsilon ** (1 + config.epsilon_spread * rung)


def explore(config: QConfig, q: Array, inputs: PolicyInput, keys: Array) -> tuple[Array, Any]:
    """Epsilon-greedy. The extras are the values that priorities need."""
    epsilon = epsilons(config, inputs)
    chance, pick = jax.vmap(lambda key: jax.random.uniform(key, (2,)))(keys).T
    action = jnp.where(chance < epsilon, (pick * q.shape[1]).astype(jnp.int32), q.argmax(axis=1))
    return action, {
        "taken": jnp.take_along_axis(q, action[:, None], 1)[:, 0],
        "best": q.max(axis=1),
    }


def actor_errors(
    config: QConfig,
    outline: Outline,
    squash: Callable[[Array], Array] = np.asarray,
    stretch: Callable[[Array], Array] = np.asarray,
) -> np.ndarray:
    """[B, T] absolute n-step errors by the actors' own values, in NumPy; 0 where masked."""
    reward, bootstrap = base.clip_rewards(config, outline.reward), stretch(outline.extras["best"])
    returns = bootstrap.copy()
    for _ in range(config.n_step):
        longer = reward + config.discount * outline.discount * returns[:, 1:]
        returns[:, :-1] = np.where(outline.mask, longer, bootstrap[:, :-1])
    return np.abs(squash(returns) - outline.extras["taken"])[:, :-1] * outline.mask


@dataclasses.dataclass(frozen=True)
class QBuilder(base.AgentBuilder[QConfigT]):
    evaluation_epsilon: ClassVar[float] = (
        0.001  # With none, a policy can loop until the time limit.
    )

    def for_greedy_actions(self) -> Builder:
        return dataclasses.replace(self, config=dataclasses.replace(self.config, epsilon=0))

    def for_evaluation(self) -> Builder:
        config = dataclasses.replace(self.config, epsilon=self.evaluation_epsilon, epsilon_spread=0)
        return dataclasses.replace(self, config=config)

    def describe_evaluation(self) -> str:
        epsilon = self.evaluation_epsilon
        return f"greedy, but random with probability {epsilon:g}" if epsilon else "greedy"
