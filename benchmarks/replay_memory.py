"""Memory and speed of prioritised replay, full of real MsPacman transitions from random play."""

import argparse
import itertools
import statistics
import time

import numpy as np
import psutil

from acmelite import adders, environments, replay
from acmelite.experience import Records
from acmelite.replay.store import Feed, Store
from acmelite.system import host
from benchmarks import playing, watching

_ENVIRONMENTS, _UNROLL, _BATCH = range(32), 20, 32
_UNROLLS = 60  # 1,200 steps per environment, which is about two games.


def _store(size: int, records: Records) -> Store:
    selectors, limiter = replay.selectors, replay.rate_limiters.MinSize(1)
    table = replay.Table("transitions", selectors.Prioritized(0.6), selectors.Fifo(), size, limiter)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    size = parser.parse_args().size
    host.keep_freed_memory()  # As in a run.
    print(watching.hardware(), flush=True)
    games = playing.unrolls(environments.make("MsPacman"), _ENVIRONMENTS, _UNROLL)
    # The games repeat, but each time they are compressed and stored anew.
    play = itertools.cycle(list(itertools.islice(games, _UNROLLS)))
    process, random = psutil.Process(), np.random.default_rng(0)
    records = next(play)
    before = process.memory_info().rss
    stores = {size: _store(size, records)}
    while len(stores[size].feeds[0].table) < size:
        _insert(stores[size], records)
        _sample(stores[size], random)
        records = next(play)
    grown = process.memory_info().rss - before
    print(f"{size:,} transitions grew the process by {grown / 1e6:,.0f} MB", flush=True)

    stores[size // 10] = _store(size // 10, records)
    times: dict[int, list[tuple[float, float]]] = {items: [] for items in stores}
    while len(times[size]) < 40:
        is_full = len(stores[size // 10].feeds[0].table) == size // 10
        for items, store in stores.items():
            pair = (
                _insert(store, records),
                statistics.mean(_sample(store, random) for _ in range(3)),
            )
            times[items] += [pair] * is_full
        records = next(play)
    for column, name in enumerate(("insert", "sample")):
        large, small = (statistics.median(row[column] for row in times[items]) for items in stores)
        print(
            f"Per {name}, both tables full and timed in turn: {small * 1e6:.1f} µs at "
            f"{size // 10:,} items, {large * 1e6:.1f} µs at {size:,} ({large / small:.2f}x)"
        )


if __name__ == "__main__":
    main()
