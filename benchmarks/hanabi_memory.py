"""Memory and speed of SAD's replay, full of long two-player games of Hanabi."""

import argparse
import itertools
import time

import numpy as np
import psutil

from acmelite import environments, replay, trees, turns
from acmelite.agents.sad import SADBuilder
from acmelite.experience import Records
from acmelite.system import host
from benchmarks import playing, watching

_ENVIRONMENTS, _UNROLLS, _PLAYS = range(64), 64, slice(5, 10)


def _never_play(observation: trees.Tree, random: np.random.Generator) -> np.ndarray:
    """Hints and discards at random lose no life, so a game lasts until the deck is gone."""
    wanted = observation[turns.LEGAL] * (1 + random.random(observation[turns.LEGAL].shape))
    wanted[:, _PLAYS] = 0
    return wanted.argmax(axis=1)


def _with_extras(records: Records, random: np.random.Generator) -> Records:
    taken, best = random.random((2, *records.reward.shape), np.float32)
    return records._replace(extras={"taken": taken, "best": best, "greedy": records.action})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=131_072)
    size = parser.parse_args().episodes
    host.keep_freed_memory()  # As in a run.
    print(watching.hardware(), flush=True)
    game, random, process = environments.make("hanabi"), np.random.default_rng(0), psutil.Process()
    builder, start = SADBuilder().configure(game.read_spec()), time.perf_counter()
    play = playing.unrolls(game, _ENVIRONMENTS, builder.config.unroll_length, _never_play)
    unrolls = [_with_extras(records, random) for records in itertools.islice(play, _UNROLLS)]
    games = sum(int(records.last.sum()) for records in unrolls)
    print(f"Played {games:,} games at {games / (time.perf_counter() - start):,.0f} episodes/s")

    (feed,) = builder.make_feeds(game.read_spec())
    rules = feed.table.sampler, feed.table.remover, size, replay.rate_limiters.MinSize(1)
    table = replay.Table("replay", *rules)
    store = playing.store_for([feed._replace(table=table)], unrolls[0], "compressed")
    before, start = process.memory_info().rss, time.perf_counter()
    # The games repeat, but each time they are compressed and stored anew.
    for index, records in itertools.cycle(enumerate(unrolls)):
        store.add(_ENVIRONMENTS, records, fresh=not index)
        store.insert()
        if len(table) == size:
            break
    inserted, held = table.inserts / (time.perf_counter() - start), process.memory_info().rss
    lengths = table.spread(size).length
    print(
        f"{len(lengths):,} episodes of {min(lengths)} to {max(lengths)} moves grew the process by "
        f"{(held - before) / 1e6:,.0f} MB, to {held / 1e6:,.0f} MB"
    )
    start = time.perf_counter()
    for _ in range(300):
        draw = store.draw()
        store.assemble(draw)
        store.update_priorities(draw.keys, random.random(draw.keys.shape))
    sampled = 300 * feed.batch_size / (time.perf_counter() - start)
    print(f"On one core: {inserted:,.0f} episodes/s inserted, {sampled:,.0f} episodes/s sampled")


if __name__ == "__main__":
    main()
