"""Checks that oneDNN's kernels agree with plain JAX, with the libraries that are installed here.

The kernels reach XLA and oneDNN through C interfaces, where a mismatch can end a process. The check
therefore runs in a process of its own. A pass is remembered, so it runs once per installation.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import jax
import numpy as np

from acmelite.kernels import fast, onednn, plain
from acmelite.system import accelerators, activity, host, interrupts

_SCRIPT = """\
import sys
sys.path[:] = sys.argv[1:]
from acmelite.kernels import self_check
self_check.compare()
"""
_LONGEST_SECONDS = 120


def _outputs_and_gradients(kernels: ModuleType, *inputs: np.ndarray) -> list[np.ndarray]:
    def network(image: jax.Array, w: jax.Array, b: jax.Array, matrix: jax.Array) -> jax.Array:
        features = kernels.conv2d(image, w, b, stride=1, padding="SAME", relu=True)
        features = kernels.max_pool(features, size=3, stride=2)
        return kernels.dense(features.reshape(len(image), -1), matrix)

    def both(*inputs: jax.Array) -> list[jax.Array]:
        outputs, pull_back = jax.vjp(network, *inputs)
        return [outputs, *pull_back(jax.numpy.ones_like(outputs))]

    # Optimising the program would take longer than running it.
    compiled = jax.jit(both).lower(*inputs).compile({"xla_backend_optimization_level": 0})
    return [np.asarray(result) for result in compiled(*inputs)]


def compare() -> None:
    """Runs every kernel, forward and backward, and raises if a result is wrong."""
    accelerators.silence_unused_plugins()
    random = np.random.default_rng(0)
    shapes = (2, 6, 6, 4), (3, 3, 4, 16), (16,), (5, 3 * 3 * 16)
    # Sums of small whole numbers are exact in any order.
    inputs = [random.integers(-2, 3, shape).astype(np.float32) for shape in shapes]
    ours = _outputs_and_gradients(fast, *inputs)
    theirs = _outputs_and_gradients(plain, *inputs)
    if not all(np.allclose(a, b, atol=1e-2) for a, b in zip(ours, theirs, strict=True)):
        raise ArithmeticError("oneDNN and XLA disagree")


@functools.cache
def installation() -> str:
    """A digest of everything that the check's outcome depends on."""
    facts = [host.processor(), *sorted(host.processor_features()), sys.version, jax.__version__]
    for distribution in ("jaxlib", onednn.DISTRIBUTION):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            facts.append(importlib.metadata.version(distribution))
    digest = hashlib.sha256(repr(facts).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def failure() -> str | None:
    """Runs the check, and returns why it failed, or None."""
    try:
        with activity.doing("checking the kernels", waiting=True), interrupts.interruptible():
            check = subprocess.run(
                [sys.executable, "-c", _SCRIPT, *sys.path],
                env=os.environ | accelerators.HIDDEN,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LONGEST_SECONDS,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"oneDNN's self-check did not finish ({error})"
    interrupts.check()  # Ctrl-C ends the check too, and that is no failure of the kernels.
    if check.returncode == 0:
        return None
    lines = check.stderr.decode(errors="replace").strip().splitlines()
    cause = lines[-1] if lines else f"it ended with code {check.returncode}"
    return f"oneDNN's self-check failed with JAX {jax.__version__} ({cause})"


@functools.cache
def remembered_failure(cache: Path) -> str | None:
    """As `failure`, but a pass is noted in the folder `cache`, and is not repeated."""
    note = cache / f"kernels-{installation()}.passed"
    if os.path.exists(note):
        return None
    cause = failure()
    if cause is None:
        with contextlib.suppress(OSError):  # A read-only home only costs time.
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            note.touch()
    return cause
