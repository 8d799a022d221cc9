"""`acmelite.export_policy`. It imports ONNX only once it is called."""

import os
from pathlib import Path
from typing import NamedTuple

from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.export import normalization, ports
from acmelite.runner.evaluation import saved_policy, trained_policy
from acmelite.runner.storage import atomic
from acmelite.runner.storage.policy_choice import Choice
from acmelite.system import extras

_SUFFIX = ".onnx"


class Exported(NamedTuple):
    """The model that was written."""

    path: Path
    actor_steps: int
    inputs: list[ports.Port]
    outputs: list[ports.Port]
    normalizes: bool  # It does the work of the environment's NormalizeObservation.


def checked_destination(output: str | os.PathLike[str]) -> Path:
    """Refuses what cannot work before the run is read."""
    # onnxruntime reports to its makers by default, from the moment that it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    for module in ("onnx", "onnxruntime"):
        extras.load(module, "Export to ONNX", "onnx")
    path = Path(output).expanduser()
    if path.is_dir():
        raise ConfigError(f"{path} is a folder. Name a file, as in {path / 'policy.onnx'}.")
    if path.exists() and path.suffix != _SUFFIX:
        raise ConfigError(f"{path} exists, and is no {_SUFFIX} file. Give the model another name.")
    return path


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic.replace(path, content)
    except (OSError, atomic.WriteError) as error:
        raise ConfigError(
            f"Cannot write {path}: {error.__cause__ or error}. Name a file in a folder that you "
            "can write to, and that has room."
        ) from error


def export_stored(stored: saved_policy.Stored, path: Path, normalize: bool) -> Exported:
    """`path` is from `checked_destination`."""
    from acmelite.export import model, verification

    stored = stored._replace(spec=trained_policy.with_own_spaces(stored.spec, stored.config))
    scaling = normalization.of(stored) if normalize else None
    built = model.build(stored, scaling)
    verification.verify(built, stored, scaling)
    _write(path, built.SerializeToString())
    inputs = ports.read(built.graph.input)
    outputs = ports.read(built.graph.output)
    return Exported(path, stored.actor_steps, inputs, outputs, scaling is not None)


def export_policy(
    run_dir: str | os.PathLike[str],
    output: str | os.PathLike[str] = "policy.onnx",
    builder: Builder | str | None = None,
    *,
    checkpoint: Choice = "last",
    normalize: bool = True,
) -> Exported:
    """Writes a run's greedy policy as an ONNX model, once the two are seen to act alike.

    It needs the `onnx` extra. The result lists the model's `inputs` and `outputs`.

    Args:
      run_dir: the run.
      output: the model's file.
      builder: as for `load_policy`.
      checkpoint: "last", "best" by the run's evaluations, or the step count of a snapshot.
      normalize: whether the model does the work of the environment's `NormalizeObservation`.
    """
    path = checked_destination(output)
    return export_stored(saved_policy.load(run_dir, builder, checkpoint), path, normalize)
