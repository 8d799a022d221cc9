"""What moving Atari experience costs each process on Ray, in CPU time and bytes, without learning.

Run it as `tests/offline python -m benchmarks.traffic`. It needs the ray extra. The two hosts are
network namespaces, with the learner on one and the actors on the other. The nodes are a run's own:
IMPALA's actors, its replay and its training loop. Only the two networks are left out. The policy
acts at random, and the learner gets every batch and takes no gradient.
"""

import collections
import dataclasses
import json
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import psutil

import acmelite
from acmelite.agents.impala import IMPALABuilder
from acmelite.builder import Learner, Policy
from tests.on_ray import cluster

_WARM_UP_STEPS = 8000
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

    def __call__(self, metrics: acmelite.RunMetrics) -> None:
        nodes = json.loads(self._nodes_file.read_text())
        processes = {label: psutil.Process(pid) for label, pid in nodes.items()}
        processes["the learner's relay"] = processes["learner"].parent()
        processes["the actors' relay"] = processes["actor/0"].parent()
        processes["the supervisor"] = psutil.Process()
        seconds = {label: sum(each.cpu_times()[:2]) for label, each in processes.items()}
        bytes_moved = self._hosts.bytes_from_worker(), self._hosts.bytes_to_worker()
        self.readings.append(
            _Reading(metrics.actor_steps, collections.Counter(seconds), *bytes_moved)
        )
