import sys

import pytest

import acmelite
from acmelite import agents, environments
from acmelite.errors import ConfigError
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
        ("envpool:Pong-v5", "impala", (84, 84, 4)),
        ("envpool:Pendulum-v1", "ppo", (3,)),
        ("HalfCheetah-v5", "sac", (17,)),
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
