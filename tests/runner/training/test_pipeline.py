"""Drawing ahead, steps in one call and the storage of frames are placement: they change no bit."""

import dataclasses
import functools
import itertools
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acmelite
from acmelite import adders, agents, replay
from acmelite.agents import impala
from acmelite.builder import Feed, Learner, Rollout
from acmelite.errors import RunError
from acmelite.runner.storage import checkpoints
from acmelite.runner.training import learner
from acmelite.system import host
from tests import exhaustive
from tests.agents.test_suite import CASES
from tests.commands import read_json, result, wait_until
from tests.probes import Probe, ratio_table
from tests.releases import cases

PLACEMENTS = [
    {"prefetch": 0, "frame_storage": "compressed"},
    {"prefetch": 5, "frame_storage": "device"},
]


def probe(period, buffer=200, **changes):
    table, rollout = functools.partial(ratio_table, 3, 6, buffer), Rollout(2, 2, 4, 1, True, period)
    return Probe(table, adders.Transitions(2, 0.9), rollout=rollout, **changes)


def go(run_dir, builder, steps=150, **settings):
    return acmelite.run(builder, "CartPole-v1", num_steps=steps, run_dir=run_dir, **settings)


@pytest.fixture
def calls(monkeypatch):
    """How many steps each call of the learner took."""
    counts, step = [], learner.CompiledLearner.prepare_step

    def counted(self, batch, count=1):
        counts.append(count)
        return step(self, batch, count)

    monkeypatch.setattr(learner.CompiledLearner, "prepare_step", counted)
    return counts


@pytest.mark.parametrize(("period", "buffer"), [(1, 200), (5, 200), (5, 8)])
def test_neither_drawing_ahead_nor_the_steps_in_a_call_change_a_bit(
    period, buffer, tmp_path, calls, monkeypatch
):
    builder = probe(period, buffer)
    with monkeypatch.context() as patch:
        patch.setattr(learner, "_LONGEST_CALL_SECONDS", 0)
        expected = go(tmp_path / "singly", builder, prefetch=0).params_sha256
    assert set(calls) == {1}
    monkeypatch.setattr(learner, "_is_cpu", lambda device: False)
    for index, settings in enumerate(PLACEMENTS):
        assert go(tmp_path / str(index), builder, **settings).params_sha256 == expected
    assert max(calls) == period or buffer == 8


@pytest.mark.parametrize("period", [1, 4])
def test_priorities_take_effect_once_the_next_period_is_drawn(period, run_dir):
    """Each step gives its item the lowest priority, and the sampler takes the highest."""

    class Demoting(Probe):
        def make_feeds(self, spec):
            limiter = replay.rate_limiters.SampleToInsertRatio(2, 8, 20)
            table = replay.Table(
                "t", replay.selectors.MaxHeap(), replay.selectors.Fifo(), 99, limiter
            )
            return [
                Feed(table, adders.Transitions(1, 1), 1, lambda items: np.ones(len(items.mask)))
            ]

        def make_learner(self, spec):
            def step(state, batch):
                seen = state["seen"].at[state["steps"]].set(batch.data.observation[0, 0])
                return {"steps": state["steps"] + 1, "seen": seen}, jnp.zeros(1), {}

            initial = {"steps": jnp.int32(0), "seen": jnp.zeros(99)}
            return Learner(lambda key: initial, step, lambda state: state)

    builder = Demoting(rollout=Rollout(1, 1, 20, 0, priority_period=period))
    go(run_dir, builder, 20, prefetch=3)
    seen = acmelite.load_policy(run_dir, builder).params["seen"]
    repeats = [len(list(group)) for _, group in itertools.groupby(seen)]
    assert repeats[:3] == [2 * period] * 3


def test_a_checkpoint_with_batches_drawn_ahead_resumes_to_the_same_end(tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "_LONGEST_CALL_SECONDS", 99)
    whole, builder = tmp_path / "whole", probe(5)
    go(whole, builder, 40, prefetch=2, checkpoint_seconds=1e-9, keep_checkpoints=999)
    stored = checkpoints.stored(whole)
    waiting = [len(checkpoints.Checkpoint(path, {}).read("run")["drawn"]) for path in stored]
    busy = [index for index, count in enumerate(waiting) if count > 1]
    assert len(busy) > 8
    for index, settings in zip(busy[3:9], itertools.cycle(PLACEMENTS)):
        copy = shutil.copytree(whole, tmp_path / str(index))
        for path in checkpoints.stored(copy)[index + 1 :]:
            shutil.rmtree(path)
        go(copy, builder, 40, **settings)
        assert result(copy) == result(whole)
    for path in stored[busy[3] + 1 :]:
        shutil.rmtree(path)
    # It needs no further unroll, but it takes the batches that wait, under the changed setting.
    assert not go(whole, builder, 1, matmul_precision="float32").reproducible


def test_a_nan_within_a_call_of_many_steps_is_named_by_its_own_step(run_dir, calls):
    with pytest.raises(RunError, match=r"loss became NaN or infinite at learner step 23 "):
        go(run_dir, probe(5, nan_at=23), prefetch=2)
    assert max(calls) > 1


