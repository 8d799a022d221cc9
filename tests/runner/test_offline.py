"""Runs that learn from a dataset, from their arguments to what is done with their results."""

import json
import shutil
import signal

import gymnasium
import numpy as np
import pytest
from dm_env import specs as dm_specs

import acmelite
from acmelite import agents, datasets, environments, specs
from acmelite.agents import wrappers
from acmelite.cli import commands
from acmelite.errors import ConfigError, SpecError
from acmelite.experience import MaskedObservation
from acmelite.runner.storage.tensors import params_sha256
from tests import exhaustive, toys
from tests.commands import contents, read_csv, read_json, result
from tests.conftest import ROOT
from tests.datasets import samples
from tests.doors import DOORS, Doors
from tests.offline_tasks import DETOUR, Detour, Tally, numbered, numbered_episodes, played, stored
from tests.runner.training.test_warm_start import learner_state, under

QUIET = {"tensorboard": False, "quiet": True}
SMALL = ("--hidden_size=8", "--batch_size=8", "--notensorboard")


def small(name, **changes):
    module = agents.named(name)
    return module.BUILDER(module.CONFIG(**{"hidden_size": 32, "batch_size": 64} | changes))


def detours(policy=None, count=400, discrete=False):
    environment = environments.make(DETOUR, env_kwargs={"discrete": discrete})
    return datasets.from_episodes(played(Detour(discrete), policy, count), environment)


