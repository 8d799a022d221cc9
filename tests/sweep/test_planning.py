"""What a sweep decides before it starts a run. Here a run only leaves its config and a summary."""

import json

import pytest

from acmelite import agents, environments
from acmelite.agents.common import ramps
from acmelite.cli import agent_choice, sweep, train
from acmelite.errors import ConfigError, RunError, SpecError
from acmelite.results import arms, runs
from acmelite.runner.settings import RunSettings
from tests import projects
from tests.commands import contents, read_json
from tests.releases.test_stored_runs import STORED

DQN = agent_choice.find("dqn")


class Sweeps:
    def __init__(self, run_dir):
        self.run_dir = run_dir
        self.trained = {}  # The config of each run that the last sweep started, by folder.
        self.stop_after = None
        self.overrides = []  # Flags that reach every run behind the sweep's back.

    def __call__(self, *flags, agent=DQN):
        self.trained = {}
        sweep.main(agent, [f"--run_dir={self.run_dir}", "--env_name=CartPole-v1", *flags])
        return self.trained

    def launch(self, program, supervision):
        for job in program.nodes["sweep"].arguments[-1]:
            supervision.on_report(sweep.coordinator.Started(job.folder))
            self._train(job.folder, job.arguments)
            if len(self.trained) == self.stop_after:
                return
            (self.run_dir / job.folder / "summary.json").write_text("{}")
            supervision.on_report(sweep.coordinator.Ended(job.folder, None))

    def _train(self, folder, arguments):
        agent, *flags = arguments
        environment, config, given = train.read(agents.named(agent), [*flags, *self.overrides])
        settings = RunSettings(**given)
        self.trained[folder] = {
            "agent": agent,
            "seed": settings.seed,
            "num_steps": settings.num_steps,
            "hyperparameters": vars(ramps.lasting(config, settings.num_steps)),
            "environment": environment.describe(),
        }
        (self.run_dir / folder).mkdir(parents=True, exist_ok=True)
        (self.run_dir / folder / "config.json").write_text(json.dumps(self.trained[folder]))


@pytest.fixture
def go(run_dir, monkeypatch):
    sweeps = Sweeps(run_dir)
    monkeypatch.setattr(sweep.coordinator.launch, "run_local", sweeps.launch)
    return sweeps


@pytest.fixture
def project(tmp_path, monkeypatch):
    yield from projects.project(tmp_path / "project", monkeypatch)


def lengths(trained):
    return {folder.split("/")[0]: config["num_steps"] for folder, config in trained.items()}


def test_a_runs_config_is_the_base_of_a_quiet_sweep(go, run_dir, capsys):
    trained = go(f"--config={STORED / 'format-1/dqn'}", "--n_step=1,2", "--quiet")
    assert lengths(trained) == {"n_step=1": 200, "n_step=2": 200}
    assert {config["hyperparameters"]["target_period"] for config in trained.values()} == {7}
    assert "--config" not in (run_dir / "sweep.json").read_text()
    assert not capsys.readouterr().out


def test_a_warm_start_that_does_not_fit_one_run_starts_none(go):
    with pytest.raises(ConfigError, match=r"With --hidden_size=5: .* do not fit this run"):
        go(f"--init_from={STORED / 'format-1/dqn'}", "--hidden_size=4,5")
    assert not go.trained


def test_a_flag_file_is_expanded_first_and_later_flags_win(go, run_dir, tmp_path):
    path = tmp_path / "flags.txt"
    go.run_dir = tmp_path / "named in the file"
    path.write_text(f"--batch_size=32\n--seed=3-4\n--run_dir={go.run_dir}\n")
    flags = f"--flagfile={path}", "--batch_size=16,128"
    sweep.main(DQN, [f"--run_dir={run_dir}", "--env_name=CartPole-v1", *flags])
    assert not run_dir.exists()
    assert {
        folder: (config["hyperparameters"]["batch_size"], config["seed"])
        for folder, config in go.trained.items()
    } == {
        f"batch_size={size}/CartPole-v1/seed{seed}": (size, seed)
        for size in (16, 128)
        for seed in (3, 4)
    }


def test_a_later_edit_of_the_flag_file_counts(go, tmp_path):
    path = tmp_path / "flags.txt"
    path.write_text("--num_steps=100\n--batch_size=16")
    go(f"--flagfile={path}")
    path.write_text("--num_steps=200\n--batch_size=16")
    assert lengths(go(f"--flagfile={path}")) == {"CartPole-v1": 200}
    path.write_text("--num_steps=200\n--batch_size=8")
    with pytest.raises(ConfigError, match=r"batch_size=16, not 8\. List both values"):
        go(f"--flagfile={path}")
    assert list(go(f"--flagfile={path}", "--batch_size=8,16")) == ["batch_size=8/CartPole-v1/seed0"]


def test_runs_that_differ_only_in_length_stay_two_runs(go):
    go.stop_after = 1
    go("--num_steps=8000,12000")
    go.stop_after = None
    assert lengths(go("--num_steps=8000,12000")) == {
        "num_steps=8000": 8000,
        "num_steps=12000": 12000,
    }
    assert not go("--num_steps=8k,12k")
    assert lengths(go("--num_steps=20000")) == {"CartPole-v1": 20000}


@pytest.mark.parametrize(
    ("listed", "started"),
    [
        ("8000,12000", {"num_steps=12000": 12000}),
        ("12000,10000", {"CartPole-v1": 10000, "num_steps=12000": 12000}),
        ("4000,12000", {"num_steps=4000": 4000, "CartPole-v1": 12000}),
    ],
)
def test_an_earlier_run_serves_one_length_that_is_not_shorter(go, listed, started):
    go("--num_steps=8000")
    assert lengths(go(f"--num_steps={listed}")) == started


