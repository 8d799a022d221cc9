"""The values of `--info_keys` in a report."""

import math

import pytest

from tests.results.logs import Report, add_info, make_run

CARTPOLE = "CartPole-v1"


def test_a_flag_becomes_a_rate_over_the_latest_episodes_that_have_it(tmp_path):
    flags = [False] * 50 + [True, True, True, False, None] * 20
    add_info(make_run(tmp_path / "runs/a", [5] * 150, CARTPOLE), {"is_success": flags})
    add_info(make_run(tmp_path / "runs/b", [5] * 4, CARTPOLE, 1), {"is_success": [1, 0, 0, 0]})
    make_run(tmp_path / "runs/without", [5], CARTPOLE, 2)
    report = Report(tmp_path, tmp_path / "runs")
    assert report.columns("scores", "is_success") == [["0.5"]]  # Of 0.75 and 0.25.
    assert "impala (2 seeds)" in report.texts("cartpole-v1-info-is-success-training")


def test_the_keys_of_an_evaluation_are_averaged_over_it(tmp_path):
    rows = ["actor_steps,learner_steps,seconds,return,length,is_success", "1000,5,1,9,9,1"]
    rows += [f"2000,9,2,3,3,{flag}" for flag in (0, 0, 0, 1)]
    folder = make_run(tmp_path / "run", [1, 1], CARTPOLE)
    (folder / "evaluations.csv").write_text("\n".join(rows) + "\n")
    report = Report(tmp_path, folder, scores="evaluation")
    assert report.columns("scores", "is_success") == [["0.25"]]
    assert "is_success in evaluation" in report.texts("cartpole-v1-info-is-success-evaluation")


def test_text_is_counted_and_stays_text(tmp_path):
    endings = ["<b>fell</b>"] * 5 + ["=1+1"] * 3 + ['one, "two"\u2028three', "7"]
    info = {"<i>why</i>": endings, "@<i>depth</i>": range(10)}
    report = Report(tmp_path, add_info(make_run(tmp_path / "run", [5] * 10, CARTPOLE), info))
    assert report.columns("cartpole-v1-info", "key", "value", "%") == [
        ["<i>why</i>", "<b>fell</b>", "50"],
        ["<i>why</i>", "'=1+1", "30"],
        ["<i>why</i>", 'one, "two"\u2028three', "10"],
        ["<i>why</i>", "7", "10"],
    ]
    assert report.columns("scores", "'@<i>depth</i>") == [["4.5"]]
    assert "@<i>depth</i> in training" in report.texts("cartpole-v1-info-i-depth-i-training")
    assert "<td>=1+1</td>" in report.html  # The apostrophe is only for spreadsheets.
    assert "<b>" not in report.html and "<i>" not in report.html


def test_rare_values_are_summed_up(tmp_path):
    folder = make_run(tmp_path / "run", [5] * 20, CARTPOLE)
    add_info(folder, {"level": [f"level {number}" for number in range(20)]})
    rows = Report(tmp_path, folder).columns("cartpole-v1-info", "value", "count")
    assert len(rows) == 9 and rows[-1] == ["(12 more)", "12"]


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e300])
def test_an_outlandish_value_spoils_no_later_point(value, tmp_path):
    folder = add_info(make_run(tmp_path / "run", [5] * 101, CARTPOLE), {"x": [value] + [2] * 100})
    assert Report(tmp_path, folder).columns("scores", "x") == [["2"]]


def test_a_log_with_decimal_commas_gives_the_same_report(tmp_path):
    folder = make_run(tmp_path / "run", [5, 6], CARTPOLE)
    log = add_info(folder, {"distance": [1.125, 0.5], "why": ["fell", "won"]}) / "episodes.csv"
    before = Report(tmp_path, folder).html
    log.write_text(log.read_text().replace(",", ";").replace(".", ","))
    assert Report(tmp_path, folder).html == before
