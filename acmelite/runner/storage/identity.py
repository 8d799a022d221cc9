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
from acmelite.config import recorded
from acmelite.environments import EnvironmentFactory
from acmelite.errors import ConfigError
from acmelite.runner.jax_setup import Compute
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import basic_encoding, checkpoints, own_code, versions
from acmelite.system import host

_LIBRARIES = ("acmelite", "jax", "jaxlib", "numpy", "dm-haiku", "optax", "rlax", "gymnasium")
_NATIVE_LIBRARIES = ("ale-py", "onednn-cpu-gomp")
_IDENTITY = ("agent", "seed", "schedule", "precision", "hyperparameters", "environment")
_ROUNDING = ("platform", "versions")
_MOST_EDITS_NAMED = 3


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


def _stored_config(run_dir: str | None) -> dict[str, Any] | None:
    """From the newest manifest that can be read. Whether the run is whole is checked later."""
    for folder in reversed(checkpoints.stored(Path(run_dir).expanduser()) if run_dir else []):
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            config = json.loads((folder / checkpoints.MANIFEST).read_bytes())["config"]
            if all(key in config for key in _IDENTITY):
                return versions.upgraded_config(config)
    return None


def as_stored(builder: Builder, run_dir: str | None) -> Builder:
    """The builder with the defaults of the release that began the run, if there is a run."""
    config = _stored_config(run_dir)
    if config is None or config["agent"] != builder.name:
        return builder
    builder = builder.resuming(config["hyperparameters"])
    if config["hyperparameters"].get(basic_encoding.KEY):
        return basic_encoding.BasicEncoding(builder)
    return builder


def environment_as_stored(
    environment: EnvironmentFactory, run_dir: str | None
) -> EnvironmentFactory:
    """The environment with the rules of the release that began the run, if there is a run."""
    config = _stored_config(run_dir)
    return environment.resuming(config["environment"]) if config else environment


def _code(
    builder: Builder, environment: EnvironmentFactory, spec: specs.EnvironmentSpec
) -> dict[str, Any]:
    """What the names of the agent and of the environment do not say."""
    agent, world = own_code.survey(builder, "builder"), own_code.survey(environment, "environment")
    for index, feed in enumerate(builder.make_feeds(spec) if agent.has_own_code else []):
        agent.add(feed.priority, f"feeds[{index}].priority", is_certain=False)
        agent.add(own_code.digest_of(feed.episodes), f"feeds[{index}].episodes")
    return {
        "own_agent": agent.has_own_code,
        "own_environment": world.has_own_code,
        "values": agent.values | world.values,
        "sources": agent.sources | world.sources,
    }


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
        "code": _code(builder, environment, spec),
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
    return dict(json.loads(json.dumps(recorded(config))))


def _differences(then: Any, now: Any, name: str) -> Iterator[str]:
    is_one_setting = name.startswith("hyperparameters.") and not name.endswith(".inner")
    if isinstance(then, dict) and isinstance(now, dict) and not is_one_setting:
        # A setting that only one version of acmelite knows is no change by the user.
        for key in (key for key in now if key in then):
            yield from _differences(then[key], now[key], f"{name}.{key}")
    elif then != now and json.dumps(then) != json.dumps(now):  # NaN equals nothing but its text.
        yield f"{name.removeprefix('hyperparameters.')}: was {then!r}, now {now!r}"


def foreign(config: dict[str, Any]) -> str | None:
    """How this host differs, in what decides rounding, from the one that made `config`."""
    there = {"processor": config["platform"]["processor"], **config["versions"]}
    here = {"processor": host.processor(), **library_versions()}
    names = [name for name in there if there[name] != here.get(name)]
    return ", ".join(f"{name} {here.get(name)} for {there[name]}" for name in names) or None


def _changes(then: dict[str, Any], now: dict[str, Any], keys: tuple[str, ...]) -> list[str]:
    return [line for key in keys for line in _differences(then[key], now[key], key)]


def _changed_entries(then: dict[str, Any], now: dict[str, Any], part: str) -> list[str]:
    if "code" not in then:  # Format 1 did not record it.
        return []
    old, new = then["code"][part], now["code"][part]
    return [key for key in old | new if old.get(key, "absent") != new.get(key, "absent")]


def refuse_unless_allowed(path: Path, changes: list[str], allow_changes: bool) -> None:
    if changes and not allow_changes:
        listing = "".join(f"  {line}\n" for line in changes)
        raise ConfigError(
            f"{path} holds a run with other settings:\n{listing}Use the earlier settings, or a new "
            "--run_dir, or add --allow_changes to go on with these."
        )


def changes(
    path: Path, checkpoint: checkpoints.Checkpoint, config: dict[str, Any], allow_changes: bool
) -> list[str]:
    """How `config` differs from the checkpoint's. Raises if that needs `allow_changes`.

    Changes that are only suspected, or that only change rounding, never need it.
    """
    then = versions.comparable(checkpoint.manifest["config"], config)
    certain = _changes(then, config, _IDENTITY)
    captured = [
        "{}: was {!r}, now {!r}".format(
            key, *(side["code"]["values"].get(key, "absent") for side in (then, config))
        )
        for key in _changed_entries(then, config, "values")
    ]
    then = then | {"platform": _arrangement(RunSettings(), 1) | then["platform"]}
    possible = _changes(then, config, _ROUNDING)
    # Another version of a library may capture other values, through no change by the user.
    (certain if then["versions"] == config["versions"] else possible).extend(captured)
    refuse_unless_allowed(path, certain, allow_changes)
    if edited := _changed_entries(then, config, "sources"):
        possible.append(f"code of your own was edited: {', '.join(edited[:_MOST_EDITS_NAMED])}")
    return certain + possible


def builder_changes(stored: dict[str, Any], builder: Builder) -> list[str]:
    """How a configured builder differs from the one that a run was trained with."""
    now = {"hyperparameters": json.loads(json.dumps(recorded(builder.hyperparameters())))}
    found = _changes(versions.comparable(stored, now), now, ("hyperparameters",))
    if "code" not in stored:
        return found
    code, surveyed = stored["code"], own_code.survey(builder, "builder")
    if code["own_agent"] != surveyed.has_own_code:
        return [*found, "one of them is code of your own, and the other is built in"]
    then = code["values"] | code["sources"]
    entries = (surveyed.values | surveyed.sources).items()
    return found + [f"{key} has changed" for key, x in entries if then.get(key, "absent") != x]


def changes_on_learner(
    path: Path, then: dict[str, Any], now: dict[str, Any], allow_changes: bool
) -> list[str]:
    """The changes that only the learner's node can see: its device, and its traced programs."""
    old, new = (side["platform"].get("device") for side in (then, now))
    if old not in (None, new):
        return [f"platform.device: was {old!r}, now {new!r}"]
    old, new = (side.get("code", {}).get("traced") for side in (then, now))
    is_comparable = old and new and not _changes(then, now, _ROUNDING)
    changes = ["the policy or the learner's step computes something else"]
    if not is_comparable or old == new:
        return []
    refuse_unless_allowed(path, changes, allow_changes)
    return changes
