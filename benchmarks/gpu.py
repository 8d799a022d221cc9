"""How well the workstation presets keep a GPU busy on Pong, and what deterministic operations cost.

For each agent it times the learner's step alone, with and without deterministic operations, and
then a distributed run. The device's share of the time is that run's learner steps per second,
times the step's time. Without a GPU, the step only sleeps, and emulator and policy are free.
"""

import argparse
import concurrent.futures
import csv
import dataclasses
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax

from acmelite import environments, seeding
from acmelite.experience import Batch
from acmelite.replay.frames import RawFrames
from acmelite.replay.pages import Layout
from acmelite.replay.store import Store
from acmelite.runner import jax_setup
from acmelite.runner.actors.policy import CompiledPolicy
from acmelite.runner.experiment import Experiment
from acmelite.runner.settings import RunSettings
from acmelite.runner.training.learner import CompiledLearner
from benchmarks import playing, watching
from benchmarks.stand_ins import Job

T = TypeVar("T")

_WARM_STEPS = 60_000
# Learning starts within the warm-up. These change neither a batch nor the samples per insert.
_EARLY_START = {"impala": {}, "dqn": {"min_replay_size": 10_000}, "r2d2": {"min_replay_size": 250}}
_TIMING_SECONDS = 2.0


def _in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    """This process must not hold the GPU while a run uses it."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def _accelerator() -> str | None:
    jax_setup.start(jax_setup.choose(RunSettings(), print))
    device = jax.devices()[0]
    return None if device.platform == "cpu" else device.device_kind


def step_seconds(job: Job, deterministic_ops: bool) -> float:
    """Of the learner's step alone, on a batch that is on the device already."""
    environment, settings = (
        environments.make("Pong"),
        RunSettings(deterministic_ops=deterministic_ops),
    )
    spec, compute = environment.read_spec(), jax_setup.choose(settings, print)
    builder = job.builder().configure(spec)
    jax_setup.start(compute)
    feeds, rollout = builder.make_feeds(spec), builder.make_rollout()
    size = sum(feed.batch_size for feed in feeds)
    learning = CompiledLearner(Experiment(builder, environment, spec, settings, compute, {}), size)
    learning.initialise()
    record = CompiledPolicy(builder, spec, compute, 1).record(learning.params())
    layout = Layout(rollout.unroll_length, spec.frame_stack - 1)
    store = Store(feeds, record, layout, RawFrames(record.observation, layout.page_steps), seed=0)
    draw, keys = store.blank_draw(), seeding.key_data(0, seeding.Purpose.LEARNER, range(size))
    batch = learning.load(Batch(store.assemble(draw), draw.probability, draw.table_size, keys))
    outcome = jax.block_until_ready(learning.step(batch))
    steps, start = 0, time.perf_counter()
    while time.perf_counter() - start < _TIMING_SECONDS:
        # As in a run, the next step is queued while the device is at this one.
        previous, outcome = outcome, learning.step(batch)
        jax.block_until_ready(previous)
        steps += 1
    jax.block_until_ready(outcome)
    return (time.perf_counter() - start) / steps


def _rates(job: Job, seconds: float) -> tuple[float, float]:
    """Actor steps and learner steps per second, after warm-up."""
    with tempfile.TemporaryDirectory() as run_dir:
        watching.measure(job.command(run_dir), _WARM_STEPS, seconds)
        with Path(run_dir, "progress.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if int(row["actor_steps"]) >= _WARM_STEPS]
    steps, learner_steps, period = (
        float(rows[-1][name]) - float(rows[0][name])
        for name in ("actor_steps", "learner_steps", "seconds")
    )
    return steps / period, learner_steps / period


def _report(job: Job, one_step: float, seconds: float) -> None:
    steps, learner_steps = _rates(job, seconds)
    worker = "the device works" if job.with_networks else "the step sleeps"
    print(
        f"{job.agent}: {steps:,.0f} steps/s, {learner_steps:,.1f} learner steps/s of "
        f"{one_step * 1e3:.1f} ms; {worker} {learner_steps * one_step:.0%} of the time",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", nargs="+", default=list(_EARLY_START), choices=_EARLY_START)
    parser.add_argument("--seconds", type=float, default=20, help="of each run, after warm-up")
    parser.add_argument("--sleep_ms", type=float, default=50, help="of a step, without a GPU")
    arguments = parser.parse_args()
    print(watching.hardware(), flush=True)
    jobs = [Job(agent, None, "workstation", _EARLY_START[agent]) for agent in arguments.agent]
    if accelerator := _in_new_process(_accelerator):
        print(f"The learner runs on {accelerator}.", flush=True)
        for job in jobs:
            with_ops, without = (_in_new_process(step_seconds, job, on) for on in (True, False))
            cost = with_ops / without
            _report(job, with_ops, arguments.seconds)
            print(f"  With deterministic operations, a step takes {cost:.2f} times as long.")
        return
    print(
        f"No GPU was found. The learner's step only sleeps, for {arguments.sleep_ms:g} ms, and the "
        "emulator and the policy are free. This measures the data path, and no GPU. The cost of "
        "deterministic operations is not measured.",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        tape, sleep = playing.atari_tape(folder), arguments.sleep_ms / 1e3
        settings = {"frame_storage": "raw", "prefetch": 3, "num_actors": 1}
        for job in jobs:
            free = dataclasses.replace(
                job, tape=tape, settings=settings, with_networks=False, sleep_seconds=sleep
            )
            _report(free, sleep, arguments.seconds)


if __name__ == "__main__":
    main()
