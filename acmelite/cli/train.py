"""`acmelite train`, which the scripts in `examples/` share."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from acmelite import environments
from acmelite.builder import Builder
from acmelite.cli.agent_choice import AgentChoice
from acmelite.cli.flags import Flags, fields_of
from acmelite.config import Config, setting
from acmelite.errors import ConfigError, did_you_mean
from acmelite.runner.run import run
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import builder_settings, identity
from acmelite.runner.storage.builder_settings import Plain, Setting

PresetT = TypeVar("PresetT")


@dataclasses.dataclass(frozen=True)
class _Task(Config):
    env_name: str | None = setting(None, "An Atari game, a Gymnasium id, or module:Id.")
    preset: str | None = setting(
        None, "Settings to start from: a paper's, or those for a larger machine. Flags go on top."
    )


class CommandLine(NamedTuple):
    environment: environments.EnvironmentFactory
    config: Any  # An instance of the module's `CONFIG`, whichever class that is.
    settings: dict[str, Any]  # Keyword arguments for `acmelite.run`.


def _flags_with(agent_settings: Iterable[Setting], without: Collection[str] = ()) -> Flags:
    flags = Flags()
    flags.add("Run", _Task)
    flags.add("Run", RunSettings, without)
    flags.add_settings("Agent", agent_settings)
    flags.add("Atari", environments.AtariProtocol)
    return flags


def flags_of(agent: AgentChoice, without: Collection[str] = ()) -> Flags:
    """`without` are run flags that the caller defines in its own way."""
    return _flags_with(builder_settings.of(agent.builder).values(), without)


def _chosen_preset(presets: Mapping[str, PresetT], values: Mapping[str, Plain]) -> PresetT | None:
    name = _Task.from_mapping(values).preset
    if name is None:
        return None
    if name not in presets:
        offer = f"The presets are: {', '.join(presets)}." if presets else "This agent has none."
        raise ConfigError(f"There is no preset {name!r}. {did_you_mean(name, presets)}{offer}")
    return presets[name]


def builder_of(agent: AgentChoice, values: Mapping[str, Plain]) -> Builder:
    """The agent's builder, with its preset on top, and the flags on top of that."""
    preset = _chosen_preset(agent.presets, values)
    return builder_settings.replaced(agent.builder, {**preset, **values} if preset else values)


def environment_of(
    default_name: str | None, values: Mapping[str, Plain]
) -> environments.EnvironmentFactory:
    name = _Task.from_mapping({"env_name": default_name, **values}).env_name
    if name is None:
        raise ConfigError("This agent has no default environment. Add --env_name=CartPole-v1, say.")
    return environments.make(name, environments.AtariProtocol.from_mapping(values))


def _usage(description: str | None, env_name: str | None, presets: Collection[str]) -> str:
    return (
        f"{description}\nDefault environment: {env_name if env_name else 'none'}. "
        f"Presets: {', '.join(presets) if presets else 'none'}."
    )


def read(agent: ModuleType, arguments: Sequence[str]) -> CommandLine:
    """For a script. `agent` is a module with a `CONFIG`, its `PRESETS` and a default `ENV_NAME`."""
    flags = _flags_with(builder_settings.of_class(agent.CONFIG))
    usage = _usage(agent.__doc__, agent.ENV_NAME, agent.PRESETS)
    values = flags.values(flags.parse(arguments, usage).texts)
    preset = _chosen_preset(agent.PRESETS, values)
    base = agent.CONFIG() if preset is None else preset
    config = dataclasses.replace(base, **fields_of(agent.CONFIG, values))
    environment = environment_of(agent.ENV_NAME, values)
    return CommandLine(environment, config, fields_of(RunSettings, values))


def main(agent: AgentChoice, arguments: Sequence[str]) -> None:
    flags = flags_of(agent)
    usage = _usage(agent.description, agent.env_name, agent.presets)
    values = flags.values(flags.parse(arguments, usage).texts)
    builder = builder_of(agent, values)
    environment = environment_of(agent.env_name, values)
    settings: dict[str, Any] = fields_of(RunSettings, values)
    with identity.naming(agent.named):
        run(builder, environment, **settings)
