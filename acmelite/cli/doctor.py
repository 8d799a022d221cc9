"""`acmelite doctor`: checks the install, the devices and the cores."""

import enum
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from acmelite.system import accelerators, host, variables

if TYPE_CHECKING:
    import jax

_NVIDIA_GPUS = Path("/proc/driver/nvidia/gpus")
_EXTRAS = (
    "Install the cuda extra for CUDA 12 (pip install 'acmelite[cuda]'), or cuda13 for CUDA 13, "
    "and check the driver"
)
_OLD_CARDS = (
    "cuDNN 9.11 and later no longer run on the V100, the P100 and the GTX 10xx, and neither does "
    "CUDA 13. For those cards, run pip install 'acmelite[cuda]' 'nvidia-cudnn-cu12<9.11'"
)


class Verdict(enum.Enum):
    """The values are what is printed."""

    OK = "ok"
    WARNING = "WARNING"
    FAILED = "FAILED"


class Finding(NamedTuple):
    verdict: Verdict
    text: str


def _libraries() -> Finding:
    import haiku
    import optax
    import rlax

    from acmelite.runner.storage.identity import library_versions

    del haiku, optax, rlax  # They import, which is the check.
    return Finding(
        Verdict.OK, ", ".join(f"{name} {version}" for name, version in library_versions().items())
    )


def _machine() -> Finding:
    cores = host.cores()
    total = os.cpu_count()
    limited = ""
    if cores != total:
        limited = f" (of {total}: affinity or a container limits this process)"
    memory = host.format_bytes(host.available_memory())
    return Finding(
        Verdict.OK, f"{cores} cores{limited}, {memory} of memory available, {host.processor()}"
    )


def _installed_gpus() -> list[str]:
    lines = accelerators.listing()
    if lines is None:
        return [path.name for path in _NVIDIA_GPUS.glob("*")]
    return [line.split(" (UUID")[0] for line in lines]


def _convolves_correctly(device: "jax.Device") -> bool:
    """Runs a convolution and its gradients as a learner would. On a GPU, that takes cuDNN."""
    import jax
    import numpy as np

    from acmelite.kernels import plain
    from acmelite.runner import jax_setup

    def total(image: jax.Array, weights: jax.Array, biases: jax.Array) -> jax.Array:
        return plain.conv2d(image, weights, biases, 1, "VALID", False).sum()

    compute = jax_setup.Compute("xla", "float32", xla_threads=1, jit=True, jax_options={})
    step = jax_setup.Compiled("a convolution", jax.value_and_grad(total, (0, 1)), compute, device)
    image = np.ones((2, 8, 8, 4), np.float32)
    weights = np.ones((3, 3, 4, 16), np.float32)
    value, gradients = step(image, weights, np.zeros(16, np.float32))
    # With inputs of one, the total and the sum of each gradient all count the multiplications.
    multiplications = 2 * 6 * 6 * weights.size
    sums = [np.asarray(result).sum() for result in (value, *gradients)]
    return bool(np.allclose(sums, multiplications, rtol=1e-2))


def _fault_of(device: "jax.Device") -> Finding | None:
    name = f"{device.platform.upper()} {device.id} ({device.device_kind})"
    try:
        if _convolves_correctly(device):
            return None
        cause = "its results are wrong"
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if "RESOURCE_EXHAUSTED" in str(error):
            return Finding(
                Verdict.WARNING, f"{name} has no memory free for a check. Try again when it has."
            )
    cure = f"{_EXTRAS}. {_OLD_CARDS}" if device.platform == "gpu" else "Reinstall JAX"
    return Finding(
        Verdict.FAILED, f"{name} cannot run a convolution and its gradient: {cause}. {cure}."
    )


