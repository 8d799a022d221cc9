"""What an Atari unroll costs the learner's host on Ray, in bytes and in CPU time, without learning.

Run it as `tests/offline python -m benchmarks.traffic`. It needs the ray extra.
"""

import itertools
import time
from typing import Any

import jax
import numpy as np
import psutil

from acmelite import environments, launch
from acmelite.agents.impala import IMPALABuilder
from acmelite.experience import Records
from benchmarks import playing, watching

_ENVIRONMENTS, _UNROLL, _UNROLLS, _PUBLICATIONS = range(8), 20, 600, 40


class _Recorded:
    def __init__(self, game: str) -> None:
        play = playing.unrolls(environments.make(game), _ENVIRONMENTS, _UNROLL)
        self._unrolls = itertools.cycle(list(itertools.islice(play, 40)))

    def unroll(self, _: Any) -> Records:
        return next(self._unrolls)

    def offer(self, _: Any) -> None:
        pass


def _cpu_seconds() -> np.ndarray:
    """Of this node, and of the Ray worker that relays it."""
    return np.array([time.process_time(), sum(psutil.Process().parent().cpu_times()[:2])])


def _receive(actor: launch.Handle, feeds: Any, size: int) -> list[np.ndarray]:
    client, params = actor.connect(), np.random.default_rng(0).random(size // 4, np.float32)
    shared = launch.share(params)
    records = client.call("unroll", shared).result()
    store = playing.store_for(feeds, records, "raw", frame_stack=4)
    start = _cpu_seconds()
    for index in range(_UNROLLS - 1):
        store.add(_ENVIRONMENTS, client.call("unroll", shared).result(), fresh=not index)
        store.insert()
        while store.can_sample():
            store.assemble(store.draw())
    middle = _cpu_seconds()
    for _ in range(_PUBLICATIONS):
        client.call("offer", launch.share(params)).result()
    return [(middle - start) / (_UNROLLS - 1), (_cpu_seconds() - middle) / _PUBLICATIONS]


def _measure(game: str) -> None:
    spec = environments.make(game).read_spec()
    builder, traffic = IMPALABuilder().configure(spec), dict[str, Any]()
    learner = builder.make_learner(spec)
    shapes = jax.eval_shape(lambda: learner.policy_params(learner.init(jax.random.key(0))))
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
    program = launch.Program()
    actor = program.add_node("actor", launch.Service(_Recorded, game))
    program.add_node("learner", launch.Worker(_receive, actor, builder.make_feeds(spec), size))
    results = launch.run_ray(program, launch.Supervision(on_traffic=traffic.update))
    (per_unroll, per_publication), steps = results["learner"], len(_ENVIRONMENTS) * _UNROLL
    raw, sent = (traffic["actor"][key] / _UNROLLS / steps for key in ("raw_bytes", "sent_bytes"))
    print(f"{game}, unrolls of {steps} steps of random play:")
    print(f"  bytes per step: {sent:,.0f} sent, {raw:,.0f} before compression")
    for name, index in (("learner's process", 0), ("its relay", 1)):
        print(
            f"  {name}: {per_unroll[index] / steps * 1e6:.1f} µs per step, and "
            f"{per_publication[index] * 1e3:.1f} ms to publish {size / 1e6:.2f} MB of parameters",
            flush=True,
        )


if __name__ == "__main__":
    print(watching.hardware(), flush=True)
    _measure("MsPacman")
