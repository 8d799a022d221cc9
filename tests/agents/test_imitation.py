"""SQIL and GAIL. benchmarks/imitation.py measures how near they come to a teacher."""

import dataclasses
import functools

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import acmelite
from acmelite import adders, datasets, environments
from acmelite.agents import dqn, impala, ppo, wrappers
from acmelite.agents.common import hidden_rewards
from acmelite.agents.wrappers import gail
from acmelite.builder import Learner
from acmelite.errors import ConfigError, SpecError
from acmelite.experience import Batch, Transition
from tests import exhaustive, quizzes, toys
from tests.agents.test_suite import small
from tests.datasets import samples
from tests.probes import PARAMS, Probe, items, ratio_table
from tests.runner.planning.agent_settings import spec_of

COUNTING = environments.from_gymnasium(lambda: toys.Counting(3))
SHOWN = wrappers.Episode(np.full((3, 2), -1), [0, 0], [4, 8], terminated=False)


def test_sqil_pays_1_for_each_demonstrated_step_and_0_for_any_other(run_dir):
    batches = []

    class Watching(Probe):
        def make_learner(self, spec):
            def step(state, batch):
                batches.append(batch.data)
                return state, None, {}

            return super().make_learner(spec)._replace(step=step)

    inner = Watching(lambda: ratio_table(1, 4, 8), adders.Transitions(2, 0.5), batch_size=4)
    summary = acmelite.run(
        wrappers.SQIL(inner, [SHOWN]), COUNTING, num_steps=20, run_dir=run_dir, jit=False
    )
    assert summary.mean_return == 3
    rewards = np.array([data.reward for data in batches])
    assert not rewards[:, :2].any() and set(rewards[:, 2:].ravel()) == {1, 1.5}
    assert all((data.observation[2:] == -1).all() for data in batches)


def test_a_network_that_reads_rewards_sees_none():
    adder = adders.WithLastActionAndReward(adders.Sequences(2, 2))
    seen = items(COUNTING, adder, 4)
    hidden = items(COUNTING, hidden_rewards.ConstantReward(adder, 5), 4)
    assert seen.observation.reward.any() and seen.previous_reward.any()
    assert not hidden.observation.reward.any() and not hidden.previous_reward.any()
    assert_allclose(hidden.reward, 5 * seen.mask)


def test_the_discriminators_loss_matches_numpy():
    generator = np.random.default_rng(0)
    own, shown = generator.normal(size=(2, 6, 3))
    weights, shares = generator.normal(size=3), generator.uniform(size=6)
    own_is_real, shown_is_real = np.arange(6) < 5, np.arange(6) > 1

    def probability(x):
        return 1 / (1 + np.exp(-np.sin(x @ weights)))

    entropy = -np.log(1 - probability(own))[:5].mean() - np.log(probability(shown))[2:].mean()
    between = (1 - shares[:, None]) * own + shares[:, None] * shown
    slopes = np.cos(between @ weights)[2:5, None] * weights
    judge = lambda x: jax.numpy.sin(x @ weights)  # noqa: E731
    loss = jax.jit(functools.partial(gail.discriminator_loss, judge))
    total, _ = loss(own, 1.0 * own_is_real, shown, 1.0 * shown_is_real, shares, 0.3)
    assert_allclose(total, entropy + 0.3 * (slopes**2).sum(axis=1).mean(), rtol=1e-5)

    logits = np.linspace(-3, 3, 5)
    chance = 1 / (1 + np.exp(-logits))
    expected = -np.log(1 - chance), np.log(chance), np.log(chance / (1 - chance))
    for name, rewards in zip(("positive", "negative", "neutral"), expected, strict=True):
        assert_allclose(gail.REWARDS[name](logits), rewards, atol=1e-5)


@dataclasses.dataclass(frozen=True)
class Echo(Probe):
    """Its metrics are the rewards that it was given."""

    def make_learner(self, spec):
        def step(state, batch):
            return state, batch.probability / 2, {"reward": batch.data.reward}

        return Learner(lambda key: PARAMS, step, lambda state: state)


def test_gail_gives_the_agent_its_own_items_alone_with_the_discriminators_rewards():
    adder = hidden_rewards.ConstantReward(adders.Sequences(4, 4), 1)
    own = items(COUNTING, adder, 2)
    own = own._replace(action=0 * own.action, observation=0 * own.observation)
    shown = own._replace(action=own.action + 1)
    data = jax.tree.map(lambda *leaves: np.concatenate(leaves), own, shown)
    data.action[0, 0] = 1  # One of the agent's steps is as demonstrated.
    batch = Batch(data, np.ones(4), np.ones(4), jax.random.split(jax.random.key(0), 4))
    learner = wrappers.GAIL(Echo(), [SHOWN], "neutral", 8, 0.05).make_learner(COUNTING.read_spec())
    state, step = jax.jit(learner.init)(jax.random.key(0)), jax.jit(learner.step)
    for _ in range(50):
        state, priorities, metrics = step(state, batch)
    assert np.sign(metrics["reward"]).tolist() == [[1, -1, -1, 0], [-1, -1, -1, 0]]
    assert priorities.tolist() == [0.5, 0.5, 1, 1]


