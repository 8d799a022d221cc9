"""acmelite's replay server and Reverb's in turn, over loopback TCP, with compression on both.

Run it as `tests/offline python -m benchmarks.against_reverb`, on Python 3.10 with the reverb extra.
The server and each client are processes of their own. Both sides write through the same calls of
their trajectory writers. Reverb samples through `tf.data`, which is its fastest way.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import secrets
import statistics
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np
import psutil

from acmelite import environments, replay
from acmelite.replay import reverb_tables
from acmelite.system import extras, host
from benchmarks import playing, watching

_TABLE = "items"
_SIDES = ("acmelite", "Reverb")
_TASKS = ("insert", "sample")


class Workload(NamedTuple):
    name: str
    steps: list[dict[str, np.ndarray]]  # Each client appends these again and again.
    item_steps: int
    period_steps: int
    table_size: int
    batch_size: int


class Measurement(NamedTuple):
    items_per_second: float
    cpu_microseconds_per_item: float  # Of the server and all clients.


def _atari() -> Workload:
    play = playing.unrolls(environments.make("MsPacman"), range(8), 120)
    steps = [
        {name: getattr(records, name)[row, step] for name in ("observation", "action", "reward")}
        for records in itertools.islice(play, 2)
        for row in range(8)
        for step in range(120)
    ]
    return Workload("Atari sequences of 120 steps", steps, 120, 120, table_size=500, batch_size=16)


def _transitions() -> Workload:
    random = np.random.default_rng(0)
    steps = [
        {"observation": values[:17], "action": values[17:23], "reward": values[23]}
        for values in random.normal(size=(2000, 24)).astype(np.float32)
    ]
    return Workload("small transitions", steps, 2, 1, table_size=20_000, batch_size=256)


def _serve(side: str, table_size: int, token: str, pipe: Connection) -> None:
    host.keep_freed_memory()
    selectors, limiter = replay.selectors, replay.rate_limiters.MinSize(1)
    table = replay.Table(_TABLE, selectors.Prioritized(0.9), selectors.Fifo(), table_size, limiter)
    if side == "acmelite":
        server = replay.Server([table], port=0, token=token)
    else:
        server = extras.load_reverb("reverb", "This").Server([reverb_tables.to_reverb(table)])
    pipe.send(f"127.0.0.1:{server.port}")
    pipe.recv()


def _inserts(writer: replay.TrajectoryWriter, workload: Workload) -> Iterator[int]:
    """Yields how many items the server has confirmed since the last time."""
    while True:
        count = 0
        for step in workload.steps:
            writer.append(step)
            spare_steps = writer.episode_steps - workload.item_steps
            if spare_steps >= 0 and spare_steps % workload.period_steps == 0:
                item = {name: each[-workload.item_steps :] for name, each in writer.history.items()}
                writer.create_item(_TABLE, 1.0, item)
                count += 1
        writer.end_episode()
        yield count


def _reverb_batch_sizes(address: str, workload: Workload) -> Iterator[int]:
    reverb = extras.load_reverb("reverb", "This")
    import tensorflow as tf

    step = workload.steps[0]
    dtypes = {name: tf.as_dtype(leaf.dtype) for name, leaf in step.items()}
    shapes = {name: tf.TensorShape((workload.item_steps, *step[name].shape)) for name in step}
    dataset = reverb.TrajectoryDataset(address, _TABLE, dtypes, shapes, 2 * workload.batch_size)
    batches = dataset.batch(workload.batch_size).prefetch(2).as_numpy_iterator()
    return (len(batch.data["reward"]) for batch in batches)


def _be_client(side: str, address: str, token: str, workload: Workload, pipe: Connection) -> None:
    """Does each task that it is sent for that many seconds, and answers with a count of items."""
    host.keep_freed_memory()
    if side == "acmelite":
        client = replay.Client(address, token)
        samples = (len(batch.keys) for batch in client.batches(_TABLE, workload.batch_size))
    else:
        client = extras.load_reverb("reverb", "This").Client(address)
        samples = _reverb_batch_sizes(address, workload)
    inserts = _inserts(client.trajectory_writer(workload.item_steps), workload)
    while True:
        task, seconds = pipe.recv()
        counts = inserts if task == "insert" else samples
        deadline = time.monotonic() + seconds
        count = next(counts)
        while time.monotonic() < deadline:
            count += next(counts)
        pipe.send(count)


class _Side:
    """A server with a full table, and its clients."""

    def __init__(
        self, side: str, workload: Workload, client_count: int, stack: contextlib.ExitStack
    ) -> None:
        self._stack = stack
        self._processes: list[psutil.Process] = []
        token = secrets.token_urlsafe()
        self._server = self._start(_serve, side, workload.table_size, token)
        address = self._server.recv()
        self._clients = [
            self._start(_be_client, side, address, token, workload) for _ in range(client_count)
        ]
        self.empty_bytes = self.server_bytes()
        inserted = 0
        while inserted < workload.table_size:
            inserted += self._run("insert", 0)
        self._run("sample", 0)

    def _start(self, function: Callable[..., None], *arguments: object) -> Connection:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=function, args=(*arguments, theirs), daemon=True)
        process.start()
        self._stack.callback(process.kill)
        self._processes.append(psutil.Process(process.pid))
        return ours

    def _run(self, task: str, seconds: float) -> int:
        for client in self._clients:
            client.send((task, seconds))
        return sum(client.recv() for client in self._clients)

    def _cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._processes)

    def server_bytes(self) -> int:
        return self._processes[0].memory_info().rss

    def measure(self, task: str, seconds: float) -> Measurement:
        start, cpu_start = time.monotonic(), self._cpu_seconds()
        count = self._run(task, seconds)
        cpu_seconds = self._cpu_seconds() - cpu_start
        return Measurement(count / (time.monotonic() - start), 1e6 * cpu_seconds / count)


def _compare(workload: Workload, client_count: int, seconds: float, turns: int) -> None:
    print(f"\n{workload.name}; clients: {client_count}", flush=True)
    with contextlib.ExitStack() as stack:
        sides = {side: _Side(side, workload, client_count, stack) for side in _SIDES}
        for task in _TASKS:
            results: dict[str, list[Measurement]] = {side: [] for side in _SIDES}
            for _, side in itertools.product(range(turns), _SIDES):
                results[side].append(sides[side].measure(task, seconds))
            medians = []
            for side in _SIDES:
                rates, costs = zip(*results[side], strict=True)
                medians.append(statistics.median(rates))
                print(
                    f"{task} {side:9}{watching.spread(rates)} items/s, "
                    f"{watching.spread(costs, ',.1f')} µs of CPU each"
                )
            print(f"{task}: {medians[0] / medians[1]:.2f} times Reverb's rate", flush=True)
        for name, side in sides.items():
            full, empty = map(host.format_bytes, (side.server_bytes(), side.empty_bytes))
            print(f"memory of the server: {name} {full}, and {empty} when empty")


def main() -> None:
    workloads = {"atari": _atari, "transitions": _transitions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=list(workloads))
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    print(watching.hardware())
    for name in arguments.workloads:
        workload = workloads[name]()
        for client_count in arguments.clients:
            _compare(workload, client_count, arguments.seconds, arguments.turns)


if __name__ == "__main__":
    main()