def test_another_spelling_is_the_same_run(go):
    assert len(go("--learning_rate=1e-3,0.001,1e-4", "--notensorboard")) == 2
    assert not go("--learning-rate", "0.001,0.0001", "--tensorboard=false")


def test_a_switch_is_an_axis_and_its_later_form_wins(go, run_dir):
    assert len(go("--tensorboard=true,false", "--nojit", "--jit")) == 2
    entry = read_json(run_dir, "sweep")["runs"]["tensorboard=false/CartPole-v1/seed0"]
    flags = ["--env_name=CartPole-v1", "--jit", "--notensorboard", "--seed=0"]
    assert entry["arguments"] == ["dqn", *flags]


def test_a_run_whose_config_contradicts_its_folder_fails_and_is_not_resumed(go, run_dir):
    go.overrides = ["--batch_size=16"]
    with pytest.raises(RunError, match="1 of 2 runs failed: batch_size=128/"):
        go("--batch_size=16,128")
    before = contents(run_dir)
    with pytest.raises(ConfigError, match=r"batch_size=16, not 128\. Move that folder away"):
        go("--batch_size=16,128", "--allow_changes")
    assert contents(run_dir) == before


def test_an_entry_that_names_a_flag_file_is_not_trusted(go, run_dir):
    go("--batch_size=16")
    stored = read_json(run_dir, "sweep")
    stored["runs"]["CartPole-v1/seed0"]["arguments"].append("--flagfile=gone.txt")
    (run_dir / "sweep.json").write_text(json.dumps(stored))
    assert list(go("--batch_size=16")) == ["CartPole-v1/seed0"]


@pytest.mark.parametrize("name", ["sweep.json", "nodes.json"])
def test_a_users_own_file_is_left_alone(go, run_dir, name):
    run_dir.mkdir()
    (run_dir / name).write_text('{"method": "bayes"}')
    before = contents(run_dir)
    with pytest.raises(ConfigError, match=f"{name} that acmelite did not write"):
        go()
    assert contents(run_dir) == before


def test_each_environment_is_made_once(go, monkeypatch):
    kind, made = type(environments.make("CartPole-v1")), []
    read_spec = kind.read_spec
    monkeypatch.setattr(kind, "read_spec", lambda self: made.append(self.name) or read_spec(self))
    assert len(go("--env_name=CartPole-v1,Acrobot-v1", "--seed=0-1", "--batch_size=8,16")) == 8
    assert made == ["CartPole-v1", "Acrobot-v1"]


def test_the_atari_suite_is_an_axis():
    lists = sweep.axes.of(train.flags_of(DQN), {"env_name": "atari57", "seed": "0-1,5"})
    assert lists["seed"] == ["0", "1", "5"]
    assert len(lists["env_name"]) == 57 and lists["env_name"][-1] == "Zaxxon"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env_name=Pong,Pnog", "no environment 'Pnog'"),
        ("--env_name=Pong,ALE/Pong-v5", "Pong twice"),
        ("--env_name=CartPole-v1,Pendulum-v1", "With --env_name=Pendulum-v1: .*No run was started"),
        ("--learning_rate=1e-3,-1", "0 or more"),
        ("--batch_size=64,1e9", "With --batch_size=1e9: "),
        ("--env_name=Pong --max_noops=1e9", "max_noops=1000000000 is beyond its limit"),
        ("--batch_size=1,024", "commas separate the values"),
        ("--learning_rate=0,001", "commas separate the values"),
        ("--logger=absent:Logger", "Cannot make the logger"),
        ("--seeds=0,1", "Did you mean --seed"),
        ("--seed=0,-1", "0 or more"),
        ("--seed=3-1", "runs backwards"),
        ("--seed=0-99999999", r"100,000,000 runs \(--seed=0-99999999\), and the limit is 10,000"),
        (
            "--seed=1-10000 --n_step=1,2,3,4,5 --batch_size=1,2,3,4,5,6,7,8",
            r"400,000 runs \(10,000 of --seed times 5 of --n_step times 8 of --batch_size\)",
        ),
        ("--run_gpus=1", "need --launcher=ray"),
        ("--ray_variables=A,B", "need --launcher=ray"),
    ],
)
def test_a_mistake_in_any_run_is_found_before_the_first_starts(flags, message, go, run_dir):
    with pytest.raises((ConfigError, SpecError), match=message):
        go(*flags.split())
    assert not run_dir.exists()


def test_schedules_and_numbers_share_an_axis_and_a_longer_sweep_keeps_its_schedules(go, run_dir):
    flag = "--entropy_cost=linear:0.01:0,cosine:1e-2:0,0.01,1e-2"
    ppo = agent_choice.find("ppo")
    trained = go(flag, "--num_steps=100", agent=ppo)
    assert {
        folder.split("/")[0]: config["hyperparameters"]["entropy_cost"]
        for folder, config in trained.items()
    } == {
        "entropy_cost=linear_0.01_0": "linear:0.01:0.0:100",
        "entropy_cost=cosine_1e-2_0": "cosine:0.01:0.0:100",
        "entropy_cost=0.01": 0.01,
    }
    assert [arm.label for arm in arms.sort(runs.find(sorted(run_dir.glob("*/*/*")), []), [])] == [
        "ppo entropy_cost=0.01",
        "ppo entropy_cost=cosine:0.01:0.0:100",
        "ppo entropy_cost=linear:0.01:0.0:100",
    ]
    assert len(go(flag, "--num_steps=200", agent=ppo)) == 3


def test_a_folder_of_one_builder_is_not_given_to_another(go, project):
    go()
    with pytest.raises(ConfigError, match="builder=None, not mine:Soft"):
        go(agent=agent_choice.find("mine:Soft"))
