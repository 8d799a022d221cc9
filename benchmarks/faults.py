"""Injects seeded faults at random moments into distributed CartPole runs, and checks each outcome.

A series of faults hits one run directory. Then that run is finished, and must have the parameters
and the episode log of a run that nothing disturbed. Linux only: the disk that fills up is a small
file system in a mount namespace of this command's own.
"""

import argparse
import collections
import contextlib
import csv
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import psutil

from acmelite.runner.storage import checkpoints

_TIMEOUT_SECONDS = 15  # The runs' own, for a node that stays paused.
_HANG_SECONDS = 60
_MARK = "ACMELITE_FAULT_RUN"  # Inherited by every process of a run, so that strays can be found.
_FLAGS = ["--env_name=benchmarks.paced:PacedCartPole-v0", "--lstm_size=8", "--samples_per_insert=2"]
_NODES = ("actor/0", "actor/1", "learner", "launcher")


class FaultError(Exception):
    """A run did not behave."""


def _wait(condition: Callable[[], object], what: str, seconds: float = _HANG_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise FaultError(f"waited {seconds} s for {what}")
        time.sleep(0.001)


def _train(run_dir: Path, seed: int, steps: int, *flags: str) -> list[str]:
    own = f"--run_dir={run_dir}", f"--seed={seed}", f"--num_steps={steps}"
    return [sys.executable, "-m", "acmelite", "train", "impala", *_FLAGS, *own, *flags]


class _Victim:
    """One run directory, and the run that is live in it."""

    def __init__(self, disk: Path, seed: int, log: Path) -> None:
        self.run_dir, self._disk, self._seed, self._log = disk / f"run{seed}", disk, seed, log
        self._mark = str(uuid.uuid4())
        self._process: subprocess.Popen[bytes] | None = None

    def _newest(self) -> int:
        return max((int(path.name) for path in checkpoints.stored(self.run_dir)), default=-1)

    def _is_over(self) -> bool:
        return self._process is None or self._process.poll() is not None

    def ensure_running(self) -> None:
        if self._process is None:
            flags = "--run_distributed --num_actors=2 --checkpoint_seconds=0.25 --max_restarts=99"
            command = _train(self.run_dir, self._seed, 10**9, *flags.split())
            with self._log.open("w") as log:
                self._process = subprocess.Popen(
                    [*command, f"--timeout_seconds={_TIMEOUT_SECONDS}"],
                    stdout=log,
                    stderr=log,
                    env=os.environ | {_MARK: self._mark, "CARTPOLE_STEP_SECONDS": "0.0005"},
                )
            _wait(lambda: self._is_over() or self.pid("learner"), "the nodes to start")

    def has_trained(self) -> bool:
        return "first step" in self._log.read_text()

    def pid(self, label: str) -> int | None:
        if label == "launcher":
            return self._process and self._process.pid
        with contextlib.suppress(OSError, psutil.Error):
            pid = json.loads((self.run_dir / "nodes.json").read_text()).get(label)
            if pid and psutil.Process(pid).environ().get(_MARK) == self._mark:
                return int(pid)
        return None

    def send(self, label: str, number: int) -> int:
        _wait(lambda: self.pid(label), f"{label} to be listed")
        pid = self.pid(label) or sys.exit(f"{label} vanished")
        os.kill(pid, number)
        return pid

    def expect_progress(self) -> None:
        """More checkpoints than the unrolls in flight could explain."""
        target = self._newest() + 4
        _wait(lambda: self._newest() >= target or self._is_over(), "new checkpoints")
        if self._is_over():
            raise FaultError("the run ended, and should have gone on")

    def survivors(self) -> list[psutil.Process]:
        processes = psutil.process_iter(["environ"])
        return [p for p in processes if (p.info["environ"] or {}).get(_MARK) == self._mark]

    def expect_end(self, seconds: float, message: str = "") -> None:
        _wait(self._is_over, "the run to end", seconds)
        _wait(lambda: not self.survivors(), "every node to end", 10)
        output = self._log.read_text()
        if self._process is None or self._process.returncode == 0:
            raise FaultError("the exit code was 0")
        if message not in output or "Traceback" in output:
            raise FaultError(f"the output should have {message!r} and no traceback")
        self._process = None
        checkpoints.latest(self.run_dir, _refuse_damage)

    def inject(self, kind: str, label: str, draw: random.Random) -> None:
        if kind == "kill during a save":
            _wait((self.run_dir / "checkpoints" / ".partial").exists, "a save")
        if kind.startswith("kill"):
            self.send(label, signal.SIGKILL)
            if label.startswith("actor"):
                return self.expect_progress()
            return self.expect_end(10, "was killed" * (label == "learner"))
        if kind == "pause":
            pid = self.send(label, signal.SIGSTOP)
            time.sleep(draw.uniform(0.1, 2))
            os.kill(pid, signal.SIGCONT)
            return self.expect_progress()
        if kind == "pause for good":
            pid = self.send(label, signal.SIGSTOP)
            if label.startswith("actor"):
                _wait(lambda: self.pid(label) not in (None, pid), "its replacement")
                return self.expect_progress()
            return self.expect_end(_TIMEOUT_SECONDS + 10, "--timeout_seconds")
        if kind == "full disk":
            ballast = self._disk / "ballast"
            with ballast.open("wb", buffering=0) as file:
                _wait(lambda: _fill(file) or self._is_over(), "the run to end")
            self.expect_end(10, "Free some space")
            return ballast.unlink()
        self.send(label, getattr(signal, kind))
        return self.expect_end(5)

    def stop(self) -> None:
        for process in self.survivors():
            process.kill()
        if self._process:
            self._process.wait()
        _wait(lambda: not self.survivors(), "every node to end", 10)

    def check_result(self, elsewhere: Path) -> int:
        """Finishes the run, and compares it with one that was never disturbed."""
        self.stop()
        checkpoint = checkpoints.latest(self.run_dir, _refuse_damage)
        steps, results = (checkpoint.manifest["actor_steps"] if checkpoint else 0) + 1000, []
        for run_dir in (self.run_dir, elsewhere / self.run_dir.name):
            subprocess.run(_train(run_dir, self._seed, steps), check=True, capture_output=True)
            summary = json.loads((run_dir / "summary.json").read_text())
            with (run_dir / "episodes.csv").open() as file:
                episodes = [row | {"seconds": ""} for row in csv.DictReader(file)]
            results.append((summary["params_sha256"], summary["reproducible"], episodes))
        if results[0] != results[1]:
            raise FaultError("the result differs from that of an undisturbed run")
        return steps


def _fill(file: BinaryIO) -> None:
    with contextlib.suppress(OSError):
        while file.write(bytes(2**16)):
            pass


def _refuse_damage(message: str) -> None:
    raise FaultError(message)


def _choose(draw: random.Random) -> tuple[str, str]:
    weights = {"kill": 8, "pause": 6, "pause for good": 1.5, "kill during a save": 2}
    weights |= {"full disk": 1.5, "SIGINT": 1, "SIGTERM": 1}
    (kind,) = draw.choices([*weights], [*weights.values()])
    targets = {"kill": _NODES, "pause": _NODES, "pause for good": _NODES[:3]}
    targets |= {"kill during a save": _NODES[2:], "full disk": ("learner",)}
    return kind, draw.choice(targets.get(kind, ("launcher",)))


def _campaign(arguments: argparse.Namespace, scratch: Path) -> None:
    disk, log, draw = scratch / "disk", scratch / "output.log", random.Random(arguments.seed)
    disk.mkdir()
    # Fills the compilation cache, so that no compilation meets the short timeout.
    subprocess.run(_train(scratch / "first", 0, 1000), check=True, capture_output=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "disk", disk], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "shm", "/dev/shm"], check=True)  # Empty, and ours.
    counts = collections.Counter[str]()
    try:
        for first in range(0, arguments.faults, arguments.series):
            victim = _Victim(disk, 1000 * arguments.seed + first, log)
            try:
                for _ in range(first, min(first + arguments.series, arguments.faults)):
                    kind, label = _choose(draw)
                    victim.ensure_running()
                    # Mostly in training; sometimes while the nodes are still starting.
                    if draw.random() < 0.8 and not victim.has_trained():
                        victim.expect_progress()
                    time.sleep(draw.uniform(0, 1))
                    victim.inject(kind, label, draw)
                    counts[f"{kind}: {label.split('/')[0]}"] += 1
                kind, label = "the final comparison", "run"
                steps = victim.check_result(scratch)
                if left := os.listdir("/dev/shm"):
                    raise FaultError(f"shared memory was left: {left}")
            except FaultError as error:
                sys.exit(
                    f"Fault {counts.total() + 1} ({kind}, {label}): {error}\n{log.read_text()}"
                )
            finally:
                victim.stop()
            print(f"{counts.total()} faults; the same bits after {steps:,} steps", flush=True)
    finally:
        subprocess.run(["umount", disk], check=False)
    for name, count in sorted(counts.items()):
        print(f"  {count:4} {name}")
    print(f"All {counts.total()} faults of seed {arguments.seed} were survived.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--series", type=int, default=50, help="faults per run directory")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--in_namespace", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.in_namespace:
        again = [sys.executable, "-m", "benchmarks.faults", *sys.argv[1:], "--in_namespace"]
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", *again])
    with tempfile.TemporaryDirectory() as scratch:
        _campaign(arguments, Path(scratch))


if __name__ == "__main__":
    main()
