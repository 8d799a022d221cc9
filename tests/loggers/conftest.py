import os

import pytest

import acmelite
from acmelite.agents.impala import IMPALABuilder, IMPALAConfig

SMALL = {"hidden_size": 4, "num_groups": 1, "group_size": 2, "batch_size": 2}
EVALUATED = "--eval_steps=300", "--eval_episodes=2", "--log_seconds=0.05"


@pytest.fixture(autouse=True)
def no_account_and_no_telemetry(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("WANDB_", "MLFLOW_", "NETRC")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.fixture
def train(command, run_dir, tmp_path):
    """Starts a small run of CartPole on `run_dir`, with `tmp_path` as the working folder."""

    def start(*flags, **options):
        shapes = [f"--{name}={value}" for name, value in SMALL.items()]
        fixed = "--env_name=CartPole-v1", f"--run_dir={run_dir}", *shapes, *EVALUATED
        return command("-m", "acmelite", "train", "impala", *fixed, *flags, cwd=tmp_path, **options)

    return start


@pytest.fixture
def resume(command, run_dir):
    """Takes the run to 1,200 steps from another working folder, and names no logger."""

    def start(**options):
        arguments = "-m", "acmelite", "resume", run_dir, "--num_steps=1200"
        return command(*arguments, cwd=run_dir, **options)

    return start


@pytest.fixture(scope="session")
def hash_without_a_logger(tmp_path_factory):
    """After 1,200 steps, with no evaluation either."""
    builder = IMPALABuilder(IMPALAConfig(**SMALL))
    settings = {"run_dir": tmp_path_factory.mktemp("plain"), "tensorboard": False}
    return acmelite.run(builder, "CartPole-v1", num_steps=1200, **settings).params_sha256
