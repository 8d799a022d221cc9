"""`acmelite resume` needs only the folder, and `--quiet` prints only errors."""

import json
import shlex
import shutil
import signal

import pytest

from acmelite.cli import agent_choice, resume, train
from acmelite.errors import ConfigError
from tests import projects
from tests.commands import contents, read_csv, read_json, result
from tests.releases.cases import CASES
from tests.releases.test_stored_runs import STORED

FLAGS = (
    *("--env_name=CartPole-v1", "--seed=3", "--batch_size=3", "--scale=2", "--notensorboard"),
    *("--eval_steps=40", "--eval_episodes=1"),
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    yield from projects.project(tmp_path / "project", monkeypatch)


def start(run_dir, *flags):
    train.main(agent_choice.find("mine:Plain"), [*FLAGS, f"--run_dir={run_dir}", *flags])


def stored_copy(run_dir, name="ppo", **settings):
    """A run of the first release, whose config.json is given these settings."""
    shutil.copytree(STORED / "format-1" / name, run_dir)
    if settings:
        config = read_json(run_dir, "config") | {"settings": settings}
        (run_dir / "config.json").write_text(json.dumps(config))


def test_a_run_goes_on_with_its_own_builder_and_settings_and_is_quiet_if_asked(
    tmp_path, run_dir, capfd
):
    start(run_dir, "--num_steps=48", "--quiet")
    assert tuple(capfd.readouterr()) == ("", "")
    resume.main([str(run_dir), "--num_steps=96"])
    assert "resuming at" in capfd.readouterr().out
    start(tmp_path / "whole", "--num_steps=96")
    assert result(run_dir) == result(tmp_path / "whole")
    assert read_json(run_dir, "config") == read_json(tmp_path / "whole", "config")
    assert [int(row["actor_steps"]) // 40 for row in read_csv(run_dir, "evaluations")] == [1, 2]
    assert not (run_dir / "tensorboard").exists()


@pytest.mark.slow
def test_a_builder_that_has_moved_is_asked_for_and_then_found(project, run_dir):
    start(run_dir, "--num_steps=16")
    projects.forget(project)
    moved = project.parent / "elsewhere"
    moved.mkdir()
    shutil.move(project / "mine.py", moved)
    with pytest.raises(ConfigError, match=r"trained with mine:Plain.*--builder="):
        resume.main([str(run_dir)])
    try:
        resume.main([str(run_dir), "--num_steps=32", f"--builder={moved}/mine.py:Plain"])
    finally:
        projects.forget(moved)
    assert read_json(run_dir, "summary")["actor_steps"] >= 32


@pytest.mark.slow
def test_a_run_of_the_first_release_goes_on_as_under_its_own_script(run_dir, tmp_path):
    stored_copy(run_dir, "dqn")
    stored_copy(tmp_path / "by_script", "dqn")
    with pytest.warns(UserWarning, match="Add --eval_steps"):
        resume.main([str(run_dir), "--num_steps=300", "--notensorboard"])
    assert CASES["dqn"].run(tmp_path / "by_script", 300).actor_steps >= 300
    assert result(run_dir) == result(tmp_path / "by_script")


@pytest.mark.slow
def test_the_command_that_ctrl_c_prints_resumes_in_many_processes(command, project, tmp_path):
    run_dir = tmp_path / "my run's"
    flags = *FLAGS, f"--run_dir={run_dir}", "--log_seconds=0.05"
    run = command("-m", "acmelite", "train", "mine:Plain", *flags, cwd=project)
    run.wait_for_steps(100)
    run.process.send_signal(signal.SIGINT)
    printed = run.finish(130).partition("or use: ")[2].splitlines()[0]
    length = f"--num_steps={read_json(run_dir, 'summary')['actor_steps'] + 100}"
    placement = "--run_distributed", "--num_actors=1"
    assert not command("-m", *shlex.split(printed), length, *placement, "--quiet").finish()
    start(tmp_path / "whole", length)
    assert result(run_dir) == result(tmp_path / "whole")


@pytest.mark.parametrize(
    ("settings", "flags", "message"),
    [
        ({"logger": "os:abort"}, [], "Add --logger=os:abort, or --logger= to go on"),
        ({"launcher": "ray", "ray_address": "auto"}, [], "Add --ray_address=auto, or --launcher"),
        ({"eval_stesp": 5}, [], "sets eval_stesp, which is no flag. Did you mean eval_steps"),
        ({}, ["--seed=1"], "seed: was 0, now 1"),
        ({}, ["--learning_rate=1"], "There is no flag --learning_rate.* --config=RUN_DIR"),
        ({}, ["--num_steps=50"], "counts from its start. For 50 more"),
        ({}, ["another"], "Name one run"),
    ],
)
def test_what_cannot_be_resumed_is_explained_and_left_as_it_is(settings, flags, message, run_dir):
    stored_copy(run_dir, **settings)
    before = contents(run_dir)
    with pytest.raises(ConfigError, match=message):
        resume.main([str(run_dir), *flags])
    assert contents(run_dir) == before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sweep", "holds a sweep"),
        ("absent", "holds no checkpoint"),
        ("wrapped", r"code of your own.* run the script that started it"),
    ],
)
def test_a_folder_that_is_not_enough_is_explained(name, message, run_dir):
    if name != "absent":
        stored_copy(run_dir, name)
    with pytest.raises(ConfigError, match=message):
        resume.main([str(run_dir)])
