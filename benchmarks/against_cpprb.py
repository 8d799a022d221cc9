"""Prioritised replay of vectors beside cpprb's, in turn: CPU time per item, with both tables full.

Both sides insert an unroll's transitions per call. acmelite also cuts them from the unroll, where
cpprb is handed finished ones. Both then draw batches of 256, gather them and update their
priorities, as many per call as DQN does with that unroll. It needs the `benchmarks` group.
"""

import argparse
import itertools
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

_BATCH = 256
_UNROLL = 20
_EXPONENT = 0.6
_BATCHES_PER_TURN = 320
_TURNS = 9


class Shape(NamedTuple):
    environments: int
    batches_per_call: int

    @property
    def inserts(self) -> int:
        return self.environments * _UNROLL


# With groups of 256 or 64, DQN draws the 16 batches of a priority period at once. With
# `--priority_period=1` it draws one.
_SHAPES = Shape(256, 16), Shape(64, 16), Shape(64, 1)


class Side(NamedTuple):
    insert: Callable[[], object]
    sample: Callable[[int], object]  # Draws, gathers and updates that many batches.


class Times(NamedTuple):
    """CPU microseconds per item."""

    insert: float
    sample: float
    both: float


def _acmelite(shape: Shape, size: int, width: int, random: np.random.Generator) -> Side:
    steps = shape.environments, _UNROLL
    records = Records(
        carry=(),
        action=random.integers(4, size=steps, dtype=np.int32),
        extras=(),
        observation=random.random((*steps, width), np.float32),
        reward=random.random(steps, np.float32),
        discount=np.ones(steps, np.float32),
        episode_step=np.ones(steps, np.int32),
        last=np.zeros(steps, bool),
    )
    sampler = replay.selectors.Prioritized(_EXPONENT)
    limiter = replay.rate_limiters.MinSize(1)
    table = replay.Table("t", sampler, replay.selectors.Fifo(), size, limiter)
    store = playing.store_for([Feed(table, adders.Transitions(1, 0.99), _BATCH)], records, "raw")

    def insert() -> None:
        store.add(range(shape.environments), records, fresh=not store.streams)
        store.insert()

    def sample(batches: int) -> None:
        draw = store.draw(batches)
        store.assemble(draw)
        store.update_priorities(draw.keys, random.random((batches, _BATCH), np.float32))

    return Side(insert, sample)


def _cpprb(shape: Shape, size: int, width: int, random: np.random.Generator) -> Side:
    vector = {"shape": width}
    fields = {"obs": vector, "act": {"dtype": np.int32}, "rew": {}, "next_obs": vector, "done": {}}
    buffer = cpprb.PrioritizedReplayBuffer(size, fields, alpha=_EXPONENT)
    transitions = {
        name: random.random((shape.inserts, field.get("shape", 1))).astype(
            field.get("dtype", np.float32)
        )
        for name, field in fields.items()
    }

    def sample(batches: int) -> None:
        batch = buffer.sample(batches * _BATCH)
        buffer.update_priorities(batch["indexes"], random.random(batches * _BATCH, np.float32))

    return Side(lambda: buffer.add(**transitions), sample)


def _microseconds_per_item(side: Side, shape: Shape) -> Times:
    """Inserts and draws alternate, and are as many."""
    inserts = draws = 0
    insert_seconds = sample_seconds = 0.0
    while draws < _BATCHES_PER_TURN * _BATCH:
        start = time.process_time()
        if inserts <= draws:
            side.insert()
            insert_seconds += time.process_time() - start
            inserts += shape.inserts
        else:
            side.sample(shape.batches_per_call)
            sample_seconds += time.process_time() - start
            draws += shape.batches_per_call * _BATCH
    insert = insert_seconds / inserts * 1e6
    sample = sample_seconds / draws * 1e6
    return Times(insert, sample, insert + sample)


def _compare(sides: dict[str, Side], shape: Shape) -> None:
    turns = [
        {name: _microseconds_per_item(side, shape) for name, side in sides.items()}
        for _ in range(_TURNS)
    ]
    for name in sides:
        columns = zip(*(turn[name] for turn in turns), strict=True)
        print(f"    {name:9}" + "; ".join(watching.spread(each, ".2f") for each in columns))
    ratios = [turn["acmelite"].both / turn["cpprb"].both for turn in turns]
    print(f"    ratio    {watching.spread(ratios, '.2f')}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--width", type=int, default=16, help="numbers in an observation")
    arguments = parser.parse_args()
    host.keep_freed_memory()  # As in a run.
    print(watching.hardware(), flush=True)
    print("CPU µs per item: insert; draw, gather and update; both")
    for size, shape in itertools.product(arguments.size, _SHAPES):
        random = np.random.default_rng(0)
        sides = {
            "acmelite": _acmelite(shape, size, arguments.width, random),
            "cpprb": _cpprb(shape, size, arguments.width, random),
        }
        for side in sides.values():
            for _ in range(int(1.3 * size / shape.inserts)):
                side.insert()
        draws = shape.batches_per_call * _BATCH
        print(f"{size:,} items; per call, {shape.inserts:,} inserts or {draws:,} draws")
        _compare(sides, shape)


if __name__ == "__main__":
    main()
