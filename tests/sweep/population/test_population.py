import json
import os
import shutil
import signal
from pathlib import Path

import pytest

import acmelite
from acmelite import environments
from acmelite.agents import dqn, impala, ppo
from acmelite.errors import ConfigError
from acmelite.runner.storage import checkpoints, population_files, versions
from tests import rivals
from tests.commands import contents, read_csv, read_json, result, wait_until
from tests.results.logs import Report
from tests.sweep.population.counting import Summing

STORED = Path(__file__).parent / "format_1"
STORED_FLAGS = (
    *("impala", "--env_name=CartPole-v1", "--size=2", "--mutate=learning_rate,entropy_cost"),
    *("--hidden_size=4", "--num_groups=1", "--group_size=4", "--batch_size=2", "--notensorboard"),
    *("--generation_steps=200", "--keep_checkpoints=2", "--snapshot_steps=0"),
)


def outcome(run_dir):
    """Everything that one seed must decide."""
    record = read_json(run_dir, "population")
    return record, [result(run_dir / f"member{each}") for each in range(len(record["start"]))]


def copies(record):
    return [
        (generation["actor_steps"], member, entry["copied"])
        for generation in record["generations"]
        for member, entry in enumerate(generation["members"])
        if entry["copied"] is not None
    ]


@pytest.mark.slow
def test_it_repeats_however_many_train_at_once_and_through_kills_during_copies(
    command, run_dir, tmp_path
):
    def start(*flags, **options):
        shared = "--env_name=CartPole-v1", "--size=2", "--mutate=learning_rate,epsilon"
        length = "--num_steps=6000", "--generation_steps=1000", "--hidden_size=8"
        return command("-m", "acmelite", "population", "dqn", *shared, *length, *flags, **options)

    start("--parallel=1", f"--run_dir={tmp_path / 'whole'}").finish()
    expected = outcome(tmp_path / "whole")
    (_, first_copier, _), (second_stop, second_copier, donor), *_ = copies(expected[0])

    # This kills a member in its first copy, and the whole population in the second.
    (tmp_path / "sitecustomize.py").write_text(KILLS_DURING_COPIES)
    variables = {"PYTHONPATH": str(tmp_path), "KILLS": str(tmp_path)}
    killed = start("--parallel=2", f"--run_dir={run_dir}", env=variables)
    wait_until(lambda: (tmp_path / "second").exists() or killed.process.poll() is not None)
    killed.kill()
    assert "resuming at" in (run_dir / f"member{first_copier}/output.txt").read_text()
    assert copies(read_json(run_dir, "population"))[-1] == (second_stop, second_copier, donor)

    stopped = start("--parallel=2", f"--run_dir={run_dir}", "--run_distributed", "--num_actors=1")
    stopped.wait_for(r"\d/6,000 steps")
    os.kill(stopped.process.pid, signal.SIGINT)
    assert "every member is saved" in stopped.finish(130)
    start("--parallel=1", "--nokeep_members", f"--run_dir={run_dir}").finish()
    assert outcome(run_dir) == expected and expected[1][0]["reproducible"]


KILLS_DURING_COPIES = """
import os, pathlib, signal, sys, time

def after_the_state_and_before_the_config(event, arguments):
    is_config = event == "open" and str(arguments[0]).endswith(".config.json.partial")
    if not is_config:
        return
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "_copy":
        frame = frame.f_back
    if frame is None:
        return
    stop = frame.f_back.f_locals["actor_steps"]
    first, second = (pathlib.Path(os.environ["KILLS"], name) for name in ("first", "second"))
    if not first.exists():
        first.write_text(str(stop))
        os.kill(os.getpid(), signal.SIGKILL)
    if stop > int(first.read_text()):
        second.touch()
        time.sleep(300)

sys.addaudithook(after_the_state_and_before_the_config)
"""


@pytest.mark.slow
def test_a_member_goes_on_without_the_slowest_and_a_kill_then_changes_no_bit(
    command, run_dir, tmp_path
):
    def start(*flags, **options):
        shared = "--env_name=CartPole-v1", "--size=3", "--hidden_size=8", "--generation_steps=2000"
        population = "-m", "acmelite", "population", "impala", *shared, "--num_steps=10000"
        return command(*population, *flags, **options)

    start("--parallel=1", f"--run_dir={tmp_path / 'whole'}").finish()
    expected = outcome(tmp_path / "whole")

    (tmp_path / "sitecustomize.py").write_text(HOLDS_MEMBER_1)
    held = start("--parallel=2", f"--run_dir={run_dir}", env={"PYTHONPATH": str(tmp_path)})
    others = run_dir / "member0", run_dir / "member2"
    wait_until(lambda: any(population_files.read_standing(each, 4000) for each in others))
    held.kill()
    assert read_json(run_dir, "population")["generations"] == []

    shorter = start(f"--run_dir={run_dir}", "--num_steps=3000")
    assert "have trained for up to 4,000 steps" in shorter.finish(2)
    start("--parallel=2", f"--run_dir={run_dir}").finish()
    assert outcome(run_dir) == expected and copies(expected[0])


