"""What moving Atari experience costs each process on Ray, in CPU time and bytes, without learning.

Run it as `tests/offline python -m benchmarks.traffic`. It needs the ray extra. The two hosts are
network namespaces, with the learner on one and the actors on the other. The nodes are a run's own:
IMPALA's actors, its replay and its training loop. The emulator and the two networks are left out:
MsPacman's frames are played back, the policy acts at random, and the learner takes no gradient.
"""

import argparse
import collections
import contextlib
import dataclasses
import io
import itertools
import json
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import psutil

import acmelite
from acmelite.agents.impala import PRESETS, IMPALABuilder, IMPALAConfig
from acmelite.builder import Learner, Policy
from benchmarks import playing, watching
from benchmarks.stand_ins import Playback
from tests.on_ray import cluster

_SHAPES = {"default": IMPALAConfig(), "cluster": PRESETS["cluster"]}
_STORAGES = {
    "raw": {"frame_storage": "raw"},
    "compressed": {"frame_storage": "compressed"},
    "shards": {"replay_shards": 2},
}
_NATURE_CNN_PARAMETERS = 1_687_719


@dataclasses.dataclass(frozen=True)
class _Idle(IMPALABuilder):
    """It records logits and has parameters, as IMPALA does, and computes neither."""

    parameter_count: int = 1

    def make_policy(self, spec):
        choices = spec.action.num_values

        def act(params, carry, inputs, keys):
            logits = jax.vmap(lambda key: jax.random.gumbel(key, (choices,)))(keys)
            return logits.argmax(-1).astype(jnp.int32), {"logits": logits}, carry

        return Policy(act, lambda size: ())

    def make_learner(self, spec):
        def init(key):
            return jax.random.normal(key, (self.parameter_count,))

        return Learner(init, lambda state, batch: (state, None, {}), lambda state: state)


class _Reading(NamedTuple):
    seconds: float
    steps: int
    cpu_seconds: collections.Counter[str]  # By node.
    bytes_from_actors: int
    bytes_to_actors: int


class _Watcher:
    """A callback of the run. It reads the processes' clocks after the warm-up, and at the end."""

    def __init__(self, run_dir: str, hosts: cluster.TwoHosts) -> None:
        self._nodes_file = Path(run_dir, "nodes.json")
        self._hosts = hosts
        self.readings: list[_Reading] = []

    def __call__(self, metrics: acmelite.RunMetrics) -> bool:
        nodes = json.loads(self._nodes_file.read_text())
        nodes.pop("replay", None)  # Without shards, this is the learner's process again.
        processes = {label: psutil.Process(pid) for label, pid in nodes.items()}
        processes["the learner's relay"] = processes["learner"].parent()
        processes["the actors' relay"] = processes["actor/0"].parent()
        processes["the supervisor"] = psutil.Process()
        seconds = {label: sum(each.cpu_times()[:2]) for label, each in processes.items()}
        bytes_moved = self._hosts.bytes_from_worker(), self._hosts.bytes_to_worker()
        self.readings.append(
            _Reading(
                time.monotonic(), metrics.actor_steps, collections.Counter(seconds), *bytes_moved
            )
        )
        return len(self.readings) == 2


class _Costs(NamedTuple):
    """All but the first are per actor step."""

    steps_per_second: float
    cpu_microseconds: dict[str, float]  # By process.
    bytes_from_actors: float
    bytes_to_actors: float


def _measure(
    hosts: cluster.TwoHosts, tape: str, builder: _Idle, storage: str, steps: int
) -> _Costs:
    """Over `steps` steps, after a warm-up of as many."""
    with tempfile.TemporaryDirectory() as run_dir:
        watcher = _Watcher(run_dir, hosts)
        with contextlib.redirect_stdout(io.StringIO()):
            acmelite.run(
                builder,
                Playback(tape),
                num_steps=3 * steps,
                run_dir=run_dir,
                launcher="ray",
                ray_address=cluster.ADDRESS,
                ray_variables="PYTHONPATH",
                num_actors=2,
                **_STORAGES[storage],
                callbacks=[watcher],
                callback_steps=steps,
            )
    first, last = watcher.readings
    measured_steps = last.steps - first.steps
    return _Costs(
        measured_steps / (last.seconds - first.seconds),
        {
            label: 1e6 * (seconds - first.cpu_seconds[label]) / measured_steps
            for label, seconds in last.cpu_seconds.items()
            if not label.startswith("actor/")
        },
        (last.bytes_from_actors - first.bytes_from_actors) / measured_steps,
        (last.bytes_to_actors - first.bytes_to_actors) / measured_steps,
    )


def _print(title: str, costs: _Costs) -> None:
    print(f"\n{title}: {costs.steps_per_second:,.0f} steps/s")
    print(f"  bytes per step from the actors' host: {costs.bytes_from_actors:,.0f}")
    print(f"  bytes per step to it: {costs.bytes_to_actors:,.0f}")
    for label, microseconds in costs.cpu_microseconds.items():
        print(f"  {label}: {microseconds:.1f} µs per step", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=_SHAPES, default=list(_SHAPES))
    parser.add_argument("--storages", nargs="+", choices=_STORAGES, default=list(_STORAGES))
    parser.add_argument("--parameters", nargs="+", type=int, default=[1, _NATURE_CNN_PARAMETERS])
    parser.add_argument("--steps", type=int, default=409_600)
    arguments = parser.parse_args()
    print(watching.hardware(), flush=True)
    cases = itertools.product(arguments.shapes, arguments.storages, arguments.parameters)
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    with contextlib.ExitStack() as stack:
        tape = playing.atari_tape(stack.enter_context(tempfile.TemporaryDirectory()))
        hosts = cluster.TwoHosts(stack)
        os.environ.update(hosts.variables)
        for shape, storage, parameter_count in cases:
            builder = _Idle(_SHAPES[shape], parameter_count=parameter_count)
            title = f"The {shape} shape, {storage}, {parameter_count:,} parameters"
            _print(title, _measure(hosts, tape, builder, storage, arguments.steps))


if __name__ == "__main__":
    main()
