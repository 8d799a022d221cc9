import os

import pytest

from tests.commands import read_json

SMALL = "--hidden_size=4", "--num_groups=1", "--group_size=2", "--batch_size=2"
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

    def start(*flags, cwd=tmp_path, **options):
        fixed = "--env_name=CartPole-v1", f"--run_dir={run_dir}", *SMALL, *EVALUATED
        return command("-m", "acmelite", "train", "impala", *fixed, *flags, cwd=cwd, **options)

    return start


@pytest.fixture
def hash_without_a_logger(train, tmp_path):
    def of(steps):
        plain = tmp_path / "plain"
        flags = f"--num_steps={steps}", f"--run_dir={plain}", "--notensorboard", "--eval_steps=0"
        train(*flags).finish()
        return read_json(plain, "summary")["params_sha256"]

    return of
