"""Exported models against `load_policy`, on real observations, in a Python without JAX."""

import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import gymnasium
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, NormalizeObservation

import acmelite
from acmelite import agents, environments, turns
from acmelite.agents import wrappers
from acmelite.environments import normalizers
from acmelite.errors import ConfigError
from acmelite.export import normalization
from acmelite.runner.evaluation import saved_policy
from tests import exhaustive
from tests.agents.test_suite import small
from tests.doors import Doors
from tests.export import runtime
from tests.offline_tasks import played
from tests.releases import cases

pytestmark = pytest.mark.onnx

STEPS = 1000
STORED = Path(__file__).parents[1] / "releases/stored"


class Step(NamedTuple):
    observation: object
    action_mask: np.ndarray | None
    reward: float
    is_first: bool


def gymnasium_steps(environment):
    """Random legal actions."""
    environment.action_space.seed(0)
    observation, info = environment.reset(seed=0)
    reward, is_first = 0.0, True
    while True:
        yield Step(observation, info.get("action_mask"), reward, is_first)
        legal = info.get("action_mask", getattr(environment.unwrapped, "unlocked", None))
        mask = {} if legal is None else {"mask": legal.astype(np.int8)}
        observation, reward, *ends, info = environment.step(environment.action_space.sample(**mask))
        if is_first := any(ends):
            reward = 0.0
            observation, info = environment.reset()


def named_steps(name):
    """The same for Hanabi and Atari."""
    generator = np.random.default_rng(0)
    environment = environments.make(name).single()
    while True:
        timestep = environment.reset()
        while not timestep.last():
            observation = timestep.observation
            yield Step(observation, None, timestep.reward or 0.0, timestep.first())
            legal = np.arange(environment.action_spec().num_values)
            if isinstance(observation, dict):
                legal = legal[observation[turns.LEGAL]]
            timestep = environment.step(generator.choice(legal))


def by_name(tree, root):
    """As docs/export.md names the arrays."""
    if isinstance(tree, tuple):
        tree = dict(enumerate(tree))
    if not isinstance(tree, dict):
        return {root: np.array(tree)}
    parts = [by_name(child, f"{root}.{key}") for key, child in tree.items()]
    return {name: value for part in parts for name, value in part.items()}


def stacked(rows):
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


@pytest.fixture
def compare(python_without_jax, tmp_path):
    """Exports a run, and compares. `wrap` does for the policy what the model does by itself."""

    def check(run_dir, steps, builder=None, wrap=lambda observation: observation):
        exported = acmelite.export_policy(run_dir, tmp_path / "model.onnx", builder)
        policy = acmelite.load_policy(run_dir, builder, greedy=True)
        inputs, actions = [], []
        for _, (observation, mask, reward, is_first) in zip(range(STEPS), steps, strict=False):
            if is_first:
                policy.reset()
            action = policy.act(wrap(observation), reward=reward, action_mask=mask)
            actions.append(by_name(action, "action"))
            row = by_name(observation, "observation") | {"reward": reward, "is_first": is_first}
            inputs.append(row if mask is None else row | {"action_mask": mask})
        np.savez(tmp_path / "steps.npz", **stacked(inputs))
        python_without_jax(runtime.__file__, tmp_path)

        for name, expected in stacked(actions).items():
            assert len(expected) == STEPS
            assert len(np.unique(expected)) > 1, "A constant policy would show nothing."
            for size in (1, *runtime.BATCH_SIZES):
                given = np.load(tmp_path / f"actions-{size}.npz")[name]
                assert (given.dtype, given.shape) == (expected.dtype, expected.shape)
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(given, expected, rtol=0, atol=1e-5)
                else:  # Rounding may decide one near tie.
                    assert np.sum(given != expected) <= 1
        return [port.name for port in exported.inputs]

    return check


def session_of(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path)


def train(builder, make_environment, run_dir):
    environment = environments.from_gymnasium(make_environment)
    acmelite.run(builder, environment, num_steps=200, run_dir=run_dir, tensorboard=False)


class Levers(gymnasium.Env):
    """Each kind of space, with offsets, narrow bounds and 64 bits."""

    observation_space = spaces.Dict(
        target=spaces.Discrete(3, start=-1),
        noise=spaces.Tuple([spaces.Box(-9, 9, (4,), np.float64), spaces.MultiBinary(2)]),
    )
    action_space = spaces.Dict(
        force=spaces.Box(-0.002, 0.002, (2,), np.float64),
        gears=spaces.Tuple(
            [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[5, 0])]
        ),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        noise = self.np_random.uniform(-9, 9, 4), self.np_random.integers(2, size=2, dtype=np.int8)
        self.observation = {"target": self.np_random.integers(-1, 2), "noise": noise}
        return self.observation, {}

    def step(self, action):
        return self.observation, action["gears"][0] * self.observation["target"], True, False, {}


