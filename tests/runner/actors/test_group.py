import gymnasium
import pytest
from gymnasium import spaces

import acmelite
from acmelite import environments
from tests.probes import Probe


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["actors", "central"])
def test_an_environment_that_rejects_a_replayed_action_starts_new_episodes(inference, run_dir):
    played = {}

    class Unrepeatable(gymnasium.Env):
        """No episode can be played twice, and the attempt leaves the environment broken."""

        observation_space = spaces.Discrete(2)
        action_space = spaces.Discrete(2)
        is_broken = False

        def reset(self, *, seed=None, options=None):
            assert not self.is_broken
            self._seed = seed
            return 0, {}

        def step(self, action):
            self.is_broken = played.setdefault(self._seed, self) is not self
            if self.is_broken:
                raise ValueError("this move is illegal")
            return 0, 1, False, False, {}

    factory = environments.from_gymnasium(Unrepeatable)
    factory.follows_its_seed = True
    acmelite.run(Probe(), factory, num_steps=40, run_dir=run_dir, inference=inference)
    summary = acmelite.run(Probe(), factory, num_steps=80, run_dir=run_dir, inference=inference)
    assert summary.finished and summary.actor_steps >= 80
    assert any("this move is illegal" in cause for cause in summary.not_reproducible_because)
