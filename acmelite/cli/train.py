"""`acmelite train`, which the scripts in `examples/` share."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from acmelite import environments
from acmelite.cli.flags import Flags
from acmelite.config import Config, setting
from acmelite.errors import ConfigError
from acmelite.runner.run import run
from acmelite.runner.settings import RunSettings


@dataclasses.dataclass(frozen=True)
class _Task(Config):
    env_name: str | None = setting(None, "An Atari game, a Gymnasium id, or module:Id.")
    preset: str | None = setting(
        None, "Settings to start from: a paper's, or those for a larger machine. Flags go on top."
    )


class CommandLine(NamedTuple):
    environment: environments.EnvironmentFactory
    config: Any
    settings: dict[str, Any]  # For `acmelite.run`.


def flags_of(agent: Any) -> Flags:
    flags = Flags()
    flags.add("Run", _Task)
    flags.add("Run", RunSettings)
    flags.add("Agent", agent.CONFIG)
    flags.add("Atari", environments.AtariProtocol)
    return flags


def read(agent: Any, arguments: Sequence[str]) -> CommandLine:
    """`agent` is a module with a `CONFIG`, its `PRESETS` and a default `ENV_NAME`."""
    flags, presets = flags_of(agent), ", ".join(agent.PRESETS)
    usage = f"{agent.__doc__}\nDefault environment: {agent.ENV_NAME}. Presets: {presets}."
    flags.parse(arguments, usage)
    task = _Task(**flags.given(_Task))
    if task.preset is not None and task.preset not in agent.PRESETS:
        raise ConfigError(f"There is no preset {task.preset!r}. The presets are: {presets}.")
    base = agent.PRESETS[task.preset] if task.preset else agent.CONFIG()
    config = dataclasses.replace(base, **flags.given(agent.CONFIG))
    protocol = environments.AtariProtocol(**flags.given(environments.AtariProtocol))
    name = agent.ENV_NAME if task.env_name is None else task.env_name
    return CommandLine(environments.make(name, protocol), config, flags.given(RunSettings))


def main(agent: Any, arguments: Sequence[str]) -> None:
    environment, config, settings = read(agent, arguments)
    run(agent.BUILDER(config), environment, **settings)
