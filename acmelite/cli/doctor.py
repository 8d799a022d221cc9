"""`acmelite doctor`: checks the install, the devices and the cores."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from acmelite.system import host

_NVIDIA_GPUS = Path("/proc/driver/nvidia/gpus")
_MARKS = {"ok": "ok     ", "warning": "WARNING", "failed": "FAILED "}

Finding = tuple[str, str]


def _libraries() -> Finding:
    import haiku
    import optax
    import rlax

    from acmelite.runner.storage.run_directory import library_versions

    del haiku, optax, rlax  # They import, which is the check.
    return "ok", ", ".join(f"{name} {version}" for name, version in library_versions().items())


def _machine() -> Finding:
    cores, total = host.cores(), os.cpu_count()
    limited = f" (of {total}: affinity or a container limits this process)" * (cores != total)
    memory = host.format_bytes(host.available_memory())
    return "ok", f"{cores} cores{limited}, {memory} of memory available, {host.processor()}"


def _installed_gpus() -> list[str]:
    if tool := shutil.which("nvidia-smi"):
        try:
            listing = subprocess.run([tool, "-L"], capture_output=True, text=True, timeout=20)
            return [
                line.split(" (UUID")[0] for line in listing.stdout.splitlines() if "GPU " in line
            ]
        except (OSError, subprocess.TimeoutExpired):
            pass
    return [path.name for path in _NVIDIA_GPUS.glob("*")]


def _devices() -> Finding:
    import jax

    device = jax.devices()[0]
    if float(jax.jit(lambda x: x + 1)(1.0)) != 2:
        return "failed", f"{device.device_kind} computes wrongly. Reinstall JAX."
    if device.platform != "cpu":
        return "ok", f"the learner will use {device.device_kind}"
    if not (gpus := _installed_gpus()):
        return "ok", "no GPU found; the learner will use the CPU"
    hidden = [
        f"{n}={os.environ[n]}" for n in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES") if n in os.environ
    ]
    cure = "Install the cuda extra (pip install 'acmelite[cuda]'), and check the driver"
    check = f"; {' and '.join(hidden)} may also hide it" * bool(hidden)
    return "warning", f"JAX cannot use {gpus[0]}, so the learner will use the CPU. {cure}{check}."


def _kernels() -> Finding:
    import jax
    import numpy as np

    from acmelite.kernels import choice, fast, plain

    if problem := choice.onednn_problem():
        return "warning", f"convolutions on the CPU use XLA, which is slower: {problem}"
    random = np.random.default_rng(0)
    inputs = [random.random(shape, np.float32) for shape in ((1, 8, 8, 4), (3, 3, 4, 16), (16,))]
    with jax.default_device(jax.devices("cpu")[0]):
        results = [kernels.conv2d(*inputs, 1, "SAME", True) for kernels in (fast, plain)]
    if not np.allclose(results[0], results[1], rtol=1e-4):
        return "failed", "oneDNN and XLA disagree. Use --kernels=xla."
    return "ok", f"oneDNN works; bfloat16 is {'' if host.has_bfloat16() else 'not '}available"


def _atari() -> Finding:
    from acmelite import environments

    environment = environments.make("Pong").single()
    environment.reset()
    environment.step(0)
    return "ok", f"Pong steps; {len(environments.atari.games())} games are installed"


def _processes() -> Finding:
    from acmelite import launch

    program = launch.Program()
    program.add_node("probe", launch.Worker(bytes, 2**20))
    launch.run_local(program, launch.Supervision(timeout_seconds=60))
    return "ok", "a node starts, and answers through shared memory"


def _cache() -> Finding:
    from acmelite.runner.jax_setup import cache_directory

    folder = cache_directory(threads=1)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if existing.is_dir() and os.access(existing, os.W_OK):
        return "ok", f"compiled code is kept in {folder}"
    return "warning", f"{existing} is not writable, so every run compiles. Set XDG_CACHE_HOME."


_CHECKS: dict[str, Callable[[], Finding]] = {
    "Libraries": _libraries,
    "Machine": _machine,
    "Devices": _devices,
    "Kernels": _kernels,
    "Atari": _atari,
    "Processes": _processes,
    "Cache": _cache,
}


def main() -> int:
    """Returns 1 if a check failed. A warning is no failure."""
    failed = False
    for name, check in _CHECKS.items():
        try:
            verdict, text = check()
        except Exception as error:
            verdict, text = "failed", f"{type(error).__name__}: {error}. Try reinstalling acmelite."
        print(f"{_MARKS[verdict]} {name}: {text}")
        sys.stdout.flush()
        failed |= verdict == "failed"
    return int(failed)