def cli(*arguments):
    commands._dispatch([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    """A Minari folder of random play."""
    episodes = played(gymnasium.make("CartPole-v1"), None, 12)
    folder = tmp_path_factory.mktemp("datasets") / "cartpole"
    return stored(datasets.from_episodes(episodes, "CartPole-v1"), folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "discrete", "changes"),
    [
        ("cql", True, {}),
        ("td3_bc", False, {}),
        # These settings are in units of the reward, and the defaults suit larger rewards.
        exhaustive.case("cql", False, {"cloning_weight": 0.3, "conservative_weight": 0.3}),
        ("crr", False, {"beta": 0.3}),
    ],
)
def test_from_random_play_it_finds_the_action_that_pays_a_step_later(
    name, discrete, changes, run_dir
):
    """The best return is 2. To copy the play earns 0 or less, and so does to be short-sighted."""
    dataset = detours(discrete=discrete)
    acmelite.run(small(name, **changes), dataset, num_learner_steps=1500, run_dir=run_dir, **QUIET)
    assert dataset.mean_return < 0 and acmelite.evaluate(run_dir).mean_return > 1.2


@pytest.mark.slow
def test_bc_copies_a_continuous_action(run_dir):
    dataset = detours(lambda state: 1.5 * state[1:], count=20)
    acmelite.run(small("bc"), dataset, num_learner_steps=400, run_dir=run_dir, **QUIET)
    assert acmelite.evaluate(run_dir).mean_return == pytest.approx(1.5, abs=0.05)


@pytest.mark.slow
def test_bc_copies_an_expert_through_nested_and_shifted_spaces(run_dir):
    episodes = played(toys.Awkward(), lambda observation: observation["target"], 60)
    environment = environments.from_gymnasium(toys.Awkward)
    settings = {"num_learner_steps": 200, "eval_steps": 200, "run_dir": run_dir, **QUIET}
    assert acmelite.run(small("bc"), environment, dataset=episodes, **settings).best_return == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bc", "cql"])
def test_it_keeps_to_the_datasets_action_masks(name, run_dir):
    """The data always take the last door, and an illegal action raises."""
    signs = np.eye(DOORS, dtype=np.float32)
    observations = MaskedObservation(signs, np.ones((DOORS, DOORS), bool))
    episode = datasets.Episode(observations, np.full(DOORS - 1, DOORS - 1), np.ones(DOORS - 1))
    environment = environments.from_gymnasium(Doors)
    settings = {"num_learner_steps": 50, "eval_steps": 50, "run_dir": run_dir, **QUIET}
    assert acmelite.run(small(name), environment, dataset=[episode], **settings).finished
    policy = acmelite.load_policy(run_dir, greedy=True)
    assert policy.act(signs[0], action_mask=[1, 1, 1, 1, 1]) == DOORS - 1
    assert policy.act(signs[0], action_mask=[0, 1, 0, 0, 0]) == 1


@pytest.mark.slow
def test_frames_are_stacked_as_in_the_game_in_which_it_is_evaluated(run_dir):
    """The right action is in the frame before the latest, and there is none before the first."""
    game = environments.make("Pong", environments.AtariProtocol(max_episode_frames=80))
    episodes = []
    for seed in range(6):
        shown = np.random.default_rng(seed).integers(2, size=13)
        is_lit = np.arange(84) % 2 == shown[:, None, None]  # Even or odd columns.
        frames = np.broadcast_to(255 * is_lit, (13, 84, 84)).astype(np.uint8)
        episodes.append(datasets.Episode(frames, np.append(2, shown[:-2]), np.zeros(12)))
    builder = small("bc", torso="shallow", batch_size=16, learning_rate=1e-3, replay_size=40)
    settings = {"num_learner_steps": 150, "eval_steps": 150, "eval_episodes": 1, **QUIET}
    acmelite.run(builder, game, dataset=episodes, run_dir=run_dir, **settings)
    policy = acmelite.load_policy(run_dir, greedy=True)
    actions = [policy.act(frame) for frame in episodes[0].observations[:-1]]
    assert actions[1:] == episodes[0].actions[1:].tolist()
    assert len(read_csv(run_dir, "evaluations")) == 1


@pytest.mark.slow
def test_a_changed_dataset_is_refused_at_a_resume_and_one_that_moved_is_not(tmp_path, run_dir):
    def go(dataset, steps, **settings):
        settings = {"num_learner_steps": steps, "run_dir": run_dir} | settings | QUIET
        return acmelite.run(Tally(), dataset=dataset, **settings)

    go(stored(numbered(), tmp_path / "first"), 5)
    assert go(shutil.move(tmp_path / "first", tmp_path / "moved"), 10).reproducible
    episodes = numbered_episodes()
    episodes[7].observations[1] += 0.5
    before = contents(run_dir)
    with pytest.raises(ConfigError, match=r"^The dataset has changed since the run in .* began"):
        go(numbered(episodes), 15)
    assert contents(run_dir) == before
    (reason,) = go(numbered(episodes), 15, allow_changes=True).not_reproducible_because
    assert "dataset: had 30 episodes" in reason


@pytest.mark.parametrize(
    ("agent", "arguments", "message"),
    [
        ("bc", {"dataset": None}, r"^bc learns from recorded episodes.* Add --dataset=DIR"),
        ("dqn", {}, r"^dqn learns from its own play.*: bc, cql, td3_bc, crr\..*--demonstrations"),
        ("dqn", {"dataset": None, "num_learner_steps": 5}, r"^--num_learner_steps is the length"),
        ("bc", {"num_steps": 5}, r"--num_learner_steps, in place of --num_steps\.$"),
        ("bc", {"num_learner_steps": 2**31}, r"^--num_learner_steps=2147483648 is beyond"),
        ("bc", {"replay_shards": 2}, r"^--replay_shards=2 has no effect in an offline run"),
        ("bc", {"stop_at_return": 5}, r"--stop_at_return needs --eval_steps"),
        ("bc", {"eval_steps": 5}, r"^--eval_steps needs an environment\. .* names no environment"),
        ("bc", {"environment": "CartPole-v1"}, r"does not fit CartPole-v1: its observation is"),
        ("bc", {"dataset": numbered_episodes()}, r"^A list of episodes does not say what its"),
        ("bc", {"dataset": 3}, r"^dataset is a int\."),
        ("td3_bc", {}, r"^td3_bc needs one continuous action.*: bc, cql\.$"),
    ],
)
def test_bad_input_gets_its_cause_before_anything_is_written(agent, arguments, message, run_dir):
    with pytest.raises((ConfigError, SpecError), match=message):
        acmelite.run(small(agent), run_dir=run_dir, **{"dataset": numbered()} | arguments)
    assert not run_dir.exists()


def test_an_offline_agent_takes_no_demonstrations_and_no_loop_of_the_users():
    with pytest.raises(ConfigError, match="learns offline, so it needs one feed"):
        acmelite.run(wrappers.Demonstrations(small("bc"), numbered()), numbered())
    spec = specs.EnvironmentSpec(dm_specs.Array((1,), "float32"), dm_specs.DiscreteArray(3))
    with pytest.raises(ConfigError, match="learns from recorded episodes"):
        acmelite.Agent(small("bc"), spec)


@pytest.mark.slow
def test_a_dataset_of_minaris_own_collector_trains_by_its_id_in_its_own_environment(
    tmp_path, run_dir, monkeypatch
):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    samples.collected(gymnasium.make("Pendulum-v1", g=5.0, max_episode_steps=15), "task/random-v0")
    flags = "--dataset=task/random-v0", "--num_learner_steps=4", "--eval_steps=4", *SMALL
    cli("train", "bc", *flags, f"--run_dir={run_dir}")
    assert {row["length"] for row in read_csv(run_dir, "evaluations")} == {"15"}
    assert '"g": 5.0' in acmelite.evaluate(run_dir, episodes=1).protocol["env_kwargs"]
    cli("train", "bc", f"--config={run_dir}", f"--run_dir={tmp_path / 'again'}")
    assert result(tmp_path / "again") == result(run_dir)


def test_training_makes_no_environment(run_dir, monkeypatch):
    episodes = played(gymnasium.make("CartPole-v1"), None, 2)
    dataset = datasets.from_episodes(episodes, "tests.toys:Moody-v0")
    monkeypatch.setenv("MOOD", json.dumps({"bad_constructor": True}))
    acmelite.run(small("bc", hidden_size=4), dataset, num_learner_steps=3, run_dir=run_dir, **QUIET)
    monkeypatch.delenv("MOOD")
    assert acmelite.evaluate(run_dir, episodes=1).protocol["environment"] == "tests.toys:Moody-v0"


@pytest.mark.slow
def test_code_that_a_dataset_names_is_imported_only_on_the_users_word(
    cartpole, tmp_path, run_dir, monkeypatch
):
    (tmp_path / "foreign.py").write_text("open(__file__ + '.ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    folder = shutil.copytree(cartpole, tmp_path / "dataset")
    metadata = read_json(folder / "data", "metadata")
    metadata["acmelite"]["environment"]["name"] = "foreign:CartPole-v1"
    (folder / "data/metadata.json").write_text(json.dumps(metadata))

    cli(
        "train",
        "bc",
        f"--dataset={folder}",
        "--num_learner_steps=3",
        f"--run_dir={run_dir}",
        *SMALL,
    )
    cli("resume", run_dir, "--num_learner_steps=6")
    for command in (("evaluate", run_dir), ("resume", run_dir, "--eval_steps=3")):
        with pytest.raises(ConfigError, match=r"names the code foreign:CartPole-v1.*--env_name"):
            cli(*command)
    assert not (tmp_path / "foreign.py.ran").exists()
    cli("evaluate", run_dir, "--env_name=foreign:CartPole-v1", "--episodes=1")
    assert (tmp_path / "foreign.py.ran").exists()


@pytest.mark.slow
def test_ctrl_c_a_kill_and_processes_leave_the_bits_and_the_evaluations(
    cartpole, command, tmp_path, run_dir
):
    flags = f"--dataset={cartpole}", "--replay_size=100", "--eval_steps=700", "--eval_episodes=2"
    flags += "--learning_rate=linear:0.01:0:9000", "--log_seconds=0.02", *SMALL
    endless = "--num_learner_steps=1e9", "--run_distributed", "--checkpoint_seconds=0.2"
    first = command(ROOT / "examples/run_cql.py", *flags, *endless, f"--run_dir={run_dir}")
    first.wait_for_steps(800)
    first.process.send_signal(signal.SIGINT)
    assert "Stopped and saved" in first.finish(code=130)
    second = command("-m", "acmelite", "resume", run_dir, "--norun_distributed")
    second.wait_for_steps(read_json(run_dir, "summary")["learner_steps"] + 1000)
    second.kill()

    length = f"--num_learner_steps={int(read_csv(run_dir, 'progress')[-1]['learner_steps']) + 900}"
    cli("resume", run_dir, length, "--norun_distributed")
    cli("train", "cql", *flags, length, f"--run_dir={tmp_path / 'whole'}")
    assert result(run_dir) == result(tmp_path / "whole") and result(run_dir)["reproducible"]
    resumed, whole = (
        [row | {"seconds": None} for row in read_csv(folder, "evaluations")]
        for folder in (run_dir, tmp_path / "whole")
    )
    assert resumed == whole and [row["learner_steps"] for row in whole[:4:2]] == ["700", "1400"]


@pytest.mark.slow
def test_a_sweep_over_datasets_is_extended_and_reported_by_its_evaluations(cartpole, tmp_path):
    episodes = played(gymnasium.make("CartPole-v1"), lambda state: int(state[2] > 0), 3)
    other = stored(datasets.from_episodes(episodes, "CartPole-v1"), tmp_path / "leaning")
    sweep = tmp_path / "sweep"
    flags = f"--dataset={cartpole},{other}", f"--run_dir={sweep}", "--eval_steps=10", *SMALL
    cli("sweep", "bc", *flags, "--num_learner_steps=10")
    cli("sweep", "bc", *flags, "--num_learner_steps=20")
    runs = [path.parent for path in sweep.rglob("summary.json")]
    assert [read_json(run, "summary")["learner_steps"] for run in runs] == [20, 20]

    cli("report", sweep, f"--output={tmp_path / 'report.html'}", f"--export={tmp_path}")
    page = (tmp_path / "report.html").read_text()
    assert "learner steps" in page and "has not finished an episode" not in page
    scores = (tmp_path / "scores.csv").read_text().splitlines()[1:]
    assert {row.split(",")[1] for row in scores} == {f"bc dataset={x}" for x in (cartpole, other)}
    assert all(float(row.split(",")[2]) > 0 for row in scores)

    shutil.rmtree(other)
    stored(datasets.from_episodes(episodes[:2], "CartPole-v1"), other)
    with pytest.raises(ConfigError, match="holds a run with dataset=the episodes of fingerprint"):
        cli("sweep", "bc", *flags, "--num_learner_steps=20")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "online", "discrete", "new_part"),
    [
        ("cql", "dqn", True, None),
        exhaustive.case("crr", "sac", False, "log_temperature"),
        ("bc", "td3", False, "critic"),
    ],
)
def test_an_online_run_starts_from_the_networks_that_it_shares(
    name, online, discrete, new_part, tmp_path, run_dir, capsys
):
    dataset = detours(count=5, discrete=discrete)
    origin = tmp_path / "origin"
    trained = acmelite.run(small(name), dataset, num_learner_steps=5, run_dir=origin, **QUIET)
    settings = {"num_steps": 1, "init_from": origin, "tensorboard": False}
    builder = small(online) if discrete else agents.named(online).BUILDER()  # It takes the width.
    acmelite.run(builder, dataset.environment(), run_dir=run_dir, **settings)
    acmelite.run(builder, dataset.environment(), run_dir=run_dir, **settings)  # It keeps it.
    assert (
        params_sha256(acmelite.load_policy(run_dir, checkpoint=0).params) == trained.params_sha256
    )
    assert (f"has no {new_part}. This run's is new" in capsys.readouterr().out) == bool(new_part)
    if name == "bc":
        return
    first = under(learner_state(run_dir, -1), ".params")
    for path, array in under(learner_state(origin, 0), ".params").items():
        np.testing.assert_array_equal(first[path], array)
    misfit = small(online, **({"hidden_size": 16} if discrete else {"layer_norm": "none"}))
    with pytest.raises(ConfigError, match=rf"do not fit this run: .* fits {online}"):
        acmelite.run(misfit, dataset.environment(), run_dir=tmp_path / "misfit", **settings)
