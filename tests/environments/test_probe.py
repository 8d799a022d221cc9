import functools
import random
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import acmelite
from acmelite import environments
from acmelite.environments import probe
from tests import toys
from tests.games import Signal
from tests.probes import Probe


class Coins(gymnasium.Env):
    """Shows a coin at the reset and pays another at each step. A subclass says how they fall."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def shown(self, seed):
        return int(self.np_random.integers(2))

    def paid(self, action):
        return int(self.np_random.integers(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.shown(seed), {}

    def step(self, action):
        return 0, self.paid(action), True, False, {}


class NumpyInReset(Coins):
    def shown(self, seed):
        return int(np.random.random() < 1e-9)


class PythonInStep(Coins):
    def paid(self, action):
        return random.random()


class SeedsNumpyInReset(Coins):
    def shown(self, seed):
        np.random.seed(seed)
        return np.random.randint(2)


class SharesSeededNumpy(SeedsNumpyInReset):
    """Alone it repeats. Beside others, it depends on which of them share its process."""

    def paid(self, action):
        return np.random.random()


class Strict(Coins):
    def paid(self, action):
        assert action == 0
        return 0


def findings_of(make):
    return probe.examine(environments.from_gymnasium(make))


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(probe, "_SECONDS_PER_PASS", 60)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (NumpyInReset, "global generator of numpy.random"),
        (PythonInStep, "global generator of random"),
        (SharesSeededNumpy, "global generator of numpy.random"),
        (toys.Unseeded, "different results for one seed"),
    ],
)
def test_chance_that_the_seed_does_not_decide_is_named(make, cause):
    assert cause in findings_of(make).unrepeatable_because


@pytest.mark.parametrize(
    "factory",
    [
        *map(environments.from_gymnasium, (Coins, SeedsNumpyInReset, Strict, toys.Awkward)),
        environments.make("Pendulum-v1"),
        environments.from_dm_env(toys.Guess),
        environments.from_pettingzoo(Signal, 2),
        environments.from_gymnasium_vector(functools.partial(gymnasium.make_vec, "CartPole-v1")),
    ],
    ids=lambda factory: factory.name,
)
def test_an_environment_that_follows_its_seed_passes(factory):
    assert probe.examine(factory) == probe.Findings()


def test_statistics_that_cannot_be_saved_get_a_notice():
    class Centred(gymnasium.ObservationWrapper):
        mean = 0

        def observation(self, observation):
            self.mean = 0.9 * self.mean + 0.1 * observation
            return observation - self.mean

    findings = findings_of(lambda: Centred(gymnasium.make("CartPole-v1")))
    assert findings.unrepeatable_because is None
    assert "evaluation starts without" in findings.notice
    assert "NormalizeObservations" in findings.notice


def test_a_slow_environment_plays_few_steps(monkeypatch):
    monkeypatch.setattr(probe, "_SECONDS_PER_PASS", 0.01)
    steps = []

    class Slow(Coins):
        def paid(self, action):
            steps.append(action)
            time.sleep(0.02)
            return 0

    assert findings_of(Slow) == probe.Findings()
    assert len(steps) <= 3


def test_built_in_atari_is_not_even_built(monkeypatch):
    game = environments.make("Pong")
    monkeypatch.setattr(game, "create", None)
    assert probe.examine(game) == probe.Findings()


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["actors", "central"])
def test_a_run_says_why_it_is_not_reproducible(inference, run_dir, capsys):
    factory = environments.from_gymnasium(NumpyInReset)
    factory.notice = "These coins are bent."
    summary = acmelite.run(Probe(), factory, num_steps=20, run_dir=run_dir, inference=inference)
    (cause,) = summary.not_reproducible_because
    assert not summary.reproducible and "numpy.random" in cause
    output = capsys.readouterr().out
    assert output.count("These coins are bent.") == 1 and cause in output
