import sys

import numpy as np
import pytest

import acmelite
from acmelite import agents, environments
from acmelite.errors import ConfigError
from tests import exhaustive
from tests.agents.test_suite import small
from tests.commands import result

EXTRAS = {"vizdoom": "VizdoomBasic-v1", "envpool": "envpool:Pong-v5", "mujoco": "HalfCheetah-v5"}


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_missing_extra_gives_its_install_command(extra, monkeypatch):
    for name in [name for name in sys.modules if extra in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ConfigError, match=rf"pip install 'acmelite\[{extra}\]'"):
        acmelite.run(agents.named("ppo").BUILDER(), EXTRAS[extra])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "agent", "shape"),
    [
        ("VizdoomBasic-v1", "ppo", (60, 80, 3)),
        exhaustive.case("envpool:Pong-v5", "impala", (84, 84)),
        ("envpool:Pendulum-v1", "ppo", (3,)),
        exhaustive.case("HalfCheetah-v5", "sac", (17,)),
    ],
)
def test_an_extra_trains_and_resumes_to_the_same_bits(name, agent, shape, tmp_path, monkeypatch):
    """It fails, and is not skipped, where the extra is missing."""
    monkeypatch.chdir(tmp_path)
    observation = environments.make(name).read_spec().observation
    assert (observation["screen"] if "Vizdoom" in name else observation).shape == shape
    acmelite.run(small(agent), name, num_steps=1000, run_dir="whole")
    acmelite.run(small(agent), name, num_steps=500, run_dir="parts", run_distributed=True)
    assert acmelite.run(small(agent), name, num_steps=1000, run_dir="parts").reproducible
    assert result(tmp_path / "parts") == result(tmp_path / "whole")
    assert not list(tmp_path.glob("*.ini"))  # ViZDoom's actors would fight over one.


@pytest.mark.slow
def test_vizdooms_time_limit_bootstraps_from_a_real_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def idle(factory):
        with factory.single() as game:
            steps = [game.reset()]
            while not steps[-1].last():
                steps.append(game.step(0))
        return steps[1:]

    scenario = environments.make("VizdoomBasic-v1")
    now, first = idle(scenario), idle(scenario.resuming({"name": scenario.name}))
    assert [step.reward for step in now] == [step.reward for step in first] == [-4] * 75
    assert now[-1].discount == 1 and now[-1].observation["screen"].any()
    assert first[-1].discount == 0


@pytest.mark.slow
def test_envpools_atari_frames_come_once_each():
    def later_observation(factory):
        with factory.single() as game:
            game.reset()
            return [game.step(2) for _ in range(30)][-1].observation

    pool = environments.make("envpool:Pong-v5")
    spec = pool.read_spec()
    assert spec.frame_stack == 4 and spec.is_atari
    stack = later_observation(pool.resuming({"name": pool.name}))
    assert stack.shape == (84, 84, 4)
    np.testing.assert_array_equal(later_observation(pool), stack[..., -1])