def test_an_evaluation_sees_every_batch_that_was_drawn_before_it(tmp_path):
    def evaluated(name, prefetch):
        go(tmp_path / name, probe(5), prefetch=prefetch, eval_steps=70, eval_episodes=1)
        rows = (tmp_path / name / "evaluations.csv").read_text().splitlines()[1:]
        return [row.split(",")[:2] for row in rows]

    assert evaluated("ahead", 5) == evaluated("plain", 0) != []


KINDS_OF_REPLAY = ["sac", "sad", "atari_dqn"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", exhaustive.all_but(KINDS_OF_REPLAY, [*CASES, "atari_dqn", "atari_impala"])
)
def test_every_agent_has_one_hash_wherever_it_runs_and_through_a_kill(case, command, tmp_path):
    trained(case, tmp_path / "plain", prefetch=0, frame_storage="raw")
    expected = result(tmp_path / "plain")
    trained(case, tmp_path / "ahead", **PLACEMENTS[1])
    assert result(tmp_path / "ahead") == expected

    run_dir = tmp_path / "killed"
    settings = {
        "run_distributed": True,
        "num_actors": 2,
        "prefetch": 2,
        "frame_storage": "compressed",
    }
    script = f"from {__name__} import trained; trained({case!r}, {str(run_dir)!r}, **{settings})"
    run = command("-c", script.replace("**", "checkpoint_seconds=1e-9, **"))
    wait_until(lambda: learner_steps(run_dir) > expected["learner_steps"] // 3)
    run.kill()
    assert not read_json(run_dir, "summary")["finished"]
    trained(case, run_dir, **PLACEMENTS[0])
    assert result(run_dir) == expected


def trained(case, run_dir, **settings):
    if case not in CASES:
        return cases.CASES[case].run(run_dir, 1000, **settings)
    make, environment, _ = CASES[case]
    builder = make()
    if case in agents.NAMES:  # Whole batches, so that a call may take many steps.
        builder = dataclasses.replace(
            builder, config=dataclasses.replace(builder.config, slice_size=None)
        )
    return acmelite.run(builder, environment, num_steps=1000, run_dir=run_dir, **settings)


def learner_steps(run_dir):
    return (
        read_json(run_dir, "summary")["learner_steps"] if (run_dir / "summary.json").exists() else 0
    )


@dataclasses.dataclass(frozen=True)
class Regressing(impala.IMPALABuilder):
    """Fits the first number of an observation, with a loss that `kind` chooses."""

    kind: str = "mean"

    def make_learner(self, spec):
        inner = super().make_learner(spec)

        def objective(params, _, batch):
            x = batch.data.observation[:, 0]
            if self.kind == "batch statistics":
                x = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-3)
            errors = (x @ params["w"] - x[:, 0]) ** 2
            return errors.sum() if self.kind == "sum" else errors.mean(), (
                None,
                {"worst": errors.max()},
            )

        def init(key):
            return {"w": jnp.zeros(4), "policy": inner.policy_params(inner.init(key))}, ()

        return self.descend(init, objective, policy_params=lambda params: params["policy"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mean", "batch statistics", "sum"])
def test_a_loss_is_the_same_in_slices_as_on_an_accelerator(kind, tmp_path, capsys):
    def weights(name, slice_size, *legs):
        builder = Regressing(impala.IMPALAConfig(slice_size=slice_size, hidden_size=4), kind=kind)
        for steps in legs:
            go(tmp_path / name, builder, steps)
        return checkpoints.latest(tmp_path / name, print).read("learner")[".params['w']"]

    np.testing.assert_allclose(
        weights("sliced", 2, 500, 1000), weights("whole", 8, 1000), atol=1e-6
    )
    assert capsys.readouterr().out.count("takes each batch whole") == (kind != "mean")


def test_a_run_that_moves_to_another_device_is_no_longer_reproducible(run_dir, monkeypatch):
    assert go(run_dir, Probe(), 30).reproducible
    assert read_json(run_dir, "config")["platform"]["device"] == jax.devices()[0].device_kind
    monkeypatch.setattr(learner.CompiledLearner, "device_kind", "NVIDIA A100")
    (cause,) = go(run_dir, Probe(), 60).not_reproducible_because
    assert "platform.device: was" in cause and "now 'NVIDIA A100'" in cause
    assert json.dumps(read_json(run_dir, "config")).count("NVIDIA A100") == 1


def test_a_run_without_deterministic_operations_is_not_reproducible(run_dir):
    summary = go(run_dir, Probe(), 30, deterministic_ops=False)
    assert summary.not_reproducible_because == ["Deterministic operations are off"]


def test_a_run_that_cannot_fill_its_machine_names_the_preset(run_dir, monkeypatch, capsys):
    monkeypatch.setattr(host, "cores", lambda: 32)
    go(run_dir, impala.IMPALABuilder(), 1)
    assert "--preset=workstation" in capsys.readouterr().out
    assert read_json(run_dir, "config")["hyperparameters"]["num_groups"] == 4
