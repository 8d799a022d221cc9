import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import acmelite
from acmelite import adders, environments
from acmelite.agents import wrappers
from acmelite.agents.dqn import DQNBuilder
from acmelite.builder import Learner
from acmelite.errors import ConfigError, SpecError
from acmelite.experience import Batch, PolicyInput
from benchmarks import learning
from benchmarks.tasks import Lock
from tests import toys
from tests.probes import PARAMS, Probe, items

COUNTING = environments.from_gymnasium(lambda: toys.Counting(3))
ADDERS = pytest.mark.parametrize("adder", [adders.Sequences(5, 5), adders.Transitions(1, 1.0)])


@dataclasses.dataclass(frozen=True)
class Echo(Probe):
    """Its metrics are the batch that it was given."""

    def make_learner(self, spec):
        def step(state, batch):
            return state, None, {"data": batch.data}

        return Learner(lambda key: PARAMS, step, lambda state: state)


def steps_of(wrapper, batches):
    learner = wrapper.make_learner(COUNTING.read_spec())
    states, seen, step = [learner.init(jax.random.key(0))], [], jax.jit(learner.step.__call__)
    for data in batches:
        state, _, metrics = step(states[-1], Batch(data, None, None, None))
        states.append(state)
        seen.append(metrics)
    return learner, states, seen


def halves(data):
    return [jax.tree.map(lambda x, part=part: x[part], data) for part in (slice(4), slice(4, 8))]


@ADDERS
def test_normalisation_matches_numpy_in_learner_and_policy(adder):
    data, wrapper = items(COUNTING, adder, 8), wrappers.NormalizeObservations(Echo(), clip=1.2)
    learner, states, seen = steps_of(wrapper, [*halves(data), halves(data)[0]])
    real = data.observation[:, :-1][data.mask] if hasattr(data, "mask") else data.observation

    def expected(x):
        return np.clip((x - real.mean(axis=0)) / real.std(axis=0), -1.2, 1.2)

    for field in (name for name in data._fields if "observation" in name):
        assert_allclose(
            getattr(seen[2]["data"], field), expected(getattr(data, field)[:4]), atol=1e-5
        )
    policy, keys = wrapper.make_policy(COUNTING.read_spec()), jax.random.split(jax.random.key(0))
    inputs = PolicyInput(real[:2], None, None, None, None)
    extras = policy.act(learner.policy_params(states[2]), policy.initial_carry(2), inputs, keys)[1]
    assert_allclose(extras["seen"], expected(real[:2]), atol=1e-5)


@ADDERS
def test_the_intrinsic_reward_and_its_loss_match_numpy(adder):
    batches = halves(items(COUNTING, adder, 8))
    _, states, seen = steps_of(wrappers.RandomNetworkDistillation(Echo(), bonus=0.5), batches)

    def embed(params, x):
        for name in ("encoder/mlp/linear", "encoder/mlp/linear_1", "linear"):
            x = x @ np.asarray(params[name]["w"]).T + np.asarray(params[name]["b"])
            x = x if name == "linear" else np.maximum(x, 0)
        return x

    def errors(state, data):
        reached = data.observation[:, 1:] if hasattr(data, "mask") else data.next_observation
        squares = (embed(state["predictor"], reached) - embed(state["fixed"], reached)) ** 2
        return squares.mean(axis=-1) * getattr(data, "mask", 1)

    first, second = map(errors, states, batches)
    assert_allclose(seen[1]["distillation_loss"], second.mean(), rtol=1e-4)
    bonus = 0.5 * second / first[first > 0].mean()
    assert_allclose(seen[1]["data"].reward, batches[1].reward + bonus, rtol=1e-4)
    assert errors(states[1], batches[0]).mean() < first.mean()


def test_demonstrations_fill_their_share_of_every_batch(run_dir):
    rewards = []

    class Watching(Probe):
        def make_learner(self, spec):
            def step(state, batch):
                rewards.append(batch.data.reward.tolist())
                return state, None, {}

            return super().make_learner(spec)._replace(step=step)

    episode = wrappers.Episode(np.zeros((3, 2)), [0, 0], [4, 8], terminated=False)
    inner = Watching(adder=adders.Transitions(2, 0.5), batch_size=4)
    builder = wrappers.Demonstrations(inner, [episode], ratio=0.5)
    acmelite.run(builder, COUNTING, num_steps=20, run_dir=run_dir, jit=False)
    assert len(rewards) > 3 and all(max(row[:2]) <= 1.5 and row[2:] == [8, 8] for row in rewards)


@pytest.mark.parametrize(
    ("change", "ratio", "message"),
    [
        ({"rewards": [1]}, 0.25, "13 observations, 12 actions and 1 rewards"),
        ({"observations": [[0, 0]] * 13}, 0.25, r"episodes\[0\].observations\[0\] breaks its spec"),
        ({"actions": [3] * 12}, 0.25, r"episodes\[0\].actions\[0\] .* one of 3 values"),
        ({"rewards": [np.nan] * 12}, 0.25, r"episodes\[0\] has a reward that is not finite"),
        ({}, 0.001, "gives 0 demonstrations"),
    ],
)
def test_bad_demonstrations_are_explained(change, ratio, message, run_dir):
    builder = wrappers.Demonstrations(
        DQNBuilder(), [Lock.demonstration()._replace(**change)], ratio
    )
    with pytest.raises((ConfigError, SpecError), match=message):
        acmelite.run(builder, environments.from_gymnasium(Lock), num_steps=1, run_dir=run_dir)


def test_other_demonstrations_count_as_a_changed_setting():
    first, second = (
        wrappers.Demonstrations(DQNBuilder(), [Lock.demonstration()._replace(terminated=flag)])
        for flag in (True, False)
    )
    assert first.hyperparameters()["episodes"] != second.hyperparameters()["episodes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrapper", "steps", "low", "high"),
    [
        ("", 10_000, 0, 0.05),
        ("demonstrations", 10_000, 0.3, 1),
        ("distillation", 100_000, 0.1, 1),
    ],
)
def test_a_wrapper_opens_a_lock_that_the_bare_agent_cannot(wrapper, steps, low, high):
    row = learning.Row("", "dqn", "benchmarks.tasks:Lock-v0", steps, wrapper=wrapper)
    assert low <= learning.train(row, seed=0).mean_return <= high
