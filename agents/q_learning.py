"""What DQN and R2D2 share on the actors' side: exploration, and errors for first priorities."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelite.agents import base, tables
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


def explore(config: QConfig, q: Array, inputs: PolicyInput, keys: Array) -> tuple[Array, Any]:
    """Epsilon-greedy on Ape-X's ladder of rates. The extras are the values that priorities need."""
    rung = inputs.environment_index / max(config.num_groups * config.group_size - 1, 1)
    epsilon = config.epsilon ** (1 + config.epsilon_spread * rung)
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
