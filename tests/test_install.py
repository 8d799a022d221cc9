import os
import shutil
import subprocess
import sys

import pytest

from tests import exhaustive
from tests.commands import read_json
from tests.conftest import ROOT


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", exhaustive.case("git")])
def test_it_installs_and_trains_outside_the_checkout(source, tmp_path):
    """Both resolve their dependencies afresh."""
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run(*arguments):
        return subprocess.run(arguments, cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE)

    untracked = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs")
    shutil.copytree(ROOT, tmp_path / "copy", symlinks=True, ignore=untracked)
    if source == "git":
        git = "git", "-C", "copy", "-c", "user.name=test", "-c", "user.email=test@localhost"
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            run(*git, *step)
        package = f"git+file://{tmp_path / 'copy'}"
    else:
        run("uv", "build", "--python", sys.executable, "--out-dir", "dist", "copy")
        (package,) = (tmp_path / "dist").glob("*.whl")
    run("uv", "venv", "--python", sys.executable, "venv")
    run("uv", "pip", "install", "--python", "venv", package)
    flags = "--run_distributed", "--num_steps=1000", "--run_dir=run"
    run("venv/bin/acmelite", "train", "impala", *flags)
    assert read_json(tmp_path / "run", "summary")["learner_steps"] > 0
    (installed,) = (tmp_path / "venv").glob("lib/*/site-packages")
    assert not {"agents", "launch", "tests", "tensorflow"} & set(os.listdir(installed))
