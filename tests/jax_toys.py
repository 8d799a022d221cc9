"""Environments for `from_jax`, as a user would write them, and an agent that compiles quickly."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from acmelite import adders, environments, replay
from acmelite.builder import Builder, Feed, Learner, Policy, Rollout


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


def _start_count(key):
    return 0, jnp.zeros(1, np.int32)


def _count(steps, action, key):
    """The action decides how long an episode lasts. It draws nothing, so it compiles quickly."""
    steps += 1
    reward = 0.1 * (jax.random.key_data(key).sum() % 7)
    return steps, (3 * steps + action)[None], reward, (action == 2) & (steps > 1), steps >= 5


COUNT = environments.from_jax(
    _start_count, _count, spaces.Box(0, 20, (1,), np.int32), spaces.Discrete(3)
)


def _checksum(tree):
    """A uint32 that changes with any bit of any leaf, and with their order."""
    words = []
    for leaf in jax.tree.leaves(tree):
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        elif leaf.dtype == np.float32:
            leaf = jax.lax.bitcast_convert_type(leaf, np.uint32)
        words.append(leaf.astype(np.uint32).ravel())
    joined = jnp.concatenate(words)
    weights = np.random.default_rng(0).integers(2**32, size=len(joined), dtype=np.uint32) | 1
    mixed = joined * weights
    return (mixed ^ (mixed >> 15)).sum()


@dataclasses.dataclass(frozen=True)
class Checksums(Builder):
    """Its parameters are a checksum of every batch, and its actions one of all that it is given."""

    passes: int = 2
    policy_lag: int = 2
    name = "checksums"

    def hyperparameters(self):
        return dataclasses.asdict(self)

    def make_rollout(self):
        return Rollout(3, 2, unroll_length=4, policy_lag=self.policy_lag, timed_batches=True)

    def make_feeds(self, spec):
        # The limiter's buffer is so small that items often wait for the table.
        limiter = replay.rate_limiters.SampleToInsertRatio(self.passes, 4, error_buffer=3)
        selectors = replay.selectors
        table = replay.Table("unrolls", selectors.Uniform(), selectors.Fifo(), 9, limiter)
        return [Feed(table, adders.WithLastActionAndReward(adders.Unrolls(4)), batch_size=3)]

    def make_policy(self, spec):
        def act(params, carry, inputs, keys):
            carry = params + jax.vmap(_checksum)((carry, inputs, keys))
            return (carry >> 8) % 3, {"noted": carry}, carry

        return Policy(act, lambda size: jnp.ones(size, np.uint32))

    def make_learner(self, spec):
        def step(state, batch):
            state = _checksum((state, batch))
            return state, None, {"low_bits": (state % 1024).astype(np.float32)}

        return Learner(lambda key: jnp.uint32(1), step, lambda state: state)
