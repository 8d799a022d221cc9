import json
import re

import pytest

from acmelite.errors import ConfigError
from tests.commands import contents, read_json
from tests.results.logs import Report, make_run

RETURNS = [-21, -20.5, 3, 1234.25]


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


def test_curves_are_means_of_recent_episodes_with_the_range_of_the_seeds(runs, tmp_path):
    make_run(runs / "a", [0] * 50 + [10] * 100)
    make_run(runs / "b", [4] * 60, seed=1)
    report = Report(tmp_path, runs, runs / "a")
    assert [row["training return"] for row in report.table("runs")] == ["10", "4"]
    assert [row["frames"] for row in report.table("runs")] == ["600000", "240000"]
    steps = [row for row in report.table("curves") if row["clock"] == "actor_steps"]
    ends = [
        [row[key] for key in ("x", "mean", "low", "high", "seeds")] for row in (steps[0], steps[-1])
    ]
    assert ends == [["1000", "2", "0", "4", "2"], ["150000", "10", "10", "10", "1"]]
    assert [list(row.values()) for row in report.table("differences")] == [["a", "0"], ["b", "1"]]
    assert "environment 20%" in report.html and "learner 60%" in report.html
    names = {path.stem for path in report.export.glob("pong-*.svg")}
    assert len(names) == 8 and {"pong-training-frames", "pong-policy-lag"} <= names


def test_seeds_that_are_evaluated_a_few_steps_apart_give_one_smooth_curve(runs, tmp_path):
    for seed, delay in enumerate([0, 10]):
        rows = [f"{steps + delay},1,1,{steps // 1000},9\n" for steps in (10_000, 20_000, 30_000)]
        log = make_run(runs / str(seed), [1], seed=seed) / "evaluations.csv"
        log.write_text("actor_steps,learner_steps,seconds,return,length\n" + "".join(rows))
    points = Report(tmp_path, runs).columns("curves", "curve", "clock", "mean", "seeds")
    points = [point[2:] for point in points if point[:2] == ["evaluation", "actor_steps"]]
    assert {seeds for _, seeds in points} == {"2"}
    assert [float(mean) for mean, _ in points] == pytest.approx([10, 10, 20, 20, 30, 30], abs=0.01)


def test_final_scores_are_ranked_and_have_a_row_only_for_what_was_run(runs, tmp_path):
    make_run(runs / "a", [-20.7] * 50 + [13.6] * 100, learning_rate=0.1)
    make_run(runs / "b", [15.6] * 50, seed=1, learning_rate=0.1)
    make_run(runs / "c", [-20.7])
    report = Report(tmp_path, runs)
    columns = ("arm", "score", "low", "high", "human %", "seeds", "steps")
    assert report.columns("scores", *columns) == [
        ["impala learning_rate=0.1", "14.6", "13.6", "15.6", "100", "2", "100000"],
        ["impala learning_rate=0.001", "-20.7", "", "", "0", "1", "4000"],
    ]
    assert report.sections()[:2] == ["Learning curves", "Final scores"]
    assert "Breakout" not in report.html


def test_scores_can_be_those_of_the_latest_evaluation(runs, tmp_path):
    evaluations = "actor_steps,learner_steps,seconds,return,length\n"
    evaluations += "1000,5,1,9,9\n2000,9,2,3,3\n2000,9,2,4,4\n"
    (make_run(runs / "a", [1, 1]) / "evaluations.csv").write_text(evaluations)
    make_run(runs / "b", [20], seed=1)
    report = Report(tmp_path, runs, scores="evaluation")
    assert report.columns("scores", "score", "seeds") == [["3.5", "1"]]
    assert "no evaluation, and so no score, for 1 run" in report.notes


def test_the_learners_metrics_are_drawn_with_the_usual_ones_first(runs, tmp_path):
    log = make_run(runs / "a", RETURNS) / "progress.csv"
    metrics = "aardvark=2 entropy={} gradient_norm={} loss=nan value_loss=1"
    text = log.read_text().replace("0,0,\n", f"0,0,{metrics.format(0.69, 1000)}\n")
    log.write_text(text.removesuffix("loss=1\n") + "loss=7 entropy=0.25 gradient_norm=0.5 value_lo")
    report = Report(tmp_path, runs)
    drawn = re.findall(r'data-name="pong-learner-(.*?)"', report.html)
    assert drawn == ["loss", "value-loss", "entropy", "gradient-norm", "aardvark"]
    assert "gradient_norm (log scale)" in report.texts("pong-learner-gradient-norm")
    points = report.columns("learner", "metric", "x", "mean")
    assert [row for row in points if row[0] in ("loss", "entropy")] == [
        ["loss", "4000", "7"],
        ["entropy", "1000", "0.69"],
        ["entropy", "4000", "0.25"],
    ]


