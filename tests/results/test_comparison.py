"""How a report compares the settings of a sweep."""

import itertools
import xml.etree.ElementTree

import pytest

from tests.results.logs import Report, amend, make_run

CARTPOLE = "CartPole-v1"


def test_arms_are_ranked_with_an_interval_and_the_mean_of_their_curve(tmp_path):
    for seed, score in enumerate([10, 20, 30]):
        make_run(tmp_path / f"runs/steady{seed}", [score] * 8, CARTPOLE, seed, learning_rate=0.1)
    make_run(tmp_path / "runs/late", [0, 0, 0, 100], CARTPOLE, learning_rate=0.2)
    report = Report(tmp_path, tmp_path / "runs")
    late, steady = report.table("cartpole-v1-ranking")
    # The late run's curve is 0, 0, 0 and 25.
    assert list(late.values()) == [
        "1",
        "impala learning_rate=0.2",
        "25",
        "",
        "",
        "6.25",
        "1",
        "4000",
    ]
    # The standard error is 10 / sqrt(3), and t with 2 degrees of freedom is 4.303.
    interval = [float(steady[title]) for title in ("95% low", "95% high")]
    assert interval == pytest.approx([20 - 24.84, 20 + 24.84], abs=0.01)
    assert "cannot be told from chance" in report.html
    assert "unequal length: 4,000 to 8,000 steps" in report.html


def test_each_varied_setting_has_a_chart_with_its_values_in_order(tmp_path):
    for size, rate in itertools.product([128, 16], [0.001, 5e-05]):
        folder = tmp_path / f"runs/{size}-{rate}"
        make_run(folder, [size + 1000 * rate], CARTPOLE, batch_size=size, learning_rate=rate)
    report = Report(tmp_path, tmp_path / "runs")
    charts = sorted(path.stem for path in report.export.glob("*-by-*"))
    assert charts == ["cartpole-v1-by-batch-size", "cartpole-v1-by-learning-rate"]
    assert report.texts("cartpole-v1-by-batch-size")[1:7] == [
        *("batch_size=16", "16-5e-05: 16.05", "16-0.001: 17"),
        *("batch_size=128", "128-5e-05: 128.05", "128-0.001: 129"),
    ]
    chart = xml.etree.ElementTree.parse(report.export / "cartpole-v1-by-batch-size.svg")
    across = [float(dot.get("cx")) for dot in chart.iterfind(".//{*}circle")]
    assert len(across) == 4 and across == sorted(set(across))


def test_over_several_tasks_ranks_are_averaged_and_not_returns(tmp_path):
    scores = {0.1: [2, 2, 1], 0.2: [1, 2, 1000], 0.3: [0, 0, 0]}
    for rate, by_task in scores.items():
        for task, score in zip(["A-v0", "B-v0", "C-v0"], by_task, strict=True):
            make_run(tmp_path / f"runs/{rate}/{task}", [score], task, learning_rate=rate)
    rows = Report(tmp_path, tmp_path / "runs").columns("ranks", "mean rank", "first places")
    assert rows == [["1.333333333", "2"], ["1.333333333", "2"], ["3", "0"]]


def test_an_environment_with_other_arguments_is_another_task(tmp_path):
    for gravity in (9, 20):
        folder = make_run(tmp_path / f"runs/{gravity}", [-gravity], "Pendulum-v1")
        amend(folder, {"env_kwargs": {"g": gravity}})
    report = Report(tmp_path, tmp_path / "runs")
    assert report.columns("scores", "environment", "score") == [
        ["Pendulum-v1 g=20", "-20"],
        ["Pendulum-v1 g=9", "-9"],
    ]
    assert "Settings compared" not in report.sections() and not report.notes
