"""Finds, shares out and hides this machine's GPUs, without opening any of them."""

import contextlib
import importlib.util
import itertools
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Sequence

VISIBLE = "CUDA_VISIBLE_DEVICES"
HIDDEN = {
    "JAX_PLATFORMS": "cpu",
    VISIBLE: "",
    "HIP_VISIBLE_DEVICES": "",
    "ROCR_VISIBLE_DEVICES": "",
}
"""The variables of a process that must open no accelerator."""

MEMORY_ON_DEMAND = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""Without this variable, JAX reserves three quarters of each GPU's memory when it starts."""

_LISTING_SECONDS = 20


def listing() -> list[str] | None:
    """The driver's line for each GPU and each MIG instance, or None if it cannot be asked."""
    if tool := shutil.which("nvidia-smi"):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            answer = subprocess.run(
                [tool, "-L"], capture_output=True, text=True, timeout=_LISTING_SECONDS
            )
            lines = [line.strip() for line in answer.stdout.splitlines()]
            return [line for line in lines if line.startswith(("GPU ", "MIG "))]
    return None


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if VISIBLE in os.environ:
        names = [name.strip() for name in os.environ[VISIBLE].split(",")]
        # CUDA stops at the first entry that names no device, such as -1.
        return list(itertools.takewhile(re.compile(r"\d+|(GPU|MIG)-.+").fullmatch, names))
    lines = listing() or []
    instances = re.findall(r"UUID: (MIG-[^)]+)", "\n".join(lines))
    return instances or [str(index) for index in range(len(lines))]


def jax_may_use_gpus() -> bool:
    """Whether JAX has a plugin for an accelerator, and is allowed to use it."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    return importlib.util.find_spec("jax_plugins") is not None


def shares(gpus: Sequence[str], size: int) -> list[Sequence[str]]:
    """Cuts the GPUs into as many separate shares of `size` as they hold."""
    return [gpus[start : start + size] for start in range(0, len(gpus) - size + 1, size)]


def only(gpus: Sequence[str]) -> dict[str, str]:
    """The variables of a process that sees these GPUs and no others."""
    return {VISIBLE: ",".join(gpus)}


def _is_not_about_a_plugin(record: logging.LogRecord) -> bool:
    return "plugin configuration error" not in str(record.msg)


def silence_unused_plugins() -> None:
    """In a process that is kept to the CPU, drops JAX's complaint that a GPU plugin did not start.

    JAX starts every plugin that is installed, and that of JAX 0.6 raises if it sees no GPU.
    """
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        logging.getLogger("jax._src.xla_bridge").addFilter(_is_not_about_a_plugin)
