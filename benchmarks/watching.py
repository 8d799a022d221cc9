"""Runs a training command, and measures it from outside: the same way for acmelite and its peer."""

import contextlib
import dataclasses
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from acmelite.runner.storage.identity import library_versions
from acmelite.system import host

# Both sides get these. acmelite would set the same by itself.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**31)}
_STEPS = re.compile(r"^([\d,]+)(?:/[\d,]+)? steps")
_LEARNER = re.compile(r"^learner: process (\d+)")
_LEARNER_THREAD = re.compile(r"^learner thread: (\d+)")
_FIRST_STEP = "The learner has taken its first step"
_LONGEST_SILENCE_SECONDS = 300
_MEMORY_SECONDS = 2.0


class CpuSeconds(NamedTuple):
    learner_thread: float = 0.0  # The one that takes the learner's steps.
    main_thread: float = 0.0  # The one that runs the schedule and the tables.
    learner_process: float = 0.0
    all_processes: float = 0.0


class _Count(NamedTuple):
    seconds: float
    steps: int
    cpu: CpuSeconds


@dataclasses.dataclass
class Measurement:
    steps_per_second: float = 0.0
    cpu_per_step: CpuSeconds = dataclasses.field(default_factory=CpuSeconds)  # Of acmelite's runs.
    first_step_seconds: float = 0.0
    memory: list[tuple[float, int]] = dataclasses.field(default_factory=list)  # Seconds, bytes.
    output: list[str] = dataclasses.field(default_factory=list)

    @property
    def peak_bytes(self) -> int:
        return max(size for _, size in self.memory)


def hardware() -> str:
    versions = library_versions()
    software = ", ".join(f"{name} {versions[name]}" for name in ("python", "jax", "ale-py"))
    memory = host.format_bytes(psutil.virtual_memory().total)
    return f"{host.cores()} cores of {host.processor()}, {memory}; {software}"


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def _family(pid: int) -> list[psutil.Process]:
    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def _memory(pid: int) -> int:
    """The proportional set size of all processes, which counts a shared page once."""
    total = 0
    for process in _family(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def _cpu_seconds(root: int, learner: int | None, thread: int | None) -> CpuSeconds:
    with contextlib.suppress(psutil.Error, KeyError):
        if learner:
            process = psutil.Process(learner)
            threads = {each.id: each.user_time + each.system_time for each in process.threads()}
            everyone = sum(sum(each.cpu_times()[:2]) for each in _family(root))
            return CpuSeconds(
                threads[thread or learner], threads[learner], sum(process.cpu_times()[:2]), everyone
            )
    return CpuSeconds()


def measure(
    command: Sequence[str], warm_steps: int, seconds: float, folder: Path | None = None
) -> Measurement:
    """The command prints lines that start with "<n> steps". The rate counts from `warm_steps`."""
    result, counts, start = Measurement(), list[_Count](), time.monotonic()
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=folder,
        env=os.environ | _ALLOCATOR,
    )

    def read() -> None:
        learner = thread = None
        for line in process.stdout or ():
            if named := _LEARNER.match(line):
                learner = int(named[1])
            if named := _LEARNER_THREAD.match(line):
                thread = int(named[1])
                counts.clear()  # They have the main thread's time in its place.
            now, match = time.monotonic() - start, _STEPS.match(line)
            if _FIRST_STEP in line:
                result.first_step_seconds = now
            if not match:
                result.output.append(line.rstrip())
            elif (steps := int(match[1].replace(",", ""))) > (counts[-1].steps if counts else 0):
                counts.append(_Count(now, steps, _cpu_seconds(process.pid, learner, thread)))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            warm = [count for count in counts if count.steps >= warm_steps]
            if warm and warm[-1].seconds - warm[0].seconds >= seconds:
                break
            silence = time.monotonic() - start - (counts[-1].seconds if counts else 0)
            if process.poll() is not None or silence > _LONGEST_SILENCE_SECONDS:
                tail = "\n".join(result.output[-20:])
                sys.exit(f"{' '.join(command)} ended or fell silent:\n{tail}")
            result.memory.append((time.monotonic() - start, _memory(process.pid)))
            time.sleep(_MEMORY_SECONDS)
    finally:
        family = _family(process.pid)
        process.send_signal(signal.SIGINT)
        for survivor in psutil.wait_procs(family, timeout=5)[1]:
            survivor.kill()
        reader.join(5)
    steps = warm[-1].steps - warm[0].steps
    result.steps_per_second = steps / (warm[-1].seconds - warm[0].seconds)
    result.cpu_per_step = CpuSeconds(*np.subtract(warm[-1].cpu, warm[0].cpu) / steps)
    return result


def acmelite_command(run_dir: str, *flags: str, agent: str = "impala") -> list[str]:
    fixed = "--run_distributed", "--num_steps=1e9", "--log_seconds=0.5", f"--run_dir={run_dir}"
    return [sys.executable, "-m", "acmelite", "train", agent, *fixed, *flags]


def measure_acmelite(
    flags: Sequence[str], warm_steps: int, seconds: float, agent: str = "impala"
) -> Measurement:
    with tempfile.TemporaryDirectory() as run_dir:
        return measure(acmelite_command(run_dir, *flags, agent=agent), warm_steps, seconds)
