"""`--config` takes a run's settings for a new run."""

import json

import pytest

from acmelite import agents
from acmelite.cli import agent_choice, train
from acmelite.errors import ConfigError
from tests.commands import read_json, result
from tests.releases.test_stored_runs import STORED

RUNS = STORED / "format-1"


def read(agent, *flags):
    return train.read(agents.named(agent), flags)


def edited(folder, name="ppo", encoding="utf-8", **changes):
    """The config.json of a stored run, as an editor on Windows saves it."""
    config = read_json(RUNS / name, "config")
    config["hyperparameters"] |= changes.pop("hyperparameters", {})
    path = folder / "edited.json"
    path.write_text(json.dumps(config | changes, indent=4), encoding, newline="\r\n")
    return path


@pytest.mark.parametrize("name", ["impala", "ppo", "dqn", "r2d2", "sac", "d4pg"])
def test_every_stored_hyperparameter_comes_back(name):
    stored = read_json(RUNS / name, "config")
    environment, config, settings = read(name, f"--config={RUNS / name}")
    builder = agents.named(name).BUILDER(config).configure(environment.read_spec())
    filled = {key: value for key, value in stored["hyperparameters"].items() if value is not None}
    assert builder.hyperparameters().items() >= filled.items()
    assert environment.name == stored["environment"]["name"]
    assert settings["num_steps"] == stored["num_steps"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_go_on_top_of_an_edited_file_wherever_they_stand(encoding, tmp_path):
    path = edited(tmp_path, encoding=encoding, seed=7, hyperparameters={"discount": 0.5})
    line = read("ppo", "--hidden_size=9", f"--config={path}", "--num_steps=1k")
    assert (line.config.discount, line.config.hidden_size, line.config.group_size) == (0.5, 9, 2)
    assert (line.settings["seed"], line.settings["num_steps"]) == (7, 1000)


def test_none_takes_a_stored_number_back_where_a_run_can_do_without(tmp_path):
    config = f"--config={edited(tmp_path, settings={'stop_at_return': 9})}"
    assert read("ppo", config).settings["stop_at_return"] == 9
    assert read("ppo", config, "--stop_at_return=none").settings["stop_at_return"] is None
    with pytest.raises(ConfigError, match="discount=None is not valid"):
        read("ppo", config, "--discount=none")


def test_arguments_go_on_top_of_those_of_the_same_environment(tmp_path):
    doors = {"name": "tests.doors:Doors-v0", "env_kwargs": {"length": 3, "pay": 2}}
    flags = f"--config={edited(tmp_path, environment=doors)}", '--env_kwargs={"length": 9}'
    assert read("ppo", *flags).environment.describe()["env_kwargs"] == {"length": 9, "pay": 2}
    other = read("ppo", *flags, "--env_name=tests.doors:DoorsWithMethod-v0")
    assert other.environment.describe()["env_kwargs"] == {"length": 9}


def test_a_warm_start_is_repeated_from_its_step_or_taken_back(tmp_path):
    origin = {"run_dir": "runs/a", "checkpoint": "last", "actor_steps": 4033}
    config = f"--config={edited(tmp_path, init_from=origin)}"
    assert read("ppo", config).settings["init_checkpoint"] == 4033
    assert not read("ppo", config, "--init_from=").settings.keys() & {
        "init_from",
        "init_checkpoint",
    }


def test_the_file_names_no_logger_and_no_cluster(tmp_path):
    settings = {"logger": "os:abort", "launcher": "ray", "ray_address": "auto", "eval_steps": 50}
    line = read("ppo", f"--config={edited(tmp_path, settings=settings)}")
    assert line.settings.keys() & settings.keys() == {"eval_steps"}


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"name": "dqn"}, [], "is of a run of dqn, not of ppo"),
        ({"hyperparameters": {"discuont": 0.5}}, [], "sets discuont.* Did you mean discount"),
        ({"hyperparameters": {"discount": "high"}}, [], "discount='high' is not valid"),
        ({"hyperparameters": {"encoder": "mine.coarse"}}, [], "code or wrappers of your own"),
        ({"environment": "Pong"}, [], "not a run's config.json.* use --flagfile"),
        ({"learning_rate": 0.5}, [], "has learning_rate in a place where it has no effect"),
        ({"format_version": 999}, [], "has format version 999"),
        ({}, ["--preset=paper"], "Give one of them"),
        ({}, ["--config=absent.json"], "There is no file absent.json"),
    ],
)
def test_a_file_that_does_not_fit_is_explained(changes, flags, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        read("ppo", f"--config={edited(tmp_path, **changes)}", *flags)


@pytest.mark.slow
def test_a_config_repeats_its_run_and_a_schedule_follows_the_new_length(tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    flags = "--seed=5", "--entropy_cost=linear:0.1:0", "--num_steps=300", "--eval_steps=200"
    ppo = agent_choice.find("ppo")
    train.main(ppo, [f"--config={RUNS / 'ppo'}", *flags, f"--run_dir={first}"])
    train.main(ppo, [f"--config={first / 'config.json'}", f"--run_dir={again}"])
    assert result(again) == result(first)
    assert read_json(again, "config") == read_json(first, "config")
    assert read("ppo", f"--config={first}").config.entropy_cost == "linear:0.1:0.0"
