"""Others' results beside a run's own."""

import pytest

from acmelite.results import atari57, published
from tests.results.logs import Report, amend, make_run

DQN = "DQN with Adam, Dopamine"


@pytest.mark.parametrize(
    ("name", "median"), [("IMPALA shallow", 93.2), ("IMPALA deep", 191.8), ("Ape-X", 434.1)]
)
def test_the_scores_give_the_median_that_their_paper_states(name, median):
    (result,) = (each for each in published.results() if each.name == name)
    medians = atari57.published_medians(result, list(atari57.references()))
    assert medians.scores[-1] == pytest.approx(median, abs=0.05)


def test_each_result_has_a_protocol_a_credit_and_a_score_for_each_count_of_steps():
    for result in published.results():
        assert result.protocol and result.credit and result.steps == sorted(set(result.steps))
        assert {len(scores) for scores in result.scores.values()} == {len(result.steps)}
        assert result.atari is None or result.scores.keys() <= atari57.references().keys()


def test_curves_stand_beside_a_games_own_with_their_protocol_and_credit(tmp_path):
    report = Report(tmp_path, make_run(tmp_path / "run", [1] * 520, "Breakout"))
    for axis in ("steps", "frames"):
        assert f"{DQN}, published" in report.texts(f"breakout-training-{axis}")
    assert DQN not in " ".join(report.texts("breakout-training-time"))
    assert "50M" not in report.texts("breakout-training-steps")  # The axis is the run's own.
    rows = {row["result"]: list(row.values())[2:] for row in report.table("published")}
    assert rows[DQN] == ["6.52", "500000", "186.1", "49750000", ""]
    assert rows["IMPALA deep"] == ["", "", "787.34", "50000000", "lost lives, sticky actions"]
    sources = {row["result"]: row for row in report.table("published-sources")}
    assert sources.keys() == rows.keys()
    assert "5 seeds" in sources[DQN]["protocol"] and "google/dopamine" in sources[DQN]["source"]


def test_an_exported_chart_credits_the_curves_in_it(tmp_path):
    report = Report(tmp_path, make_run(tmp_path / "run", [1] * 300, "Breakout"))
    assert "google/dopamine" in " ".join(report.texts("breakout-training-steps"))


def test_another_version_of_a_task_is_named_as_a_difference(tmp_path):
    report = Report(tmp_path, make_run(tmp_path / "run", [1] * 100, "HalfCheetah-v4"))
    differences = dict(report.columns("published", "result", "differs in"))
    assert differences["SAC, Stable-Baselines3"] == "the task's version"
    assert differences["SAC, CleanRL"] == ""


def test_there_are_none_for_a_changed_task_an_unknown_one_or_on_request(tmp_path):
    changed = make_run(tmp_path / "changed", [1] * 100, "HalfCheetah-v4")
    amend(changed, {"env_kwargs": {"ctrl_cost_weight": 0}})
    reports = [
        Report(tmp_path, changed),
        Report(tmp_path, make_run(tmp_path / "unknown", [1], "CartPole-v1")),
        Report(tmp_path, make_run(tmp_path / "pong", [1] * 300), published=False),
    ]
    for report in reports:
        assert "Published results" not in report.sections() and ", published" not in report.html
