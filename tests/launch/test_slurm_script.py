"""Runs the Slurm script of docs/scaling.md, with stand-ins for the commands that it calls."""

import os
import re
import subprocess

import pytest

from acmelite import agents
from acmelite.cli import train
from acmelite.runner.settings import RunSettings
from tests.conftest import ROOT

SCRIPT = re.search(r"```sh\n(#!/bin/bash.*?)```", (ROOT / "docs/scaling.md").read_text(), re.S)[1]
STAND_INS = {
    "hostname": "echo first",
    "sleep": "exec /bin/sleep 0.01",
    "openssl": "echo secret",
    # One host joins for each task that srun starts, and only if it has the token.
    "srun": """
        tasks=$(echo "$*" | sed 's/.*--ntasks=\\([0-9]*\\).*/\\1/')
        echo "$*" > srun.txt
        for task in $(seq $((tasks - $FAILING))); do echo " 1 node_$RAY_AUTH_TOKEN" >> hosts; done
    """,
    "ray": """
        if [ "$1" = start ]; then echo " 1 node_$RAY_AUTH_TOKEN" >> hosts; else cat hosts; fi
    """,
    "acmelite": 'cp hosts joined.txt; printf "%s\\n" "$@" > acmelite.txt',
}


@pytest.fixture
def submit(tmp_path):
    def run(failing_hosts):
        for name, body in STAND_INS.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        variables = {
            "PATH": f"{tmp_path}{os.pathsep}{os.defpath}",
            "HOME": str(tmp_path),
            "SLURM_JOB_NUM_NODES": "4",
            "FAILING": str(failing_hosts),
        }
        return subprocess.run(
            ["bash", "-c", SCRIPT], cwd=tmp_path, env=variables, capture_output=True, timeout=60
        )

    return run


def test_it_asks_for_memory_gpus_and_time_before_its_first_command():
    header = re.match(r"(#.*\n)+", SCRIPT)[0]
    options = set(re.findall(r"--([\w-]+)", header))
    assert {"nodes", "mem", "gpus-per-node", "time", "signal"} <= options


def test_it_trains_once_every_host_has_joined(submit, tmp_path):
    assert submit(failing_hosts=0).returncode == 0
    assert (tmp_path / "joined.txt").read_text().split().count("node_secret") == 4
    assert "--exclude=first ray start --address=first:6379" in (tmp_path / "srun.txt").read_text()
    command, agent, *flags = (tmp_path / "acmelite.txt").read_text().splitlines()
    settings = RunSettings.completed(train.read(agents.named(agent), flags).settings)
    assert (command, settings.launcher, settings.ray_address) == ("train", "ray", "first:6379")


def test_it_gives_up_if_a_host_never_joins(submit, tmp_path):
    outcome = submit(failing_hosts=1)
    assert outcome.returncode == 1 and b"did not join" in outcome.stderr
    assert not (tmp_path / "acmelite.txt").exists()