def test_atari_scores_are_normalised_and_an_aggregate_names_what_it_lacks(runs, tmp_path):
    # Random and human: Pong -20.7 and 14.6, Breakout 1.7 and 30.5, Freeway 0 and 29.6.
    for seed in (0, 1):
        make_run(runs / f"pong{seed}", [-20.7, 49.9], seed=seed)
        make_run(runs / f"breakout{seed}", [1.7, 1.7, 1.7, 59.3 + seed * 57.6], "Breakout", seed)
        make_run(runs / f"freeway{seed}", [0], "Freeway", seed)
    report = Report(tmp_path, runs, median=60)
    games = {row["game"]: row for row in report.table("atari-games")}
    assert list(games) == ["Breakout", "Freeway", "Pong"]
    assert [games[g]["impala: normalised %"] for g in ("Pong", "Breakout")] == ["100", "75"]
    assert games["Breakout"]["IMPALA deep, published"] == "787.34"
    ours, shallow, _ = report.table("atari-aggregates")
    figures = [ours[key] for key in ("games", "median %", "median low", "median high", "IQM %")]
    assert figures == ["3", "75", "50", "100", "62.5"] and shallow["median %"] == "93.2"
    times = [ours[f"{unit} to a median of 60%"] for unit in ("steps", "frames", "seconds")]
    assert times == ["4000", "16000", "42"]
    assert (
        len(ours["lacks"].split()) == 54 and "only 3 of 57 games: Breakout, Freeway" in report.html
    )


def test_other_protocols_and_settings_are_not_pooled_nor_is_a_seed_counted_twice(runs, tmp_path):
    make_run(runs / "a", [1, 1])
    make_run(runs / "again", [7])
    make_run(runs / "b", [2], seed=1, sticky=0)
    make_run(runs / "c", [3], seed=2, learning_rate=0.1)
    report = Report(tmp_path, runs)
    (pong,) = (row for row in report.table("atari-games") if row["game"] == "Pong")
    assert {key: value for key, value in pong.items() if key.endswith("score")} == {
        "impala learning_rate=0.001 sticky_actions=0.25: score": "1",
        "impala learning_rate=0.001 sticky_actions=0.0: score": "2",
        "impala learning_rate=0.1 sticky_actions=0.25: score": "3",
    }
    assert "different Atari protocols (sticky_actions)" in report.notes
    assert "again is left out" in report.notes


def test_names_stay_text(runs, tmp_path):
    for seed, name in enumerate(["<b>x</b>", "=1+1"]):
        make_run(runs / name, RETURNS, seed=seed, encoder=name)
    report = Report(tmp_path, runs)
    assert "<b>" not in report.html and "&lt;b&gt;x&lt;/b&gt;" in report.html
    assert [row["run"] for row in report.table("runs")] == ["<b>x</b>", "'=1+1"]
    assert [row["encoder"] for row in report.table("differences")] == ["<b>x</b>", "'=1+1"]
    assert "impala encoder=<b>x</b> (1 seed)" in report.texts("pong-training-steps")


def test_empty_runs_are_named(runs, tmp_path):
    (runs / "bare").mkdir(parents=True)
    assert "bare holds no run yet" in Report(tmp_path, runs / "bare").html
    (runs / "bare/.lock").touch()
    make_run(runs / "new", [])
    (runs / "new/progress.csv").write_text("actor_st")
    report = Report(tmp_path, runs)
    assert "bare is left out" in report.notes and "new has not finished an episode" in report.notes
    assert report.table("runs")[0]["episodes"] == "0" and "No episode has ended" in report.html
    with pytest.raises(ConfigError, match="is not a folder"):
        Report(tmp_path, runs / "absent")


