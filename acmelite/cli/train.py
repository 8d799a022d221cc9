"""`acmelite train`, which the scripts in `examples/` share."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from acmelite import environments
from acmelite.cli.flags import Flags, fields_of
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


def flags_of(agent: Any, without: Collection[str] = ()) -> Flags:
    flags = Flags()
    flags.add("Run", _Task)
    flags.add("Run", RunSettings, without)
    flags.add("Agent", agent.CONFIG)
    flags.add("Atari", environments.AtariProtocol)
    return flags


def config_of(agent: Any, values: Mapping[str, Any]) -> Any:
    """The agent's config: its preset, with the flags on top."""
    preset = _Task.from_mapping(values).preset
    if preset is not None and preset not in agent.PRESETS:
        presets = ", ".join(agent.PRESETS)
        raise ConfigError(f"There is no preset {preset!r}. The presets are: {presets}.")
    base = agent.PRESETS[preset] if preset else agent.CONFIG()
    return dataclasses.replace(base, **fields_of(agent.CONFIG, values))


def environment_of(agent: Any, values: Mapping[str, Any]) -> environments.EnvironmentFactory:
    protocol = environments.AtariProtocol.from_mapping(values)
    return environments.make(values.get("env_name", agent.ENV_NAME), protocol)


def read(agent: Any, arguments: Sequence[str]) -> CommandLine:
    """`agent` is a module with a `CONFIG`, its `PRESETS` and a default `ENV_NAME`."""
    flags, presets = flags_of(agent), ", ".join(agent.PRESETS)
    usage = f"{agent.__doc__}\nDefault environment: {agent.ENV_NAME}. Presets: {presets}."
    values = flags.values(flags.parse(arguments, usage).texts)
    config = config_of(agent, values)
    return CommandLine(environment_of(agent, values), config, fields_of(RunSettings, values))


def main(agent: Any, arguments: Sequence[str]) -> None:
    environment, config, settings = read(agent, arguments)
    run(agent.BUILDER(config), environment, **settings)