@pytest.mark.parametrize(("own_ends", "shown_ends"), [(2, 1), (1, 2)])
def test_an_end_pays_for_all_later_steps_by_how_much_more_often_it_is_shown(own_ends, shown_ends):
    steps = np.zeros((8, 2), np.float32)
    discount = np.float32([*(np.arange(4) >= own_ends), *(np.arange(4) >= shown_ends)])
    data = Transition(steps, np.zeros(8, np.int32), (), np.zeros(8, np.float32), discount, steps)
    batch = Batch(data, np.ones(8), np.ones(8), jax.random.split(jax.random.key(0), 8))
    *_, metrics = gail_step()(batch)
    expected = (discount[:4] == 0) * 0.99 / (1 - 0.99) * np.log(shown_ends / own_ends)
    assert_allclose(metrics["reward"], expected, rtol=1e-3)


@functools.cache
def gail_step():
    learner = wrappers.GAIL(Echo(batch_size=4), [SHOWN], "neutral").make_learner(
        COUNTING.read_spec()
    )
    return jax.jit(lambda batch: learner.step(learner.init(batch.key[0]), batch))


def test_what_cannot_work_is_refused_before_training(run_dir):
    dataset = samples.balancing(1, max_episode_steps=5)
    with pytest.raises(ConfigError, match="SQIL needs an agent that learns from replay"):
        acmelite.run(wrappers.SQIL(ppo.PPOBuilder(), dataset), "CartPole-v1", run_dir=run_dir)
    with pytest.raises(SpecError, match="does not fit the environment: its observation"):
        acmelite.run(wrappers.GAIL(ppo.PPOBuilder(), dataset), "Acrobot-v1", run_dir=run_dir)
    with pytest.raises(ConfigError, match="Demonstrations cannot go around it"):
        wrappers.Demonstrations(wrappers.GAIL(dqn.DQNBuilder(), dataset), dataset)
    with pytest.raises(ConfigError, match=r"datasets\.load\(folder\)"):
        wrappers.SQIL(dqn.DQNBuilder(), "datasets/expert")
    assert not run_dir.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrapper", "agent"),
    [
        (wrappers.SQIL, small("dqn")),  # Its actors work out first priorities from rewards.
        exhaustive.case(wrappers.GAIL, small("impala", lstm_size=4, lstm_sees_last_step=True)),
    ],
)
def test_the_environments_rewards_change_no_bit(wrapper, agent, tmp_path):
    def paying(scale):
        environment = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformReward(environment, lambda reward: scale * reward)

    builder = wrapper(agent, samples.balancing(2, max_episode_steps=20))
    first, second = (
        acmelite.run(
            builder,
            environments.from_gymnasium(functools.partial(paying, scale)),
            num_steps=200,
            run_dir=tmp_path / str(scale),
        )
        for scale in (1, -3)
    )
    assert first.params_sha256 == second.params_sha256 and first.learner_steps > 3
    assert second.mean_return == -3 * first.mean_return


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrapper", "agent"),
    [
        (wrappers.SQIL, dqn.DQNBuilder),
        # Every step here is terminal, and the positive reward would add 69 to each.
        (functools.partial(wrappers.GAIL, imitation_reward="neutral"), impala.IMPALABuilder),
    ],
    ids=["SQIL", "GAIL"],
)
def test_it_learns_what_is_shown_and_not_what_pays(wrapper, agent, run_dir):
    """The quiz pays for repeating its cue, and the demonstrations always answer the opposite."""
    quiz = environments.from_gymnasium(quizzes.Quiz)
    episodes = [datasets.Episode(np.eye(2)[[cue, cue]], [1 - cue], [0]) for cue in (0, 1) * 10]
    builder = wrapper(agent(), datasets.from_episodes(episodes, quiz))
    acmelite.run(builder, quiz, num_steps=5000, run_dir=run_dir)
    assert acmelite.evaluate(run_dir, environment=quiz, episodes=50).mean_return < 0.1


def test_a_resume_with_other_demonstrations_of_the_same_size_learns_from_those(run_dir):
    shown = []

    class Watching(Probe):
        def make_learner(self, spec):
            def step(state, batch):
                shown.append(int(batch.data.observation[-1, 0]))
                return state, None, {}

            return super().make_learner(spec)._replace(step=step)

    inner = Watching(lambda: ratio_table(1, 4, 8), adders.Transitions(2, 0.5), batch_size=4)
    settings = {"run_dir": run_dir, "jit": False, "allow_changes": True}
    acmelite.run(wrappers.SQIL(inner, [SHOWN]), COUNTING, num_steps=20, **settings)
    shown.clear()
    other = SHOWN._replace(observations=np.full((3, 2), -2))
    acmelite.run(wrappers.SQIL(inner, [other]), COUNTING, num_steps=60, **settings)
    assert set(shown) == {-2}


@pytest.mark.parametrize(("given", "clip"), [({}, 0), ({"max_abs_reward": 2}, 2)])
def test_gails_rewards_are_not_clipped_as_ataris_are(given, clip):
    inner = impala.IMPALABuilder().with_settings(**given)
    builder = wrappers.GAIL(inner, [SHOWN]).configure(spec_of("Pong"))
    assert builder.inner.config.max_abs_reward == clip