HOLDS_MEMBER_1 = """
import sys, time

if "member_process" in " ".join(sys.orig_argv) and sys.orig_argv[-1] == "1":
    time.sleep(300)
"""


@pytest.mark.slow
def test_a_member_that_diverges_is_replaced_and_a_follower_repeats_the_winner(run_dir, tmp_path):
    builder = Summing(impala.IMPALAConfig(learning_rate=1.0, hidden_size=1), highest_rate=3.0)
    settings = {"size": 3, "generation_steps": 1000, "run_dir": run_dir, "mutation_factor": 1.2}
    summary = acmelite.population(builder, "CartPole-v1", num_steps=4000, **settings)
    record = read_json(run_dir, "population")
    diverged = [start["learning_rate"] for start in record["start"]].index(4)
    first = record["generations"][0]["members"]
    assert [entry["diverged"] for entry in first] == [each == diverged for each in range(3)]
    assert first[diverged]["copied"] is not None and len(copies(record)) == 3
    assert all(each.finished and each.actor_steps >= 4000 for each in summary.members)
    assert not Report(tmp_path, run_dir).notes

    # Each copy has taken its donor's sum, and added its own rate from then on.
    alone = acmelite.run(
        builder, "CartPole-v1", num_steps=4000, follow=run_dir, run_dir=tmp_path / "alone"
    )
    rate = read_json(tmp_path / "alone", "config")["hyperparameters"]["learning_rate"]
    assert rate == summary.schedule[-1][1]["learning_rate"]
    for member in range(3):
        schedule = population_files.schedule_of(record, member)
        ends = [change.actor_steps for change in schedule[1:]] + [4000]
        total = sum(
            (end - start) * x["learning_rate"]
            for (start, x), end in zip(schedule, ends, strict=True)
        )
        expected = total * alone.learner_steps / 4000
        found = acmelite.load_policy(
            run_dir / f"member{member}", builder.with_settings(**schedule[-1].settings)
        )
        assert found.params[0] == pytest.approx(expected, rel=0.15)
        if member == summary.winner:
            followed = acmelite.load_policy(
                alone.run_dir, builder.with_settings(learning_rate=rate)
            )
            assert followed.params[0] == pytest.approx(expected, rel=0.1)


@pytest.mark.slow
def test_a_stored_population_opens_goes_on_without_compiling_and_its_members_are_runs(
    command, run_dir, tmp_path
):
    shutil.copytree(STORED, run_dir)
    before = read_json(run_dir, "population")
    assert before["format_version"] == versions.POPULATION_FORMAT
    cache = tmp_path / "cache"

    def go(*flags):
        population = "-m", "acmelite", "population", *STORED_FLAGS, f"--run_dir={run_dir}"
        return command(*population, *flags, env={"XDG_CACHE_HOME": str(cache)})

    assert "taken their steps already" in go("--num_steps=600").finish()
    go("--num_steps=1000").finish()
    compiled = set(cache.rglob("*-cache"))
    printed = go("--num_steps=2000").finish()
    after = read_json(run_dir, "population")
    assert after["generations"][:2] == before["generations"] and copies(after)[-1][0] > 1000
    assert compiled and set(cache.rglob("*-cache")) == compiled

    winner = run_dir / f"member{after['winner']}"
    values = population_files.latest_settings(after)[after["winner"]]
    assert values.items() <= read_json(winner, "config")["hyperparameters"].items()
    metrics = read_csv(winner, "progress")[-1]["metrics"]
    assert f"learning_rate={values['learning_rate']:.4g}"[:18] in metrics
    assert acmelite.evaluate(winner, episodes=2).mean_return > 0
    again = printed.partition("by itself: acmelite ")[2].splitlines()[0].split()
    command("-m", "acmelite", *again, f"--run_dir={tmp_path / 'again'}").finish()
    assert values.items() <= read_json(tmp_path / "again", "config")["hyperparameters"].items()
    # The stored members may be from another processor and other versions. Nothing else counts.
    causes = read_json(winner, "summary")["not_reproducible_because"]
    assert all("(platform." in cause or "(versions." in cause for cause in causes)
    command("-m", "acmelite", "resume", winner, "--num_steps=2400").finish()
    assert read_json(winner, "summary")["not_reproducible_because"] == causes
    assert "has been trained by itself" in go("--num_steps=3000").finish(2)
    assert read_json(run_dir, "population") == after


def test_the_report_has_each_members_curve_its_settings_and_the_copies(tmp_path):
    report = Report(tmp_path, STORED)
    record = read_json(STORED, "population")
    assert [row["arm"] for row in sorted(report.table("scores"), key=lambda row: row["arm"])] == [
        "impala member=0",
        "impala member=1",
    ]
    assert [
        (int(row["steps"]), row["member"], row["copied"]) for row in report.table("format-1-copies")
    ] == [(steps, f"member {member}", f"member {donor}") for steps, member, donor in copies(record)]
    for chart in ("scores", "learning-rate", "entropy-cost", "lineage"):
        assert f'data-name="format-1-{chart}"' in report.html
    assert report.html.count("steps, member") == len(copies(record)) > 0


