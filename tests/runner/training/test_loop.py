import functools

import pytest

import acmelite
from acmelite import adders, replay
from acmelite.builder import Rollout
from acmelite.errors import ConfigError
from tests.commands import read_csv
from tests.probes import Probe, ratio_table
from tests.toys import mood

MOODY = "tests.toys:Moody-v0"


def surpluses(run_dir, ratio, min_size):
    rows = [row for row in read_csv(run_dir, "progress") if int(row["inserts"]) >= min_size]
    assert len(rows) > 20
    return [(int(row["inserts"]) - min_size) * ratio - int(row["samples"]) for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize(("actor_slowdown", "learner_slowdown"), [(10, 1), (1, 10)])
def test_the_free_schedule_keeps_the_ratio_whichever_side_is_slow(
    actor_slowdown, learner_slowdown, run_dir, monkeypatch
):
    # At the base pace, two actors make an item in the time in which the learner uses one up.
    monkeypatch.setenv("MOOD", mood(step_seconds=0.001 * actor_slowdown)["MOOD"])
    table = functools.partial(ratio_table, 2, 4, 12)
    builder = Probe(table, batch_size=4, step_seconds=0.004 * learner_slowdown)
    settings = {"run_distributed": True, "num_actors": 2, "schedule": "free", "log_seconds": 1e-6}
    summary = acmelite.run(builder, MOODY, num_steps=500, run_dir=run_dir, **settings)
    errors = surpluses(run_dir, 2, 4)
    assert min(errors) >= -12 and max(errors) <= 12
    assert min(errors) < -8 if actor_slowdown > 1 else max(errors) > 8  # The limiter did hold it.
    assert summary.limited_by == ("environment" if actor_slowdown > 1 else "learner")
    assert summary.samples_per_insert == pytest.approx(2, abs=0.15) and not summary.reproducible


@pytest.mark.parametrize("schedule", ["reproducible", "free"])
@pytest.mark.parametrize(("ratio", "buffer", "steps"), [(0.3, 2, 800), (50, 50, 100)])
def test_one_process_keeps_a_fractional_or_a_huge_ratio(schedule, ratio, buffer, steps, run_dir):
    builder = Probe(functools.partial(ratio_table, ratio, 4, buffer))
    settings = {"schedule": schedule, "log_seconds": 1e-6}
    summary = acmelite.run(builder, MOODY, num_steps=steps, run_dir=run_dir, **settings)
    assert summary.finished and max(map(abs, surpluses(run_dir, ratio, 4))) <= buffer + 1e-9


def unlimited():
    selectors, limiter = replay.selectors, replay.rate_limiters.MinSize(4)
    return replay.Table("t", selectors.Uniform(), selectors.Fifo(), 50, limiter)


def test_a_limiter_without_bounds_needs_the_free_schedule(run_dir):
    with pytest.raises(ConfigError, match="--schedule=free"):
        acmelite.run(Probe(unlimited), MOODY, run_dir=run_dir)
    summary = acmelite.run(Probe(unlimited), MOODY, num_steps=200, schedule="free", run_dir=run_dir)
    assert summary.finished and summary.learner_steps > 0


def test_a_limiter_that_leaves_no_way_forward_is_refused_before_anything_starts(run_dir):
    builder = Probe(functools.partial(ratio_table, 1, 10, 2), batch_size=8)
    with pytest.raises(ConfigError, match="Raise error_buffer to 5"):
        acmelite.run(builder, MOODY, run_dir=run_dir, run_distributed=True)
    assert not run_dir.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schedule", "lag", "cause", "cure"),
    [
        ("free", 1, "limiter", "the builder's error_buffer above 2"),
        ("reproducible", 0, "policy_lag", "the builder's policy_lag"),
    ],
)
def test_sides_that_take_turns_are_diagnosed(
    schedule, lag, cause, cure, run_dir, monkeypatch, capsys
):
    monkeypatch.setenv("MOOD", mood(step_seconds=0.002)["MOOD"])
    table, rollout = functools.partial(ratio_table, 1, 2, 2), Rollout(1, 16, 4, lag)
    builder = Probe(table, adders.Unrolls(4), rollout=rollout, step_seconds=0.02)
    settings = {"run_distributed": True, "schedule": schedule, "log_seconds": 1}
    summary = acmelite.run(builder, MOODY, num_steps=640, run_dir=run_dir, **settings)
    assert summary.limited_by == cause and cure in summary.bottleneck
    during, _, after = capsys.readouterr().out.partition("Finished")
    assert cure in during and cure in after
