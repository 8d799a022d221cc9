"""Prioritised replay of vectors beside cpprb's, in turn: CPU time per item, with both tables full.

Both sides insert 640 transitions per call. acmelite also cuts them from an unroll, where cpprb is
handed finished ones. Both then draw batches of 256, gather them and update their priorities: one
batch per call, and 16 per call, as DQN does by default. It needs the `benchmarks` dependency group.
"""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import cpprb
import numpy as np

from acmelite import adders, replay
from acmelite.experience import Records
from acmelite.replay.store import Feed
from acmelite.system import host
from benchmarks import playing, watching

_BATCH, _ENVIRONMENTS, _UNROLL, _EXPONENT = 256, 32, 20, 0.6
_INSERTS = _ENVIRONMENTS * _UNROLL
_BATCHES_PER_TURN, _TURNS = 320, 9


class Side(NamedTuple):
    insert: Callable[[], object]
    sample: Callable[[int], object]  # Draws, gathers and updates that many batches.


def _acmelite(size: int, width: int, random: np.random.Generator) -> Side:
    shape = _ENVIRONMENTS, _UNROLL
    records = Records(
        carry=(),
        action=random.integers(4, size=shape, dtype=np.int32),
        extras=(),
        observation=random.random((*shape, width), np.float32),
        reward=random.random(shape, np.float32),
        discount=np.ones(shape, np.float32),
        episode_step=np.ones(shape, np.int32),
        last=np.zeros(shape, bool),
    )
    selectors, limiter = replay.selectors, replay.rate_limiters.MinSize(1)
    table = replay.Table("t", selectors.Prioritized(_EXPONENT), selectors.Fifo(), size, limiter)
    store = playing.store_for([Feed(table, adders.Transitions(1, 0.99), _BATCH)], records, "raw")

    def insert() -> None:
        store.add(range(_ENVIRONMENTS), records, fresh=not store.streams)
        store.insert()

    def sample(batches: int) -> None:
        draw = store.draw(batches)
        store.assemble(draw)
        store.update_priorities(draw.keys, random.random((batches, _BATCH), np.float32))

    return Side(insert, sample)


def _cpprb(size: int, width: int, random: np.random.Generator) -> Side:
    vector = {"shape": width}
    fields = {"obs": vector, "act": {"dtype": np.int32}, "rew": {}, "next_obs": vector, "done": {}}
    buffer = cpprb.PrioritizedReplayBuffer(size, fields, alpha=_EXPONENT)
    transitions = {
        name: random.random((_INSERTS, field.get("shape", 1))).astype(
            field.get("dtype", np.float32)
        )
        for name, field in fields.items()
    }

    def sample(batches: int) -> None:
        batch = buffer.sample(batches * _BATCH)
        buffer.update_priorities(batch["indexes"], random.random(batches * _BATCH, np.float32))

    return Side(lambda: buffer.add(**transitions), sample)


def _microseconds_per_item(side: Side, batches_per_call: int) -> tuple[float, float, float]:
    """To insert, for the rest, and for both. Inserts and draws alternate, and are as many."""
    inserts, draws, inserting, sampling = 0, 0, 0.0, 0.0
    while draws < _BATCHES_PER_TURN * _BATCH:
        start = time.process_time()
        if inserts <= draws:
            side.insert()
            inserts, inserting = inserts + _INSERTS, inserting + time.process_time() - start
        else:
            side.sample(batches_per_call)
            draws, sampling = (
                draws + batches_per_call * _BATCH,
                sampling + time.process_time() - start,
            )
    insert, sample = inserting / inserts * 1e6, sampling / draws * 1e6
    return insert, sample, insert + sample


def _compare(sides: dict[str, Side], batches_per_call: int) -> None:
    turns = [
        {name: _microseconds_per_item(side, batches_per_call) for name, side in sides.items()}
        for _ in range(_TURNS)
    ]
    print(f"  Batches per call: {batches_per_call}")
    for name in sides:
        columns = zip(*(turn[name] for turn in turns), strict=True)
        print(f"    {name:9}" + "; ".join(watching.spread(each, ".2f") for each in columns))
    ratios = [turn["acmelite"][-1] / turn["cpprb"][-1] for turn in turns]
    print(f"    ratio    {watching.spread(ratios, '.2f')}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--width", type=int, default=16, help="numbers in an observation")
    arguments = parser.parse_args()
    host.keep_freed_memory()  # As in a run.
    print(watching.hardware(), flush=True)
    for size in arguments.size:
        random = np.random.default_rng(0)
        makers = {"acmelite": _acmelite, "cpprb": _cpprb}
        sides = {name: make(size, arguments.width, random) for name, make in makers.items()}
        for insert, _ in sides.values():
            for _ in range(int(1.3 * size / _INSERTS)):
                insert()
        print(f"{size:,} items, CPU µs per item: insert; draw, gather and update; both")
        for batches_per_call in (1, 16):
            _compare(sides, batches_per_call)


if __name__ == "__main__":
    main()
