"""`acmelite export`."""

import dataclasses
from collections.abc import Sequence

from acmelite.cli import evaluate
from acmelite.cli.flags import Flags
from acmelite.config import Config, setting
from acmelite.errors import ConfigError
from acmelite.export import exporting
from acmelite.export.ports import Port
from acmelite.runner import jax_setup

_USAGE = """\
usage: acmelite export RUN_DIR [flags]
Writes the run's greedy policy as an ONNX model, for a batch of any size. Needs the onnx extra."""
_STATE_NOTE = "Each state is zeros when an episode starts. After that, give it the last next_state."
_NORMALIZATION_NOTE = """\
The model does the work of NormalizeObservation, so give it what that wrapper gets. If another
wrapper changes the observations after that one, export with --nonormalize."""


@dataclasses.dataclass(frozen=True)
class _Settings(Config):
    output: str = setting("policy.onnx", "The model's file.")
    checkpoint: str = setting("last", "last, best, or the step count of a snapshot.")
    builder: str | None = setting(
        None, "The run's builder, as my_module:MyBuilder. Default: the one that the run names."
    )
    normalize: bool = setting(True, "Put the environment's NormalizeObservation into the model.")


def _table(title: str, ports: Sequence[Port], width: int) -> list[str]:
    lines = [f"{title}:"]
    for port in ports:
        shape = ", ".join(["batch", *map(str, port.shape)])
        lines.append(f"  {port.name:{width}}  {port.dtype.name}[{shape}]")
    return lines


def _describe(exported: exporting.Exported) -> str:
    width = max(len(port.name) for port in exported.inputs + exported.outputs)
    lines = [
        f"Wrote the greedy policy of step {exported.actor_steps:,} to {exported.path}.",
        "Under onnxruntime it took the policy's actions on random observations.",
        *_table("Inputs", exported.inputs, width),
        *_table("Outputs", exported.outputs, width),
    ]
    if any(port.name.startswith("state") for port in exported.inputs):
        lines.append(_STATE_NOTE)
    if exported.normalizes:
        lines.append(_NORMALIZATION_NOTE)
    return "\n".join(lines)


def main(arguments: Sequence[str]) -> None:
    flags = Flags()
    flags.add("Export", _Settings)
    texts, folders = flags.parse(arguments, _USAGE, paths=True)
    if len(folders) != 1:
        raise ConfigError("Name one run: acmelite export RUN_DIR --output=policy.onnx")
    settings = _Settings.from_mapping(flags.values(texts))
    path = exporting.checked_destination(settings.output)
    with jax_setup.cpu_only():
        stored = evaluate.load(folders[0], settings.builder, settings.checkpoint)
        print(_describe(exporting.export_stored(stored, path, settings.normalize)))
