import contextlib
import dataclasses
import os
import pty
import re

import pytest

from acmelite.agents import impala
from acmelite.cli import train as train_command
from acmelite.errors import ConfigError
from tests.commands import read_json
from tests.conftest import ROOT


def read(*flags):
    return train_command.read(impala, flags)


def test_flags_go_on_top_of_a_preset():
    line = read("--preset=paper", "--batch_size", "4", "--num_steps=1e6", "--sticky_actions=0")
    assert line.config == dataclasses.replace(impala.PRESETS["paper"], batch_size=4)
    assert line.settings == {"num_steps": 1_000_000}
    assert (line.environment.game, line.environment.protocol.sticky_actions) == ("pong", 0)


def test_help_lists_every_hyperparameter(capsys):
    with pytest.raises(SystemExit, match="0"):
        read("--help")
    shown = capsys.readouterr().out.replace("[no]", "")
    assert all(f"--{field.name}" in shown for field in dataclasses.fields(impala.CONFIG))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--learning_rat=1", "Did you mean --learning_rate"),
        ("--batch_size=many", "batch_size='many' is not valid. It must be a whole number"),
        ("--batch_size=2.5", "must be a whole number"),
        ("--discount=nan", "must be finite"),
        ("--torso=vgg", "one of mlp, nature, resnet"),
        ("--preset=best", "The presets are: paper"),
        ("--jit=maybe", "jit"),
        ("--batch_size", "Missing value"),
        ("Pong", "Unexpected argument 'Pong'"),
    ],
)
def test_a_bad_flag_is_explained(flag, message):
    with pytest.raises(ConfigError, match=message):
        read(flag)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([ROOT / "examples/run_impala.py", "--env_name=Pogn"], "Did you mean Pong"),
        ([ROOT / "examples/run_impala.py", "--num_actors=0"], "1 or more"),
        (["-m", "acmelite", "train", "impalla"], "Did you mean impala"),
        (["-m", "acmelite", "train"], "Name the agent"),
    ],
)
def test_a_mistake_gets_one_line_and_no_traceback(arguments, message, command, tmp_path):
    output = command(*arguments, cwd=tmp_path).finish(2)
    assert message in output and output.count("\n") == 1
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_the_example_trains_pong_distributed_and_says_where_each_node_runs(command, run_dir):
    flags = "--run_distributed", "--num_actors=3", "--num_groups=2", "--num_steps=700"
    output = command(ROOT / "examples/run_impala.py", *flags, f"--run_dir={run_dir}").finish()
    start = "\n".join(output.splitlines()[:6])
    assert "Using 2 actors, not 3" in start and "raise --num_groups" in start
    assert len(set(re.findall(r"(?:learner|actor/[01]): process (\d+)", start))) == 3
    line = r"[\d,]+/700 steps \| [\d,]+ steps/s \| \S+ left \| return \S+ \| samples/insert 1.00 \|"
    assert (
        re.search(line + r" policy lag [\d.]+ \|.* learner steps/s\n", output)
        and "\r" not in output
    )
    assert read_json(run_dir, "config")["hyperparameters"]["torso"] == "nature"
    assert read_json(run_dir, "summary")["learner_steps"] == 5


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_one_process_a_hint(train):
    ours, theirs = pty.openpty()
    run, shown = train("--num_steps=20000", stdout=theirs), b""
    os.close(theirs)
    with contextlib.suppress(OSError):
        while data := os.read(ours, 4096):
            shown += data
    os.close(ours)
    run.finish()
    assert re.search(r"\r100%\|.*\| [\d,]+ steps, [\d,]+ steps/s, .* left, return", shown.decode())
    assert "Add --run_distributed" in shown.decode()


@pytest.mark.slow
def test_an_agent_that_does_not_fit_the_environment_is_bad_input(command, tmp_path):
    run = command("-m", "acmelite", "train", "sac", "--env_name=CartPole-v1", cwd=tmp_path)
    assert "Traceback" not in run.finish(2)


@pytest.mark.slow
def test_it_trains_with_standard_output_closed(train, run_dir):
    run = train("--num_steps=500", preexec_fn=lambda: os.close(1))
    assert run.finish() == ""
    assert read_json(run_dir, "summary")["finished"]
    assert (run_dir / ".lock").read_bytes() == b""
