"""Times each stage of IMPALA on Pong alone, on one thread, and prints the ceiling they imply."""

import argparse
import socket
import time
from collections.abc import Callable

import jax

from acmelite import environments
from acmelite.agents import impala
from acmelite.experience import Batch
from acmelite.runner import jax_setup
from acmelite.runner.actors.actor import Actor
from acmelite.runner.actors.journal import Bookmark
from acmelite.runner.experiment import Experiment
from acmelite.runner.settings import RunSettings
from acmelite.runner.training.learner import CompiledLearner
from acmelite.seeding import Purpose, key_data
from acmelite.system import host
from acmelite.wire.channel import Channel
from acmelite.wire.shared import Shared
from benchmarks import playing


def _seconds_per_call(work: Callable[[], object], seconds: float) -> float:
    work()
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < seconds:
        work()
        calls += 1
    return (time.perf_counter() - start) / calls


def measure(torso: str, seconds: float) -> tuple[dict[str, float], bool]:
    """Seconds per actor step for each stage, and whether the learner is on the CPU."""
    environment = environments.make("Pong")
    spec = environment.read_spec()
    builder = impala.IMPALABuilder(impala.IMPALAConfig(torso=torso)).configure(spec)
    settings, rollout = RunSettings(run_distributed=True, learner_threads=1), builder.make_rollout()
    experiment = Experiment(
        builder, environment, spec, settings, jax_setup.choose(settings, print, still=True), {}
    )
    actor, feeds = Actor(experiment), builder.make_feeds(spec)
    learning = CompiledLearner(experiment, feeds[0].batch_size)
    learning.initialise()
    params, steps = learning.params(), rollout.group_size * rollout.unroll_length
    batch_steps = feeds[0].batch_size * rollout.unroll_length

    actor.open(0, Bookmark())
    first, efforts = actor.unroll(0, 0, params), []
    _seconds_per_call(lambda: efforts.append(actor.unroll(0, 0, params).effort), 2 * seconds)
    unroll = actor.unroll(0, 0, params)

    ours, theirs = map(Channel, socket.socketpair())

    def transport_a_round() -> None:
        shared = Shared.of(learning.params())
        for _ in range(rollout.num_groups):
            for message in (shared, unroll):
                ours.send(message)
                theirs.receive()

    store, batches = playing.store_for(feeds, unroll.records, "raw", spec.frame_stack), []
    store.add(rollout.environments(0), first.records, fresh=True)

    def replay_an_unroll() -> None:
        store.add(rollout.environments(0), unroll.records, fresh=False)
        store.insert()
        while store.can_sample():
            draw = store.draw()
            batches[:] = [(store.assemble(draw), draw.probability, draw.table_size)]

    stages = {
        "environment": sum(each.environment_seconds for each in efforts) / len(efforts) / steps,
        "inference": sum(each.policy_seconds for each in efforts) / len(efforts) / steps,
        "transport": _seconds_per_call(transport_a_round, seconds / 4) / steps / rollout.num_groups,
        "replay": _seconds_per_call(replay_an_unroll, seconds / 4) / steps,
    }
    batch = learning.load(
        Batch(*batches[0], key_data(0, Purpose.LEARNER, range(feeds[0].batch_size)))
    )
    step = _seconds_per_call(lambda: jax.block_until_ready(learning.step(batch)), seconds)
    return stages | {"learner": step / batch_steps}, learning.on_cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torso", default="nature", choices=["nature", "resnet"])
    parser.add_argument("--seconds", type=float, default=3)
    arguments = parser.parse_args()
    stages, on_cpu = measure(arguments.torso, arguments.seconds)
    for name, seconds in stages.items():
        print(f"  {name:12} {1 / seconds:9,.0f} steps/s alone ({seconds * 1e6:,.0f} µs per step)")
    on_cores = sum(stages.values()) - (0 if on_cpu else stages["learner"])
    ceiling = min(host.cores() / on_cores, float("inf") if on_cpu else 1 / stages["learner"])
    print(f"  ceiling      {ceiling:9,.0f} steps/s on {host.cores()} cores")


if __name__ == "__main__":
    main()
