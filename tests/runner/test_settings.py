import sys

import pytest

import acmelite
from acmelite import environments
from acmelite.agents import wrappers
from acmelite.agents.impala import IMPALABuilder
from acmelite.errors import ConfigError
from acmelite.runner.monitoring import csv_logs
from acmelite.runner.storage import versions


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"launcher": "ray", "run_distributed": False}, "Leave out --norun_distributed"),
        ({"ray_address": "auto"}, "without --launcher=ray"),
        ({"replay": "reverb", "schedule": "reproducible"}, "Use --schedule=free"),
        ({"replay": "reverb", "checkpoint_replay": "always"}, "cannot hold Reverb's tables"),
        ({"inference_groups": 2}, "without --inference=central"),
        ({"jit": False, "learner_devices": 2}, "--nojit runs on one device"),
        ({"logger": "absent:make"}, "Cannot make the logger"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cure, run_dir):
    with pytest.raises(ConfigError, match=cure):
        acmelite.run(IMPALABuilder(), "CartPole-v1", run_dir=run_dir, **settings)
    assert not run_dir.exists()


@pytest.mark.parametrize("settings", [{"replay": "reverb"}, {"launcher": "launchpad"}])
def test_another_python_is_told_how_to_get_3_10(settings, monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 12, 0))
    with pytest.raises(ConfigError, match=r"uv run --python 3\.10 --extra reverb"):
        acmelite.run(IMPALABuilder(), "CartPole-v1", **settings)


def test_an_atari_run_keeps_the_defaults_that_it_was_begun_with():
    spec = environments.make("Pong").read_spec()
    stored = {"learning_rate": 4e-4, "vtrace_lambda": 1.0, "entropy_cost": 0.01}
    upgraded = versions.upgraded_config({"format_version": 1, "hyperparameters": {"inner": stored}})
    builder = wrappers.RandomNetworkDistillation(IMPALABuilder())
    builder = builder.resuming(upgraded["hyperparameters"])
    config = builder.configure(spec).inner.config
    assert vars(config).items() >= (stored | {"standardize_pixels": False}).items()
    today = IMPALABuilder().configure(spec).hyperparameters()
    assert IMPALABuilder().resuming(today).configure(spec).hyperparameters() == today
    assert today["standardize_pixels"]


def test_a_log_goes_on_with_the_columns_that_it_was_begun_with(tmp_path):
    path = tmp_path / "progress.csv"
    path.write_text("actor_steps,metrics\n1,a=1\n")
    log = csv_logs.Log(path, ("actor_steps", "metrics", "newer"), rows=1)
    log.append([(2, "a=2", 0.5)])
    log.close()
    assert path.read_text() == "actor_steps,metrics\n1,a=1\n2,a=2\n"
