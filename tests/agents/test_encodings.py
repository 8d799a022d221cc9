"""Each kind of space reaches the right encoder, and is learned as well as its plain form."""

import functools

import haiku as hk
import jax
import numpy as np
import pytest
from dm_env import specs as dm_specs
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import acmelite
from acmelite import agents, environments, networks, specs
from acmelite.agents import impala, ppo, wrappers
from acmelite.environments import spaces
from acmelite.experience import PolicyInput
from acmelite.networks import encodings
from tests import exhaustive, quizzes


def spec_for(observation, action=None):
    return specs.EnvironmentSpec(
        spaces.spec_of(observation, "observation"), spaces.spec_of(action or Discrete(2), "action")
    )


@pytest.mark.parametrize(
    ("space", "reading"),
    [
        (MultiDiscrete([20, 3]), "one-hot, into an MLP"),
        (MultiDiscrete([2**30, 3]), "numbers, into an MLP"),
        (Box(0, 19, (2,), np.int32), "numbers, into an MLP"),
        (Box(0, 255, (64, 48), np.uint8), "a 64x48x1 image, into the nature torso"),
        (Box(0, 255, (4, 64, 48), np.uint8), "a 64x48x4 image, into the nature torso"),
        (Box(0, 255, (4, 64, 48, 3), np.uint8), "a 64x48x12 image, into the nature torso"),
        (Box(0, 1, (4, 3, 64, 48)), "a 64x48x12 image, into the nature torso"),
        (Box(0, np.inf, (64, 48, 1)), "a 64x48x1 image, into the nature torso"),
        (Box(-np.inf, np.inf, (100, 40)), "flattened, into an MLP"),
        (Box(0, 255, (7, 7, 3), np.uint8), "flattened, into an MLP"),
    ],
)
def test_each_input_is_told_its_encoder(space, reading):
    spec = spec_for(space)
    builder = wrappers.RandomNetworkDistillation(ppo.PPOBuilder()).configure(spec)
    expected = f"observation ({specs.describe(spec.observation)}) is {reading}"
    assert builder.describe_inputs(spec) == [expected]


@pytest.mark.parametrize("name", ["impala", "dqn"])
def test_rewards_are_clipped_on_atari_and_not_on_other_images(name):
    builder = agents.named(name).BUILDER()
    image = spec_for(Box(0, 255, (84, 84, 4), np.uint8))
    assert builder.configure(image).config.max_abs_reward == 0
    assert builder.configure(environments.make("Pong").read_spec()).config.max_abs_reward == 1


def parameter_shapes(builder, spec):
    learner = builder.configure(spec).make_learner(spec)
    return [leaf.shape for leaf in jax.tree.leaves(jax.eval_shape(learner.init, jax.random.key(0)))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    exhaustive.all_but(["ppo", "pqn", "sac"], sorted(set(agents.NAMES) - set(agents.TEAM_NAMES))),
)
def test_every_agent_convolves_a_stack_of_floats_and_reads_categories_as_one_hot(name):
    action = Box(-1, 1, (1,)) if name in ("sac", "td3", "d4pg", "mpo") else None
    observation = spaces.Tuple([Box(0, 1, (2, 3, 36, 36)), MultiDiscrete([20, 3])])
    shapes = parameter_shapes(agents.named(name).BUILDER(), spec_for(observation, action))
    assert (8, 8, 6, 32) in shapes
    # The first layer of MPO reads the categories together with the convolutions' features.
    inputs = 512 + 23 if name == "mpo" else 23
    assert any(shape[1:] == (inputs,) for shape in shapes)


@pytest.mark.slow
def test_the_basic_encoding_reaches_a_users_network_and_a_wrappers():
    def network(spec):
        return networks.ActorCritic(lambda: networks.Encoder(spec.agent_observation), 2)

    agent = impala.IMPALABuilder(impala.IMPALAConfig(observation_encoding="basic"), network)
    builder = wrappers.RandomNetworkDistillation(agent)
    shapes = parameter_shapes(builder, spec_for(MultiDiscrete([20, 3, 4])))
    assert (64, 3) in shapes
    assert (64, 27) not in shapes


@pytest.mark.slow
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_standardised_pixels_are_not_scaled_again(is_wrapped):
    shown = []

    def torso(image):
        shown.append(image)
        return image[:, 0, 0]

    config = impala.IMPALAConfig(standardize_pixels=not is_wrapped)
    builder = impala.IMPALABuilder(
        config, encoder=lambda spec: networks.Encoder(spec, lambda: torso)
    )
    builder = wrappers.NormalizeObservations(builder) if is_wrapped else builder
    spec = spec_for(Box(0, 255, (1, 36, 36)))
    builder = builder.configure(spec)
    learner, key = builder.make_learner(spec), jax.random.key(0)
    params = learner.policy_params(learner.init(key))
    inputs = PolicyInput(np.full((1, 1, 36, 36), 3, np.float32), None, np.ones(1, bool), None, None)
    builder.make_policy(spec).act(params, (), inputs, key[None])
    # The first statistics are a mean of 0 and a variance of 1. IMPALA adds one grey level's.
    np.testing.assert_allclose(shown[-1], 3 if is_wrapped else 3 / 2**0.5, rtol=1e-5)


def test_integers_that_the_caller_has_scaled_are_not_scaled_again():
    spec = dm_specs.BoundedArray((2,), np.uint8, 100, 200)
    encoder = hk.transform(lambda x: networks.Encoder(spec, hidden_sizes=())(x))
    assert encoder.apply({}, None, np.array([[100, 150]], np.uint8)).tolist() == [[0, 0.5]]
    assert encoder.apply({}, None, np.array([[0, 0.5]], np.float32)).tolist() == [[0, 0.5]]


def test_the_basic_encoding_scales_only_bytes():
    leaves = [dm_specs.BoundedArray((1,), dtype, 10, 20) for dtype in (np.uint8, np.int8)]
    readings = [encodings.encoding_of(leaf) for leaf in encodings.basic(leaves)]
    assert readings == [encodings.Numbers(0, 20), encodings.Numbers(0, 1)]


def bar(*arguments):
    return functools.partial(quizzes.Bar, *arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "make", "steps", "least_return"),
    [
        pytest.param("ppo", quizzes.Parity, 20_000, 0.9, id="categories"),
        exhaustive.case("ppo", quizzes.WideInt8, 20_000, 0.9, id="wide int8"),
        exhaustive.case("ppo", bar("SCHW", np.int8, -128, 127), 8000, 0.9, id="signed stack"),
        exhaustive.case("impala", bar("CHW", np.float64, 0, 0.01), 20_000, 0.9, id="dim floats"),
        pytest.param("impala", quizzes.Gamble, 8000, 3, id="large rewards"),
    ],
)
def test_a_quiz_in_an_unusual_space_is_learned(agent, make, steps, least_return, run_dir, capsys):
    builder, environment = agents.named(agent).BUILDER(), environments.from_gymnasium(make)
    summary = acmelite.run(
        builder, environment, num_steps=steps, run_dir=run_dir, tensorboard=False
    )
    assert summary.mean_return > least_return
    assert "Inputs: observation" in capsys.readouterr().out