@pytest.mark.slow
def test_members_play_each_other_and_an_info_key_of_their_evaluations_ranks_them(run_dir):
    summary = acmelite.population(
        ppo.PPOBuilder(ppo.PPOConfig(hidden_size=4)),
        environments.from_game(rivals.Nim),
        size=2,
        num_steps=2800,
        eval_steps=1000,
        objective="-won",
        run_dir=run_dir,
    )
    for member, score in enumerate(summary.scores):
        latest = read_csv(run_dir / f"member{member}", "evaluations")[-10:]
        assert int(latest[0]["actor_steps"]) >= 2800
        assert score == pytest.approx(sum(int(row["won"]) for row in latest) / 10)
    assert summary.scores[summary.winner] == min(summary.scores)
    pool = checkpoints.latest(run_dir / "member0", print).read("run")["opponents"]
    (version,) = pool["lineups"][-1][1]
    offered = population_files.read_offer(run_dir / "member1", 2000).params
    assert str(pool["params"][version]) == str(offered)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 1}, "size=1 is not valid"),
        ({"mutate": []}, "mutate is empty"),
        ({"mutate": ["learning_rate", "gamma"]}, "has no setting 'gamma'"),
        ({"sise": 3}, "Did you mean size?"),
        ({"generation_steps": 10}, "less than one round"),
        ({"generation_steps": 1500, "eval_steps": 1000}, "multiple of --eval_steps"),
        ({"stop_at_return": 9}, "takes no --stop_at_return"),
        ({"opponents": "versions"}, "without a competitive game"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, message, run_dir):
    with pytest.raises(ConfigError, match=message):
        acmelite.population(dqn.DQNBuilder(), "CartPole-v1", run_dir=run_dir, **settings)
    assert not run_dir.exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--size=3", "size: was 2, now 3"),
        ("--discount=0.5", "discount: was 0.99, now 0.5"),
        ("--learning_rate=0.5", "learning_rate: was 0.001, now 0.5"),
        ("--env_name=Acrobot-v1", "environment: was"),
        ("--num_steps=900 --schedule=free", "schedule: was 'reproducible', now 'free'"),
        ("--num_steps=900 --init_from=elsewhere", "holds a run that began from nothing"),
        ("--num_steps=500", "have trained for up to 600 steps"),
    ],
)
def test_a_stored_population_refuses_other_settings(flag, message, run_dir):
    from acmelite.cli import agent_choice, population

    shutil.copytree(STORED, run_dir)
    agent, *flags = *STORED_FLAGS, "--num_steps=600", f"--run_dir={run_dir}", *flag.split()
    with pytest.raises(ConfigError, match=message):
        population.main(agent_choice.find(agent), flags)
    assert contents(run_dir).keys() == {
        run_dir / path.relative_to(STORED) for path in contents(STORED)
    }


@pytest.mark.slow
def test_a_resume_that_trains_nothing_leaves_a_member_in_its_population(run_dir):
    from acmelite.cli import resume

    shutil.copytree(STORED, run_dir)
    resume.main([str(run_dir / "member0")])
    assert read_json(run_dir / "member0", "config") == read_json(STORED / "member0", "config")


def test_a_members_first_standing_stays(run_dir):
    run_dir.mkdir()
    for score in (1.0, 2.0):
        population_files.write_standing(run_dir, 100, {"score": score, "diverged": False})
    assert population_files.read_standing(run_dir, 100)["score"] == 1


@pytest.mark.parametrize(("decided", "furthest"), [(0, 400), (2, 800), (3, 800), (4, 1000)])
def test_a_turn_is_at_most_one_generation_early_and_never_the_last(decided, furthest):
    record = {"rules": {"generation_steps": 200}, "generations": [{}] * decided, "num_steps": 1000}
    assert population_files.furthest_turn(record) == furthest


def test_a_newer_format_and_a_member_of_a_live_population_are_refused(run_dir):
    shutil.copytree(STORED, run_dir)
    record = read_json(run_dir, "population")
    (run_dir / "population.json").write_text(json.dumps(record | {"end": None, "winner": None}))
    with pytest.raises(ConfigError, match="population that has not ended"):
        acmelite.run(impala.IMPALABuilder(), "CartPole-v1", run_dir=run_dir / "member0")
    with pytest.raises(ConfigError, match="has no winner yet"):
        acmelite.run(impala.IMPALABuilder(), "CartPole-v1", follow=run_dir, run_dir=run_dir / "x")
    (run_dir / "population.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(ConfigError, match="format version 99"):
        acmelite.population(impala.IMPALABuilder(), "CartPole-v1", run_dir=run_dir)
