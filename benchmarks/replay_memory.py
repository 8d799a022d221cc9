"""Memory and speed of prioritised replay, full of real MsPacman transitions from random play."""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterator

import numpy as np
import psutil

from acmelite import adders, environments, replay
from acmelite.experience import Records
from acmelite.replay.store import Feed, Store
from acmelite.system import host
from benchmarks import playing, watching

_ENVIRONMENTS = range(32)
_UNROLL = 20
_BATCH = 32
_TURNS = 40
_UNROLLS = 60  # 1,200 steps per environment, which is about two games.


def _store(size: int, records: Records) -> Store:
    sampler = replay.selectors.Prioritized(0.6)
    limiter = replay.rate_limiters.MinSize(1)
    table = replay.Table("transitions", sampler, replay.selectors.Fifo(), size, limiter)
    feed = Feed(table, adders.Transitions(3, 0.99), _BATCH)
    return playing.store_for([feed], records, "compressed", frame_stack=4)


def _insert(store: Store, records: Records) -> float:
    """Seconds per item, compression included."""
    start = time.perf_counter()
    store.add(_ENVIRONMENTS, records, fresh=not store.streams)
    count = store.insert()
    return (time.perf_counter() - start) / count


def _sample(store: Store, random: np.random.Generator) -> float:
    """Seconds per item, with decompression and the update of its priority."""
    start = time.perf_counter()
    draw = store.draw()
    store.assemble(draw)
    store.update_priorities(draw.keys, random.random((1, _BATCH)))
    return (time.perf_counter() - start) / _BATCH


def _filled(size: int, play: Iterator[Records], random: np.random.Generator) -> Store:
    records = next(play)
    store = _store(size, records)
    while len(store.feeds[0].table) < size:
        _insert(store, records)
        _sample(store, random)
        records = next(play)
    return store


def _compare_times(
    small: Store, large: Store, play: Iterator[Records], random: np.random.Generator
) -> None:
    inserts: dict[Store, list[float]] = {small: [], large: []}
    samples: dict[Store, list[float]] = {small: [], large: []}
    for records in itertools.islice(play, _TURNS):
        for store in (large, small):
            inserts[store].append(_insert(store, records))
            samples[store].append(statistics.mean(_sample(store, random) for _ in range(3)))
    for name, seconds in (("insert", inserts), ("sample", samples)):
        in_small = statistics.median(seconds[small]) * 1e6
        in_large = statistics.median(seconds[large]) * 1e6
        print(
            f"Per {name}, both tables full and timed in turn: {in_small:.1f} µs at "
            f"{len(small.feeds[0].table):,} items, {in_large:.1f} µs at "
            f"{len(large.feeds[0].table):,} ({in_large / in_small:.2f}x)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    size = parser.parse_args().size
    host.keep_freed_memory()  # As in a run.
    print(watching.hardware(), flush=True)
    games = playing.unrolls(environments.make("MsPacman"), _ENVIRONMENTS, _UNROLL)
    # The games repeat, but each time they are compressed and stored anew.
    play = itertools.cycle(list(itertools.islice(games, _UNROLLS)))
    random = np.random.default_rng(0)
    process = psutil.Process()
    before = process.memory_info().rss
    large = _filled(size, play, random)
    grown = process.memory_info().rss - before
    print(f"{size:,} transitions grew the process by {grown / 1e6:,.0f} MB", flush=True)
    _compare_times(_filled(size // 10, play, random), large, play, random)


if __name__ == "__main__":
    main()
