"""The cart and pole of Barto, Sutton and Anderson (1983), as a user would give it to `from_jax`."""

import math

import gymnasium
import jax
import jax.numpy as jnp

from acmelite import environments

GRAVITY = 9.8
CART_MASS = 1.0
POLE_MASS = 0.1
HALF_POLE_LENGTH = 0.5
FORCE = 10.0
STEP_SECONDS = 0.02
LONGEST_EPISODE = 500


def reset(key):
    physics = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
    return (physics, 0), physics


def step(state, action, key):
    physics, steps = state
    _, speed, angle, spin = physics
    mass = CART_MASS + POLE_MASS
    sin = jnp.sin(angle)
    cos = jnp.cos(angle)
    force = jnp.where(action == 1, FORCE, -FORCE)
    push = (force + POLE_MASS * HALF_POLE_LENGTH * spin**2 * sin) / mass
    inertia = HALF_POLE_LENGTH * (4 / 3 - POLE_MASS * cos**2 / mass)
    spin_change = (GRAVITY * sin - cos * push) / inertia
    speed_change = push - POLE_MASS * HALF_POLE_LENGTH * spin_change * cos / mass
    physics += STEP_SECONDS * jnp.stack([speed, speed_change, spin, spin_change])
    has_failed = (abs(physics[0]) > 2.4) | (abs(physics[2]) > math.radians(12))
    return (physics, steps + 1), physics, 1.0, has_failed, steps + 1 >= LONGEST_EPISODE


CARTPOLE = environments.from_jax(
    reset, step, gymnasium.spaces.Box(-math.inf, math.inf, (4,)), gymnasium.spaces.Discrete(2)
)
