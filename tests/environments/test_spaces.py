"""Properties of every space: nested, of every kind, dtype, layout and offset."""

import pickle

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces as gym_spaces

import acmelite
from acmelite import environments, specs, trees
from acmelite.agents import ppo
from acmelite.environments import spaces
from acmelite.errors import ConfigError, SpecError
from acmelite.networks import encodings
from acmelite.networks.distributions import ActionDistribution
from acmelite.wire import codec
from tests import quizzes, toys

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype(f"float{bits}") for bits in (16, 32, 64)]
LAYOUTS = ["HW", "HWC", "CHW", "SHW", "SHWC", "SCHW"]
AXES = {"H": 36, "W": 40, "C": 3, "S": 2}


def one_of(random, options):
    return options[random.integers(len(options))]


def draw_start(random, dtype, count):
    """The first of `count` values, at zero or near an end of the dtype."""
    limits = np.iinfo(dtype)
    start = one_of(random, [0, 3, -count // 2, limits.min, limits.max])
    return min(max(start, limits.min), limits.max - count)


def draw_leaf(random, with_images):
    shape = one_of(random, [(), (1,), (3,), (2, 2)])
    dtype = one_of(random, INTEGERS)
    kind = random.integers(7 if with_images else 6)
    if kind == 0:
        return gym_spaces.Discrete(random.integers(1, 9), start=one_of(random, [0, -4, 2**40]))
    if kind == 1:
        counts = random.integers(1, 9, shape or (2,))
        start = np.full(counts.shape, draw_start(random, dtype, 9), dtype)
        return gym_spaces.MultiDiscrete(counts, dtype, start=start)
    if kind == 2:
        return gym_spaces.MultiBinary(shape or 4)
    if kind == 3:
        return gym_spaces.Box(0, 1, shape, bool)
    if kind == 4:
        low = draw_start(random, dtype, 200)
        return gym_spaces.Box(
            np.full(shape, low, dtype), np.full(shape, low + 200, dtype), None, dtype
        )
    if kind == 5:
        low, high = one_of(random, [(-1, 1), (0.1, 0.3), (0, np.inf), (-np.inf, np.inf)])
        return gym_spaces.Box(low, high, shape, one_of(random, FLOATS))
    pixels = [(0, 255, np.uint8), (0, 1, bool), (-128, 127, np.int8), (0, 4095, np.uint16)]
    pixels += [(0, 255, np.int64), (0, 1, np.float16), (-1, 1, np.float32), (0, 255, np.float64)]
    low, high, dtype = one_of(random, pixels)
    return gym_spaces.Box(low, high, [AXES[axis] for axis in one_of(random, LAYOUTS)], dtype)


def draw_space(random, with_images, depth=2):
    if not depth or random.random() < 0.3:
        return draw_leaf(random, with_images)
    children = [draw_space(random, with_images, depth - 1) for _ in range(random.integers(1, 4))]
    if random.random() < 0.5:
        return gym_spaces.Tuple(children)
    return gym_spaces.Dict(list(zip("zam", children, strict=False)))  # The keys are not sorted.


def draw_member(random, space):
    """Gymnasium's own `sample` goes through floats, which cannot hold every 64-bit integer."""
    if isinstance(space, gym_spaces.Dict):
        return {key: draw_member(random, child) for key, child in space.items()}
    if isinstance(space, gym_spaces.Tuple):
        return tuple(draw_member(random, child) for child in space)
    if isinstance(space, gym_spaces.MultiDiscrete):
        return space.start + random.integers(space.nvec, dtype=space.dtype)
    if isinstance(space, gym_spaces.Box) and space.dtype.kind in "iu":
        return np.asarray(random.integers(space.low, space.high, None, space.dtype, endpoint=True))
    space.seed(int(random.integers(2**31)))
    return space.sample()


def stored(spec):
    data = codec.decode(b"".join(codec.encode(specs.to_data(spec))))
    return specs.from_data(data)


def as_agent_gets_it(space, spec, value):
    batch = specs.zeros(spec, 1)
    specs.write(spec, spaces.from_observation(space, value), batch, 0, "observation")
    return batch


def assert_same(ours, theirs):
    for left, right in zip(trees.leaves(ours), trees.leaves(theirs), strict=True):
        assert np.asarray(left).dtype == np.asarray(right).dtype
        if np.asarray(left).dtype == np.float64:  # JAX computes in 32 bits.
            np.testing.assert_allclose(left, right, rtol=1e-6)
        else:
            np.testing.assert_array_equal(left, right)


def decoded(spec, encoded):
    """One array of an observation, from what the network reads of it."""
    encoding = encodings.encoding_of(spec)
    if isinstance(encoding, encodings.OneHot):
        parts = np.split(encoded, np.cumsum(encoding.counts)[:-1])
        assert all(part.sum() == 1 for part in parts)
        return np.reshape([part.argmax() for part in parts], spec.shape)
    if isinstance(encoding, encodings.Numbers):
        return encoded.reshape(spec.shape).astype(float) * encoding.span + encoding.offset
    assert encoded.shape[:2] == (AXES["H"], AXES["W"])
    shades = encoded / 255 if encoded.dtype == np.uint8 else encoded
    assert 0 <= shades.min() < 0.1 and 0.9 < shades.max() <= 1
    channels = [size for size in spec.shape if size not in encoded.shape[:2]]
    axes = [spec.shape.index(size) for size in encoded.shape[:2]]
    shades = np.moveaxis(shades.reshape(*encoded.shape[:2], *channels), (0, 1), axes)
    return shades * (spec.maximum.astype(float) - spec.minimum) + spec.minimum


@pytest.mark.parametrize("seed", range(100))
def test_a_value_comes_back_whole_through_a_stored_or_copied_spec(seed):
    random = np.random.default_rng(seed)
    space = draw_space(random, with_images=True)
    spec, value = spaces.spec_of(space, "observation"), draw_member(random, space)
    for copy in (stored(spec), pickle.loads(pickle.dumps(spec))):
        rebuilt = spaces.space_of(copy)
        seen = as_agent_gets_it(rebuilt, copy, value)
        assert_same(seen, as_agent_gets_it(space, spec, value))
        back = spaces.to_action(rebuilt, trees.map_leaves(lambda leaf: leaf[0], seen))
        assert space.contains(back)
        assert_same(back, value)


@pytest.mark.slow
def test_the_encoding_of_an_observation_loses_nothing():
    random = np.random.default_rng(0)
    space = gym_spaces.Tuple([draw_space(random, with_images=True) for _ in range(50)])
    spec = trees.leaves(stored(spaces.spec_of(space, "observation")))
    value = draw_member(random, space)
    seen = trees.leaves(as_agent_gets_it(space, trees.unflatten(value, spec), value))

    def encode(arrays):
        return [encodings.encoding_of(leaf).encode(x) for leaf, x in zip(spec, arrays, strict=True)]

    for leaf, x, encoded in zip(spec, seen, jax.jit(encode)(seen), strict=True):
        assert encodings.is_image(leaf) == (x.size > 1000)
        np.testing.assert_allclose(decoded(leaf, np.asarray(encoded[0])), x[0], rtol=0, atol=1e-3)


@pytest.mark.slow
def test_a_distribution_reaches_the_ends_of_its_space_and_knows_their_probability():
    leaves = [
        gym_spaces.Box(np.array([low], dtype), np.array([low + 200], dtype), dtype=dtype)
        for dtype in INTEGERS
        for low in (np.iinfo(dtype).min, np.iinfo(dtype).max - 200)
    ]
    space = gym_spaces.Tuple(leaves)
    spec = spaces.spec_of(space, "action")
    distribution = ActionDistribution(spec)

    @jax.jit
    def best(outputs):
        action = jax.tree.map(
            lambda x, like: x.astype(like.dtype), distribution.mode(outputs), spec
        )
        return action, distribution.log_prob(outputs, action)

    for choice, ends in ((0, [leaf.low for leaf in leaves]), (200, [leaf.high for leaf in leaves])):
        action, log_prob = best(np.tile(50 * np.eye(201, dtype=np.float32)[choice], len(leaves)))
        assert_same(spaces.to_action(space, jax.device_get(action)), ends)
        assert log_prob == pytest.approx(0, abs=1e-4)


class Drawn(gymnasium.Env):
    """Shows random members of its space, and keeps each with the action that it got."""

    def __init__(self, observation_space, action_space, history):
        self.observation_space, self.action_space = observation_space, action_space
        self._history = history

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._shown = draw_member(self.np_random, self.observation_space)
        return self._shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self._history.append((self._shown, action))
        return self.reset()[0], 0.0, False, False, {}


class GreedyPPO(ppo.PPOBuilder):
    """Its live actions depend on the parameters and the observation alone."""

    _samples = False


@pytest.mark.slow
def test_a_saved_policy_acts_inside_the_space_as_the_live_one_did(run_dir):
    random, history = np.random.default_rng(1), []
    image = gym_spaces.Box(-1, 1, (2, 36, 36))  # One is enough, as each takes long to compile.
    seen = gym_spaces.Tuple([image, *(draw_space(random, with_images=False) for _ in range(3))])
    actions = gym_spaces.Tuple([draw_space(random, with_images=False) for _ in range(2)])
    environment = environments.from_gymnasium(lambda: Drawn(seen, actions, history))
    config = ppo.PPOConfig(
        num_groups=1, group_size=1, unroll_length=4, batch_size=1, hidden_size=8, learning_rate=0
    )
    acmelite.run(GreedyPPO(config), environment, num_steps=12, run_dir=run_dir, tensorboard=False)

    policy = acmelite.load_policy(run_dir, ppo.PPOBuilder(config))
    assert len({repr(action) for _, action in history}) > 1
    for observation, action in history[-8:]:
        assert_same(policy.act(observation, greedy=True), action)
        assert actions.contains(policy.act(observation))


def test_a_category_outside_its_space_is_named():
    space = gym_spaces.MultiDiscrete([3, 2], np.int32)
    spec = spaces.spec_of(space, "observation")
    outside = np.array([1, 2], np.int32)
    with pytest.raises(SpecError, match=r"from 0 to \[2 1\], got the indices \[1 2\]"):
        as_agent_gets_it(space, spec, outside)
    assert not specs.write_all(spec, outside[None], specs.zeros(spec, 1))


def test_the_offset_of_a_dm_env_action_is_kept():
    spec = environments.from_dm_env(toys.Guess).read_spec()
    assert spaces.space_of(stored(spec.action)) == gym_spaces.Discrete(2, start=5)


class OldReset(quizzes.Quiz):
    def reset(self):
        return super().reset()[0]


class OldResult(quizzes.Quiz):
    observation_space = gym_spaces.Tuple([gym_spaces.Discrete(2)] * 3)

    def reset(self, seed=None):
        return 0, 1, 0


class OldStep(quizzes.Quiz):
    def step(self, action):
        return self.show(), 0.0, True, {}


@pytest.mark.parametrize(
    "make", [OldReset, OldResult, OldStep, lambda: gymnasium.wrappers.TimeLimit(OldReset(), 9)]
)
def test_the_old_api_of_gym_is_named_with_its_cure(make):
    with pytest.raises(ConfigError, match=r"Old\w+ has the old API of Gym .* shimmy"):
        environment = environments.from_gymnasium(make).single()
        environment.reset()
        environment.step(0)
