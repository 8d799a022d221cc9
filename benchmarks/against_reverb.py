"""The embedded server and Reverb in turn, each in a process of its own, on Atari sequences.

Run it as `tests/offline python -m benchmarks.against_reverb`, on Python 3.10 with the reverb extra.
"""

import argparse
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from acmelite import environments, replay, trees
from acmelite.replay import reverb_tables
from acmelite.system import extras, host
from benchmarks import playing, watching

_TABLE, _SIZE, _BATCH, _IN_FLIGHT = "sequences", 500, 16, 32


def _serve(name: str, pipe: Any) -> None:
    host.keep_freed_memory()
    selectors, limiter = replay.selectors, replay.rate_limiters.MinSize(1)
    table = replay.Table(_TABLE, selectors.Prioritized(0.9), selectors.Fifo(), _SIZE, limiter)
    if name == "embedded":
        server = replay.Server([table])
        pipe.send(server.address)
    else:
        server = extras.load_reverb("reverb", "This").Server([reverb_tables.to_reverb(table)])
        pipe.send(f"localhost:{server.port}")
    pipe.recv()
    server.stop()


def _embedded(address: str, items: Sequence[Any]) -> dict[str, Callable[[], int]]:
    """Functions that each move some items, and return how many."""
    client = replay.Client(address)

    def sample() -> int:
        samples = client.sample(_TABLE, _BATCH)
        return len(np.stack([sample.data["frames"] for sample in samples]))

    return {"insert": lambda: len([client.insert(_TABLE, x) for x in items]), "sample": sample}


def _reverb(address: str, items: Sequence[Any]) -> dict[str, Callable[[], int]]:
    reverb = extras.load_reverb("reverb", "This")
    import tensorflow as tf

    client = reverb.Client(address)
    writer = client.trajectory_writer(1)
    dtypes = {name: tf.as_dtype(x.dtype) for name, x in items[0].items()}
    shapes = {name: tf.TensorShape(x.shape) for name, x in items[0].items()}
    dataset = reverb.TrajectoryDataset(address, _TABLE, dtypes, shapes, _IN_FLIGHT)

    def insert() -> int:
        for item in items:
            writer.append(item)
            writer.create_item(_TABLE, 1.0, {name: writer.history[name][-1] for name in item})
            writer.flush(_IN_FLIGHT)
        writer.flush()
        return len(items)

    def by_dataset() -> int:
        return sum(len(batch.data["frames"]) for batch in dataset.batch(_BATCH).take(32))

    def by_client() -> int:
        samples = client.sample(_TABLE, _BATCH, emit_timesteps=False)
        return len(np.stack([max(sample.data, key=np.size) for sample in samples]))

    return {"insert": insert, "sample": by_client, "sample through tf.data": by_dataset}


def _rate(move: Callable[[], int], seconds: float) -> float:
    move()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        count += move()
    return count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=120, help="steps in a sequence")
    parser.add_argument("--seconds", type=float, default=2)
    arguments = parser.parse_args()
    host.keep_freed_memory()
    play = playing.unrolls(environments.make("MsPacman"), range(16), arguments.length)
    items = [
        {
            "frames": records.observation[row],
            "actions": records.action[row],
            "rewards": records.reward[row],
        }
        for records in itertools.islice(play, 4)
        for row in range(16)
    ]
    print(f"{watching.hardware()}; sequences of {trees.nbytes(items[0]):,} bytes", flush=True)
    context, moves, servers = multiprocessing.get_context("spawn"), {}, []
    for name, connect in (("embedded", _embedded), ("Reverb", _reverb)):
        ours, theirs = context.Pipe()
        servers.append((ours, context.Process(target=_serve, args=(name, theirs), daemon=True)))
        servers[-1][1].start()
        moves |= {(name, kind): move for kind, move in connect(ours.recv(), items).items()}
    for _ in range(_SIZE // len(items) + 1):  # Both tables are full before anything is timed.
        moves["embedded", "insert"](), moves["Reverb", "insert"]()
    rounds = [
        {key: _rate(move, arguments.seconds) for key, move in moves.items()} for _ in range(3)
    ]
    rates = {key: [each[key] for each in rounds] for key in moves}
    for (name, kind), values in rates.items():
        print(f"{name:9}{kind:23}{watching.spread(values)} sequences/s")
    for kind in ("insert", "sample"):
        best = max(statistics.median(rates[n, k]) for n, k in rates if n == "Reverb" and kind in k)
        print(
            f"{kind}: {statistics.median(rates['embedded', kind]) / best:.2f} times Reverb's best"
        )
    for pipe, process in servers:
        pipe.send(None)
        process.join(5)


if __name__ == "__main__":
    main()
