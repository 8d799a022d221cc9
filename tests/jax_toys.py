"""Environments for `from_jax`, as a user would write them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from acmelite import environments


class Walker(NamedTuple):
    position: jax.Array
    goal: jax.Array
    steps: int
    key: jax.Array  # A state may hold a random key.


def _seen(walker):
    return jnp.stack([walker.position, walker.goal])


def start_walk(key):
    goal_key, own_key = jax.random.split(key)
    walker = Walker(0.0, jax.random.uniform(goal_key, minval=-1, maxval=1), 0, own_key)
    return walker, _seen(walker)


def walk_by(walker, stride, key):
    """Near the goal it earns 1 and the episode ends. Each other step costs a tenth."""
    position = walker.position + 0.2 * stride + 0.02 * jax.random.normal(key)
    walker = walker._replace(position=position, steps=walker.steps + 1)
    has_arrived = jnp.abs(position - walker.goal) < 0.15
    reward = jnp.where(has_arrived, 1.0, -0.1)
    return walker, _seen(walker), reward, has_arrived, walker.steps >= 12


def walk(walker, action, key):
    return walk_by(walker, action, key)


def glide(walker, action, key):
    return walk_by(walker, action[0], key)


PLACES = spaces.Box(-np.inf, np.inf, (2,), np.float32)
STRIDES = spaces.Discrete(3, start=-1)
WALK = environments.from_jax(start_walk, walk, PLACES, STRIDES)
GLIDE = environments.from_jax(start_walk, glide, PLACES, spaces.Box(-1, 1, (1,), np.float32))


def _doors(key):
    """One of four doors is locked. To try it costs 100."""
    locked = jax.random.randint(key, (), 0, 4)
    return locked, {"locked": locked + 1, "action_mask": jnp.arange(4) != locked}


def _try_door(locked, action, key):
    reward = jnp.where(action == locked, -100, 1)
    locked, observation = _doors(key)
    return locked, observation, reward, locked == 0, False


DOORS = environments.from_jax(
    _doors,
    _try_door,
    spaces.Dict(locked=spaces.Discrete(4, start=1), action_mask=spaces.MultiBinary(4)),
    spaces.Discrete(4),
)