ACROBOT = functools.partial(gymnasium.make, "Acrobot-v1", max_episode_steps=60)
CARTPOLE = functools.partial(gymnasium.make, "CartPole-v1")
PENDULUM = functools.partial(gymnasium.make, "Pendulum-v1")
# With more learning than this, a few steps would make one action the best in every state.
SLOWLY = {"learning_rate": 1e-5}
SINGLE_AGENTS = [name for name in agents.NAMES if name not in agents.TEAM_NAMES]
CASES = {
    "impala": (lambda: small("impala", lstm_size=8, **SLOWLY), CARTPOLE),
    "ppo": (lambda: small("ppo", **SLOWLY), Levers),
    "dqn": (lambda: small("dqn"), functools.partial(Doors, "observation")),
    "r2d2": (lambda: small("r2d2", lstm_size=8), functools.partial(Doors, length=9)),
    "pqn": (lambda: small("pqn", **SLOWLY), CARTPOLE),
    "sac": (lambda: wrappers.NormalizeObservations(small("sac")), PENDULUM),
    "td3": (lambda: small("td3"), PENDULUM),
    "d4pg": (lambda: small("d4pg"), PENDULUM),
    "mpo": (lambda: small("mpo"), PENDULUM),
}


@pytest.mark.parametrize(
    "name", exhaustive.all_but(["impala", "ppo", "r2d2", "sac"], SINGLE_AGENTS)
)
def test_an_agents_model_takes_the_policys_actions(name, compare, run_dir):
    make_builder, make_environment = CASES[name]
    train(make_builder(), make_environment, run_dir)
    inputs = compare(run_dir, gymnasium_steps(make_environment()), make_builder())
    assert any(each.startswith("state") for each in inputs) == (name in ("impala", "r2d2"))
    assert ("action_mask" in inputs) == (name == "r2d2")


@pytest.mark.parametrize(("name", "make_environment"), [("bc", PENDULUM), ("cql", ACROBOT)])
def test_an_offline_agents_model_takes_the_policys_actions(
    name, make_environment, compare, run_dir
):
    episodes = played(make_environment(), None, 1)
    environment = environments.from_gymnasium(make_environment)
    builder = small(name, replay_size=200, **SLOWLY)
    acmelite.run(builder, environment, dataset=episodes, num_learner_steps=5, run_dir=run_dir)
    compare(run_dir, gymnasium_steps(make_environment()))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {"distribution": "quantile"}),
        ("r2d2", {"lstm_size": 8, "lstm_sees_last_step": True}),
    ],
)
def test_a_variants_model_takes_the_policys_actions(name, settings, compare, run_dir):
    train(small(name, **settings), Doors, run_dir)
    assert "action_mask" in compare(run_dir, gymnasium_steps(Doors()), small(name, **settings))


@pytest.mark.parametrize("name", exhaustive.all_but(["sad"], agents.TEAM_NAMES))
def test_a_teams_model_takes_the_policys_actions(name, compare):
    """These agents are slow to compile, so their runs are stored ones."""
    assert "state.started" in compare(STORED / "format-1" / name, named_steps("small_hanabi"))


def test_the_model_does_the_work_of_gymnasiums_normalizer(compare, run_dir):
    def make():
        return NormalizeObservation(ACROBOT())

    train(small("impala"), make, run_dir)
    # The wrapper itself, with the run's statistics, is the reference.
    wrapper = make()
    stored = saved_policy.load(run_dir)
    normalizers.freezing(lambda: wrapper, stored.part["statistics"])()
    compare(run_dir, gymnasium_steps(ACROBOT()), wrap=wrapper.observation)
    assert not acmelite.export_policy(run_dir, run_dir / "raw.onnx", normalize=False).normalizes

    stacking = environments.from_gymnasium(lambda: FrameStackObservation(make(), 2))
    with pytest.raises(ConfigError, match="Add --nonormalize"):
        normalization.of(stored._replace(spec=stacking.read_spec()))


@pytest.mark.filterwarnings("ignore:These have no effect")
def test_the_model_remembers_the_last_action_and_takes_the_last_reward(compare, run_dir, tmp_path):
    def network(spec):
        def forward(observation, *, last_action, last_reward):
            last = [jax.nn.one_hot(last_action, 5), last_reward[:, None]]
            return hk.Linear(5)(jnp.concatenate([observation, *last], axis=1))

        return forward

    builder = dataclasses.replace(small("dqn"), network=network)
    builder = wrappers.RandomNetworkDistillation(builder)
    train(builder, Doors, run_dir)
    assert "reward" in compare(run_dir, gymnasium_steps(Doors()), builder)

    session = session_of(tmp_path / "model.onnx")
    zeros = {p.name: np.zeros([2, *p.shape[1:]], runtime.dtype_of(p)) for p in session.get_inputs()}
    zeros["action_mask"][0] = True
    with pytest.raises(Exception, match="The action mask allows no action"):
        session.run(None, zeros)


def test_an_atari_model_keeps_its_stack_of_frames(compare, tmp_path):
    builder = cases.CASES["atari_dqn"].builder()
    inputs = compare(STORED / "format-2/atari_dqn", named_steps("Pong"), builder)
    assert inputs == ["observation", "state.frames"]
    frames = np.load(tmp_path / "steps.npz")["observation"]
    stacks = np.load(tmp_path / "actions-1.npz")["next_state.frames"]
    np.testing.assert_array_equal(stacks[100], np.stack(frames[98:101], axis=-1))


def test_a_run_of_format_1_is_exported_with_the_offsets_of_its_environment(tmp_path):
    run_dir = STORED / "format-1/offsets"
    session = session_of(acmelite.export_policy(run_dir, tmp_path / "model.onnx").path)
    (action,) = session.run(None, {"observation": np.array([-7])})
    assert action.tolist() == [acmelite.load_policy(run_dir, greedy=True).act(-7)]
    with pytest.raises(Exception, match="observation is outside its space"):
        session.run(None, {"observation": np.array([-7, 0])})