def rewritten(runs, tmp_path, change):
    log = make_run(runs / "a", RETURNS) / "episodes.csv"
    before = Report(tmp_path, runs).html
    content = change(log.read_text())
    log.write_bytes(content if isinstance(content, bytes) else content.encode())
    return before, Report(tmp_path, runs).html


def by_line(change):
    return lambda text: "".join(f"{change(line.split(','))}\n" for line in text.splitlines())


SAME = {
    "torn in its steps": lambda text: text + "50",
    "torn in its return": lambda text: text + "5000,52.5,-1",
    "zeros after a power cut": lambda text: text + "5000,5\0\0\0",
    "no last line break": str.rstrip,
    "Excel's UTF-8": lambda text: (
        text.replace(".0,", ",").replace("\n", "\r\n").encode("utf-8-sig")
    ),
    "German": lambda text: text.replace(",", ";").replace(".", ","),
    "German thousands": lambda text: SAME["German"](text).replace("1234,25", "1.234,25"),
    "French thousands": lambda text: SAME["German"](text).replace("1234,25", "1\u00a0234,25"),
    "tabs": lambda text: text.replace(",", "\t"),
    "quoted": by_line(lambda cells: ",".join(f'"{cell}"' for cell in cells)),
    "quoted decimal commas": by_line(lambda c: ",".join(f'"{x.replace(".", ",")}"' for x in c)),
    "thousands": lambda text: text.replace("\n4000,", '\n"4,000",').replace(
        "1234.25", '"1,234.25"'
    ),
    "moved and empty columns": by_line(lambda cells: ",".join(["", *cells[::-1], "", ""])),
    "title and empty rows": lambda text: f"Pong,,,\n,,,\n{text},,,\n\n",
}


@pytest.mark.parametrize("name", SAME)
def test_a_torn_log_or_one_from_a_spreadsheet_gives_the_same_report(name, runs, tmp_path):
    before, after = rewritten(runs, tmp_path, SAME[name])
    assert before == after


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda text: text.replace("4000,", "4.00E+03,"),
            r"Line 5 of .* '4.00E\+03' as its actor_steps",
        ),
        (lambda text: text.replace("10.5", "10-May"), "Line 2 of .* '10-May' as its seconds"),
        (lambda text: text.replace("3.0,250", ",250"), "Line 4 of .* '' as its return"),
        (lambda text: text.replace(".", ","), "Line 2 of .* more cells than its header"),
        (lambda text: text.replace("1000,", "9000,"), "Were they sorted"),
        (lambda text: text.replace("return", "score"), "no header with one column named return"),
        (lambda text: b"PK\x03\x04\x14\x00\xa4", "not UTF-8 text.* save it as CSV UTF-8"),
        (lambda text: text.replace(",", "\t").encode("utf-16"), "not UTF-8 text"),
    ],
)
def test_a_log_that_lost_its_meaning_is_refused_with_the_cause(change, message, runs, tmp_path):
    with pytest.raises(ConfigError, match=message):
        rewritten(runs, tmp_path, change)


def test_lost_rows_are_noticed(runs, tmp_path):
    (make_run(runs / "a", RETURNS) / "summary.json").write_text(json.dumps({"episodes": 9}))
    assert "a has 4 episodes in its log, and 9 by its summary" in Report(tmp_path, runs).notes


@pytest.mark.slow
def test_the_command_reports_on_a_live_run_and_agrees_with_its_summary(
    train, command, run_dir, tmp_path
):
    run = train("--eval_steps=2000", "--eval_episodes=2")
    run.wait_for("Evaluation at")
    output = command("-m", "acmelite", "report", run_dir, cwd=tmp_path).finish()
    html = (tmp_path / "report.html").read_text()
    assert "on 1 run" in output and "evaluation return" in html
    assert run.process.poll() is None
    run.process.terminate()
    run.finish(143)
    before = contents(run_dir)
    report = Report(tmp_path, run_dir)
    (row,) = report.table("runs")
    assert float(row["training return"]) == pytest.approx(
        read_json(run_dir, "summary")["mean_return"]
    )
    assert row["finished"] == "no" and contents(run_dir) == before
    drawn = {metric for (metric,) in report.columns("learner", "metric")}
    assert drawn >= {"loss", "entropy", "gradient_norm"}
