import dataclasses
import statistics

import pytest

import acmelite
from acmelite.agents import ppo
from acmelite.errors import ConfigError
from benchmarks import score_table, scores
from benchmarks.score_table import ROOT, ROWS, Record, Row
from tests.commands import read_csv, read_json

RESULTS = ROOT / "results"
ROW = Row("ppo", "CartPole-v1", 3000, 10, None, seeds=(0, 1), episodes=3)


def store(results, seed, score, curve=()):
    folder = ROW.folder(results, seed)
    folder.mkdir(parents=True)
    record = Record(seed, score, "Play", 3000, 120, 2, "a CPU", ["abc"], "", "", {}, [score], curve)
    record.write(folder / score_table.RECORD)


def test_the_readmes_table_is_what_the_records_say():
    page = (ROOT / "README.md").read_text()
    assert page == score_table.with_table(page, RESULTS), "Run python -m benchmarks.scores --table."


def test_each_record_agrees_with_its_row_its_returns_and_its_log():
    runs = [(row, record) for row in ROWS for record in score_table.records_of(row, RESULTS)]
    assert len(runs) == len(list(RESULTS.rglob(score_table.RECORD)))
    for row, record in runs:
        folder = row.folder(RESULTS, record.seed)
        config = read_json(folder, "config")
        assert (config["agent"], config["seed"]) == (row.agent, record.seed)
        assert config["num_steps"] == row.steps
        assert record.score == pytest.approx(statistics.mean(record.returns), abs=0.006)
        latest = [float(episode["return"]) for episode in read_csv(folder, "episodes")[-100:]]
        assert len(record.returns) == row.episodes or record.returns == latest


@pytest.mark.parametrize(
    ("changes", "by_seed", "expected"),
    [
        ({}, [], "| not run |  | 10 |"),
        ({}, [12], "| **12.0**, 1 of 2 seeds |  | 10 | 0: 12.0 | 2 min [1] |"),
        ({}, [12, 9], "| **10.5** |  | 10: met |"),
        ({}, [10, 9], "| **9.5** |  | 10: **missed** |"),
        ({"each_seed": True}, [12, 9], "| 10 on each seed: **missed** |"),
    ],
)
def test_the_table_shows_misses_and_what_was_not_run(changes, by_seed, expected, tmp_path):
    for seed, score in enumerate(by_seed):
        store(tmp_path, seed, score)
    assert expected in score_table.table(tmp_path, [dataclasses.replace(ROW, **changes)])


@pytest.mark.parametrize(
    ("end", "verdict"),
    [
        ([10, 10.4, 10.5, 11], "met"),
        ([11, 11, 11, 11], "**missed**"),
        ([10.5, 11.5, 10.5, 11.5], "**missed**"),
    ],
)
def test_a_curve_that_must_rise_may_not_be_level_after_an_earlier_jump(end, verdict, tmp_path):
    store(tmp_path, 0, 11, curve=list(enumerate([1] * 7 + [10, *end])))
    row = dataclasses.replace(ROW, seeds=(0,), eval_steps=1)
    assert f"rising at the end: {verdict}" in score_table.table(tmp_path, [row])


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--rows=pong", "No row matches"), ("--seeds=7", "seed 7"), ("--jobs=0", "--jobs must be")],
)
def test_bad_flags_are_refused(flag, message, capsys, tmp_path):
    with pytest.raises(SystemExit):
        scores.main([flag, f"--results={tmp_path}"])
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_stopped_run_is_resumed_and_recorded_and_a_failed_one_stops_no_other(tmp_path, capfd):
    setup = scores.Setup(tmp_path / "runs", tmp_path / "results", cores=1, commit="abc")
    row = dataclasses.replace(ROW, eval_steps=1000)
    begun = row.folder(setup.runs, 1)
    acmelite.run(ppo.PPOBuilder(), row.environment, seed=1, num_steps=640, run_dir=begun)
    store(setup.results, 0, 12)
    broken = Row("nobody", "CartPole-v1", 10, None, None, seeds=(0,))

    scores.run_all(scores.missing([broken, row], setup.results), setup, jobs=1)
    assert "resuming at" in capfd.readouterr().out
    assert scores.missing([broken, row], setup.results) == [(broken, 0)]
    assert not row.folder(setup.runs, 0).exists()
    _, record = score_table.records_of(row, setup.results)
    assert record.params_sha256 == read_json(begun, "summary")["params_sha256"]
    assert (len(record.returns), len(record.curve), record.commits) == (3, 3, ["abc"])
    thinned = read_csv(row.folder(setup.results, 1), "episodes")
    assert thinned[-100:] == read_csv(begun, "episodes")[-100:]

    other = row.folder(setup.runs, 0)
    builder = ppo.PPOBuilder().with_settings(learning_rate=0.1)
    acmelite.run(builder, row.environment, num_steps=1, run_dir=other)
    with pytest.raises(ConfigError, match="other values of learning_rate"):
        scores.run(row, 0, setup)
