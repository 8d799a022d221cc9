import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import acmelite
from acmelite import environments
from acmelite.builder import Policy
from acmelite.environments import normalizers, probe
from acmelite.runner.actors.group import Group
from acmelite.runner.actors.journal import Bookmark, Journal, pooled_statistics
from tests.commands import read_csv, result
from tests.probes import Probe


class Far(gymnasium.Env):
    """Shows 1000 or 1002 for one to three steps, and pays for saying which."""

    observation_space = spaces.Box(0, 2000, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._steps = int(self.np_random.integers(2)), self.np_random.integers(1, 4)
        self._reward = 1 / self._steps
        return np.float32([1000 + 2 * self._cue]), {}

    def step(self, action):
        self._steps -= 1
        reward = self._reward * (action == self._cue)
        return np.float32([1000 + 2 * self._cue]), reward, False, self._steps == 0, {}


def normalized():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(Far()))


def normalized_vector(size):
    vector = SyncVectorEnv([Far] * size)
    return wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(vector))


FACTORIES = pytest.mark.parametrize(
    "factory",
    [
        environments.from_gymnasium(normalized),
        environments.from_gymnasium_vector(normalized_vector),
        environments.from_gymnasium_vector(lambda n: SyncVectorEnv([normalized] * n), "members"),
        environments.from_gymnasium_vector(
            lambda n: SyncVectorEnv([normalized] * n, autoreset_mode=AutoresetMode.SAME_STEP),
            "same step",
        ),
    ],
    ids=lambda factory: factory.name,
)


def new_group(factory):
    return Group(factory, range(3), seed=0, threads=1)


def played(factory, ticks=100):
    group, journal = new_group(factory), Journal(Bookmark())
    group.begin(0)
    for _ in range(ticks):
        group.step(group.no_action)
    journal.extend(np.zeros((3, ticks + 1), np.int32), group.cursor(()))
    return group, journal


def test_pooled_moments_are_those_of_all_the_samples():
    parts = [np.random.default_rng(size).normal(size, 2, (size, 3)) for size in (5, 20)]
    moments = [normalizers.Moments(x.mean(axis=0), x.var(axis=0), len(x)) for x in parts]
    pooled = normalizers.pooled(normalizers.State("a", each, None) for each in moments)["a"]
    np.testing.assert_allclose(pooled.mean, np.concatenate(parts).mean(axis=0))
    np.testing.assert_allclose(pooled.variance, np.concatenate(parts).var(axis=0))


@FACTORIES
def test_a_restored_group_goes_on_with_the_same_bits(factory):
    group, journal = played(factory)
    restored = new_group(factory)
    assert restored.restore(journal.bookmark()) is None
    for _ in range(10):
        for each in (group, restored):
            each.step(group.no_action)
        assert (restored.observations[-1] == group.observations[-1]).all()
        assert (restored.reward == group.reward).all()


@FACTORIES
@pytest.mark.parametrize("has_cursor", [True, False])
def test_new_episodes_keep_the_statistics(factory, has_cursor):
    _, journal = played(factory)
    without_cursor = Bookmark(101, statistics=pooled_statistics([journal]))
    group = new_group(factory)
    group.begin_anew(journal.bookmark() if has_cursor else without_cursor)
    states = group.cursor(()).normalizers.now
    assert all(state.moments.samples > 50 for state in states) and len(states) >= 2


@FACTORIES
def test_a_frozen_environment_has_the_runs_statistics_and_keeps_them(factory):
    statistics = pooled_statistics([played(factory)[1]])
    mean, variance, _ = statistics[normalizers.OBSERVATION]
    assert mean == pytest.approx(1001, abs=0.3)
    group, _ = played(factory.frozen(statistics), ticks=20)
    raw = group.observations[-1] * np.sqrt(variance) + mean
    np.testing.assert_allclose(abs(raw - 1001), 1, atol=1e-3)


@FACTORIES
def test_the_probe_knows_that_these_statistics_are_saved(factory):
    findings = probe.examine(factory)
    assert findings.unrepeatable_because is None
    assert "Its statistics are saved" in findings.notice


def test_statistics_that_are_missing_or_unused_get_a_warning():
    factory = environments.from_gymnasium(lambda: wrappers.NormalizeObservation(Far()))
    with pytest.warns(UserWarning, match="saved no statistics for NormalizeObservation"):
        factory.frozen({}).read_spec()
    statistics = pooled_statistics([played(factory)[1]])
    with pytest.warns(UserWarning, match="Wrap it as in training"):
        environments.from_gymnasium(Far).frozen(statistics).read_spec()


@dataclasses.dataclass(frozen=True)
class Sign(Probe):
    """It is right just when the observation is centred."""

    def make_policy(self, spec):
        return Policy(lambda params, carry, inputs, keys: (inputs.observation[:, 0] > 0, (), carry))


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["actors", "central"])
def test_a_run_resumes_exactly_and_is_evaluated_with_its_statistics(inference, tmp_path):
    factory = environments.from_gymnasium(lambda: wrappers.NormalizeObservation(Far()))
    settings = {"eval_steps": 200, "eval_episodes": 20, "inference": inference}
    for name, steps in (("whole", 400), ("parts", 150), ("parts", 400)):
        acmelite.run(Sign(), factory, num_steps=steps, run_dir=tmp_path / name, **settings)
    assert result(tmp_path / "parts") == result(tmp_path / "whole")
    assert result(tmp_path / "parts")["reproducible"]
    during = [float(row["return"]) for row in read_csv(tmp_path / "parts", "evaluations")]
    assert during == pytest.approx([1] * 40)
    assert acmelite.evaluate(tmp_path / "parts", Sign(), factory).mean_return == pytest.approx(1)
