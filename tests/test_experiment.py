"""Follows docs/experiment.md: its files and its commands, and nothing else."""

import os
import re
import shlex
import string

import pytest

from tests.commands import read_csv, read_json
from tests.conftest import ROOT

PAGE = (ROOT / "docs/experiment.md").read_text()


def follow_the_page(command, folder):
    """Returns what each command printed, by its second word."""
    for name, code in re.findall(r"Save this as `(\S+)`:\s+```python\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(code)
    printed = {}
    variables = os.environ | {"PWD": str(folder)}
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    for line in script.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "export":
            name, _, value = arguments[0].partition("=")
            variables[name] = string.Template(value).substitute(variables)
            continue
        # As for the installed command, the working directory is not on the import path.
        start = ["-P", "-m", "acmelite"] if program == "acmelite" else []
        printed[arguments[0]] = command(*start, *arguments, cwd=folder, env=variables).finish()
    return printed


def success_rate(episodes):
    return sum(float(row["is_success"]) for row in episodes) / len(episodes)


@pytest.mark.onnx
def test_the_experiment_can_be_followed(command, tmp_path):
    printed = follow_the_page(command, tmp_path)
    slow_run, quick_run = (
        tmp_path / f"sweep/learning_rate={rate}/reach_Reach-v0/seed0" for rate in ("1e-5", "1e-3")
    )
    large_run = tmp_path / "large"

    # The sweep, and its early stop.
    slow, quick = (read_json(run, "summary") for run in (slow_run, quick_run))
    assert quick["stopped_at_return"] and quick["best_return"] >= 0.85
    assert not slow["stopped_at_return"]
    assert quick["actor_steps"] < 12_000 <= slow["actor_steps"]
    assert success_rate(read_csv(quick_run, "evaluations")[-10:]) == 1

    # The best policy is evaluated.
    assert f"actor_steps: {quick['best_actor_steps']}\n" in printed["evaluate"]
    assert float(re.search(r"is_success ([\d.]*\d)", printed["evaluate"])[1]) >= 0.9

    # The warm start succeeds from its first episodes, on a grid where chance seldom does.
    config = read_json(large_run, "config")
    assert config["environment"]["env_kwargs"] == {"size": 12}
    assert config["init_from"]["actor_steps"] == quick["best_actor_steps"]
    assert success_rate(read_csv(large_run, "episodes")[:50]) > 0.6

    # The resume keeps the evaluations going, in silence.
    assert printed["resume"] == ""
    evaluated = {int(row["actor_steps"]) // 1000 for row in read_csv(large_run, "evaluations")}
    assert evaluated == {1, 2, 3, 4}

    # The export and the report.
    assert int(re.search(r"(\d+) of 100 episodes", printed["play.py"])[1]) >= 90
    assert "a report on 3 runs" in printed["report"]
    report = (tmp_path / "report.html").read_text()
    assert "is_success" in report and "learning_rate" in report