def _devices() -> Finding:
    import jax

    try:
        devices = jax.local_devices()
    except RuntimeError as error:
        return Finding(Verdict.FAILED, f"JAX does not start: {error} {_EXTRAS}.")
    faults = [fault for fault in map(_fault_of, devices) if fault]
    if faults:
        has_failed = any(fault.verdict is Verdict.FAILED for fault in faults)
        verdict = Verdict.FAILED if has_failed else Verdict.WARNING
        return Finding(verdict, " ".join(fault.text for fault in faults))
    checked = "a convolution and its gradient work"
    if len(devices) > 1:
        checked += f" on each of {len(devices)} devices"
    if devices[0].platform != "cpu":
        return Finding(Verdict.OK, f"the learner will use {devices[0].device_kind}; {checked}")
    if not (gpus := _installed_gpus()):
        return Finding(Verdict.OK, f"no GPU found; the learner will use the CPU; {checked}")
    cure = _EXTRAS
    names = [name for name in ("JAX_PLATFORMS", accelerators.VISIBLE) if name in os.environ]
    if names:
        cure += f"; {' and '.join(f'{name}={os.environ[name]}' for name in names)} may also hide it"
    problem = f"JAX cannot use {gpus[0]}, so the learner will use the CPU"
    return Finding(Verdict.WARNING, f"{problem}. {cure}. {_OLD_CARDS}.")


def _kernels() -> Finding:
    from acmelite.kernels import choice, self_check
    from acmelite.kernels.sparse import library as sparse
    from acmelite.runner import jax_setup

    if problem := choice.onednn_problem() or self_check.failure():
        return Finding(
            Verdict.WARNING, f"convolutions on the CPU use XLA, which is slower: {problem}"
        )
    bfloat16 = f"bfloat16 is {'' if host.has_bfloat16() else 'not '}available"
    if problem := sparse.load(jax_setup.cache_directory(threads=1)):
        text = f"oneDNN works; {bfloat16}; Atari is slower without the sparse kernels: {problem}"
        return Finding(Verdict.WARNING, text)
    return Finding(Verdict.OK, f"oneDNN works, as do the sparse kernels; {bfloat16}")


def _atari() -> Finding:
    from acmelite import environments

    environment = environments.make("Pong").single()
    environment.reset()
    environment.step(0)
    return Finding(Verdict.OK, f"Pong steps; {len(environments.atari.games())} games are installed")


def _processes() -> Finding:
    from acmelite import launch

    program = launch.Program()
    program.add_node("probe", launch.Worker(bytes, 2**20))
    launch.run_local(program, launch.Supervision(timeout_seconds=60))
    return Finding(Verdict.OK, "a node starts, and answers through shared memory")


def _cache() -> Finding:
    from acmelite.runner.jax_setup import cache_directory

    folder = cache_directory(threads=1)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if existing.is_dir() and os.access(existing, os.W_OK):
        return Finding(Verdict.OK, f"compiled code is kept in {folder}")
    return Finding(
        Verdict.WARNING, f"{existing} is not writable, so every run compiles. Set XDG_CACHE_HOME."
    )


_CHECKS: dict[str, Callable[[], Finding]] = {
    "Libraries": _libraries,
    "Machine": _machine,
    "Devices": _devices,
    "Kernels": _kernels,
    "Atari": _atari,
    "Processes": _processes,
    "Cache": _cache,
}


def _carried_out(check: Callable[[], Finding]) -> Finding:
    try:
        # A job may be running on the GPU, so the checks take only the memory that they use.
        with variables.set_to(accelerators.MEMORY_ON_DEMAND):
            return check()
    except Exception as error:
        text = f"{type(error).__name__}: {error}. Try reinstalling acmelite."
        return Finding(Verdict.FAILED, text)


def main() -> int:
    """Returns 1 if a check failed. A warning is no failure."""
    exit_code = 0
    for name, check in _CHECKS.items():
        verdict, text = _carried_out(check)
        print(f"{verdict.value:7} {name}: {text}", flush=True)
        if verdict is Verdict.FAILED:
            exit_code = 1
    return exit_code
