"""What identifies a run: the content of config.json, and how two runs differ."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from acmelite import specs
from acmelite.builder import Builder
from acmelite.environments import EnvironmentFactory
from acmelite.errors import ConfigError
from acmelite.runner.jax_setup import Compute
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import checkpoints, versions
from acmelite.system import host

_LIBRARIES = ("acmelite", "jax", "jaxlib", "numpy", "dm-haiku", "optax", "rlax", "gymnasium")
_NATIVE_LIBRARIES = ("ale-py", "onednn-cpu-gomp")
_IDENTITY = ("agent", "seed", "schedule", "precision", "hyperparameters", "environment")
_ROUNDING = ("platform", "versions")


def library_versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES + _NATIVE_LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def _arrangement(settings: RunSettings, groups: int) -> dict[str, Any]:
    """The choices of placement and arithmetic that change rounding."""
    central = settings.inference == "central"
    return {
        "learner_devices": settings.learner_devices,
        "learner_hosts": settings.learner_hosts,
        "inference_groups": settings.groups_per_inference(groups) if central else None,
        "deterministic_ops": settings.deterministic_ops,
        "matmul_precision": settings.matmul_precision,
    }


def as_stored(builder: Builder, run_dir: str | None) -> Builder:
    """The builder with the defaults of the release that began the run, if there is a run."""
    for folder in reversed(checkpoints.stored(Path(run_dir).expanduser()) if run_dir else []):
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            config = json.loads((folder / checkpoints.MANIFEST).read_bytes())["config"]
            if config["agent"] == builder.name:
                return builder.resuming(versions.upgraded_config(config)["hyperparameters"])
    return builder


def describe(
    builder: Builder,
    environment: EnvironmentFactory,
    spec: specs.EnvironmentSpec,
    settings: RunSettings,
    compute: Compute,
) -> dict[str, Any]:
    """The content of config.json."""
    spaces = {"observation": spec.agent_observation, "action": spec.action}
    config = {
        "format_version": versions.RUN_FORMAT,
        "agent": builder.name,
        "seed": settings.seed,
        "num_steps": settings.num_steps,
        "schedule": settings.schedule,
        "precision": settings.precision,
        "hyperparameters": builder.hyperparameters(),
        "environment": environment.describe() | specs.describe(spaces),
        "platform": {
            "processor": host.processor(),
            "cpu_kernels": compute.cpu_kernels,
            "xla_threads": compute.xla_threads,
            "jit": compute.jit,
            **_arrangement(settings, builder.make_rollout().num_groups),
            **compute.jax_options,
        },
        "versions": library_versions(),
    }
    try:
        return dict(json.loads(json.dumps(config)))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{builder.name}'s hyperparameters must be JSON: {error}.") from error


def _differences(then: Any, now: Any, name: str) -> Iterator[str]:
    if isinstance(then, dict) and isinstance(now, dict):
        # A setting that only one version of acmelite knows is no change by the user.
        for key in (key for key in now if key in then):
            yield from _differences(then[key], now[key], f"{name}.{key}")
    elif then != now:
        yield f"{name.removeprefix('hyperparameters.')}: was {then!r}, now {now!r}"


def foreign(config: dict[str, Any]) -> str | None:
    """How this host differs, in what decides rounding, from the one that made `config`."""
    there = {"processor": config["platform"]["processor"], **config["versions"]}
    here = {"processor": host.processor(), **library_versions()}
    names = [name for name in there if there[name] != here.get(name)]
    return ", ".join(f"{name} {here.get(name)} for {there[name]}" for name in names) or None


def _changes(then: dict[str, Any], now: dict[str, Any], keys: tuple[str, ...]) -> list[str]:
    return [line for key in keys for line in _differences(then[key], now[key], key)]


def changes(
    path: Path, checkpoint: checkpoints.Checkpoint, config: dict[str, Any], allow_changes: bool
) -> list[str]:
    """How `config` differs from the checkpoint's. Raises if that needs `allow_changes`."""
    changes = _changes(checkpoint.manifest["config"], config, _IDENTITY)
    if changes and not allow_changes:
        listing = "".join(f"  {line}\n" for line in changes)
        raise ConfigError(
            f"{path} holds a run with other settings:\n{listing}Use the earlier settings, or a new "
            "--run_dir, or add --allow_changes to go on with these."
        )
    then = checkpoint.manifest["config"]
    then = then | {"platform": _arrangement(RunSettings(), 1) | then["platform"]}
    return changes + _changes(then, config, _ROUNDING)
