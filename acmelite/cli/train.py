"""`acmelite train`, which the scripts in `examples/` share."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from acmelite import datasets, environments
from acmelite.agents.presets import Preset
from acmelite.builder import Builder
from acmelite.cli import agent_choice, axes, imitation, preset_choice, stored_flags
from acmelite.cli.agent_choice import AgentChoice
from acmelite.cli.flags import AGENT, Flags, fields_of
from acmelite.cli.help_page import Defaults
from acmelite.config import Config, setting
from acmelite.environments import keywords
from acmelite.environments.atari import Atari
from acmelite.errors import ConfigError
from acmelite.runner.planning import rate_decay
from acmelite.runner.run import run
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import authorship, builder_settings, identity
from acmelite.runner.storage.builder_settings import Plain, Setting
from acmelite.specs import EnvironmentSpec

# What --help explains. The rest is left to --helpfull.
_USUAL = {
    "Run": ("env_name", "num_steps", "seed", "run_dir", "run_distributed", "parallel"),
    "Start and stop": ("preset", "config", "init_from", "eval_steps", "stop_at_return"),
    imitation.TITLE: ("demonstrations", "imitation"),
}
_USUAL_OFFLINE = _USUAL | {
    "Run": ("dataset", "num_learner_steps", "env_name", "seed", "run_dir", "parallel")
}
_USUAL_OF_AGENTS = ("learning_rate", "discount", "batch_size", "entropy_cost", "epsilon")


@dataclasses.dataclass(frozen=True)
class _Task(Config):
    env_name: str | None = setting(
        None, "An Atari game, a Gymnasium id, gymnax:Id, pgx:id, pettingzoo:id, or module:Id."
    )
    env_kwargs: str | None = setting(None, """Its arguments, as JSON: '{"g": 9.0}'.""")
    preset: str | None = setting(
        None, "Settings to start from: a paper's, or those for a larger machine. Flags go on top."
    )
    config: str | None = setting(
        None, "A run's config.json, or its folder, to take settings from. Flags go on top."
    )


class CommandLine(NamedTuple):
    environment: environments.EnvironmentFactory | None  # An offline run need not name one.
    config: Any  # An instance of the module's `CONFIG`, whichever class that is.
    settings: dict[str, Any]  # Keyword arguments for `acmelite.run`.


def _flags_with(
    agent_settings: Iterable[Setting],
    users_own: Collection[str],
    without: Collection[str] = (),
    is_offline: bool = False,
) -> Flags:
    of_run = _USUAL_OFFLINE if is_offline else _USUAL
    flags = Flags(usual={**of_run, AGENT: list(dict.fromkeys([*users_own, *_USUAL_OF_AGENTS]))})
    flags.add("Run", _Task)
    flags.add("Run", RunSettings, without)
    flags.add_settings(AGENT, agent_settings)
    flags.add("Atari", environments.AtariProtocol)
    return flags


def flags_of(agent: AgentChoice, without: Collection[str] = ()) -> Flags:
    """`without` are run flags that the caller defines in its own way."""
    settings = builder_settings.of(agent.builder)
    users_own = [name for name in settings if builder_settings.is_users_own(agent.builder, name)]
    flags = _flags_with(settings.values(), users_own, without, agent.builder.learns_offline)
    if not agent.builder.learns_offline:
        flags.add_settings(imitation.TITLE, imitation.settings(taken=settings))
    return flags


def builder_of(agent: AgentChoice, values: Mapping[str, Plain]) -> Builder:
    """The agent's builder, with its preset on top, and the flags on top of that."""
    preset = preset_choice.of(agent, values)
    builder = builder_settings.replaced(agent.builder, {**preset.agent_values, **values})
    return imitation.wrapped(builder, values)


def _environment(
    default_name: str | None, preset: Preset, values: Mapping[str, Plain]
) -> environments.EnvironmentFactory:
    task = _Task.from_mapping({"env_name": default_name, **values})
    if task.env_name is None:
        raise ConfigError("This agent has no default environment. Add --env_name=CartPole-v1, say.")
    make = functools.partial(
        environments.make, task.env_name, env_kwargs=keywords.parse(task.env_kwargs)
    )
    environment = make(environments.AtariProtocol.from_mapping(values))
    if isinstance(environment, Atari) and preset.atari_values:
        return make(environments.AtariProtocol.from_mapping({**preset.atari_values, **values}))
    return environment


def environment_of(
    agent: AgentChoice, values: Mapping[str, Plain]
) -> environments.EnvironmentFactory | None:
    """An Atari game has the preset's protocol, with the flags on top.

    An offline agent has none unless the flags name one. It then evaluates in the dataset's own.
    """
    if agent.builder.learns_offline and "env_name" not in values:
        of_environment = ["env_kwargs", *fields_of(environments.AtariProtocol, values)]
        for name in values.keys() & of_environment:
            raise ConfigError(
                f"--{name} has no effect on the dataset's own environment. Add --env_name to "
                "evaluate in another."
            )
        return None
    values = imitation.with_environment(agent.builder, values)
    return _environment(agent.env_name, preset_choice.of(agent, values), values)


def settings_of(agent: AgentChoice, values: Mapping[str, Plain]) -> dict[str, Any]:
    """Keyword arguments for `acmelite.run`: the preset's length, with the flags on top."""
    return fields_of(RunSettings, {**preset_choice.of(agent, values).values, **values})


def _subject(agent: AgentChoice, values: Mapping[str, Plain]) -> tuple[str, EnvironmentSpec]:
    """The name and the spec of the environment or the dataset that decides the agent's defaults."""
    environment = environment_of(agent, values)
    if agent.builder.learns_offline and "dataset" in values:
        dataset = datasets.load(str(values["dataset"]))
        return dataset.name, dataset.spec
    if environment is None:
        raise ConfigError("Add --dataset to see them.")
    return environment.name, environment.read_spec()


def _usage(description: str | None, env_name: str | None, presets: Collection[str]) -> str:
    return (
        f"{description}\nDefault environment: {env_name if env_name else 'none'}. "
        f"Presets: {', '.join(presets) if presets else 'none'}."
    )


def real_defaults(agent: AgentChoice, texts: Mapping[str, str]) -> Defaults:
    """For the help. Many of an agent's defaults depend on the environment, which is made here."""
    # Of a sweep's list, the first value counts.
    deciding = texts.keys() & {"env_name", "dataset", "preset"}
    chosen = {name: texts[name].split(",")[0] for name in deciding}
    values: dict[str, object] = {"env_name": agent.env_name, **chosen}
    try:
        if "env_kwargs" in texts:
            chosen["env_kwargs"] = axes.of_env_kwargs(texts["env_kwargs"])[0]
        subject, spec = _subject(agent, chosen)
        values |= preset_choice.of(agent, chosen).values
        num_steps = settings_of(agent, chosen).get("num_steps", RunSettings.num_steps)
        builder = builder_of(agent, chosen).lasting(num_steps)
        settings = builder_settings.of(builder.configure(spec))
    except Exception as error:  # The environment may be the user's, and raise anything.
        cause = str(error).partition("\n")[0]
        return Defaults(values, f"Defaults that depend on the environment are left out. {cause}")
    values |= {name: setting.value for name, setting in settings.items()}
    flag = "--dataset" if agent.builder.learns_offline else "--env_name"
    return Defaults(values, f"The defaults are those for {subject}. Add {flag} to see another's.")


def _values(agent: AgentChoice, flags: Flags, arguments: Sequence[str]) -> dict[str, Plain]:
    """Of the flags that are given, on top of those from --config."""
    usage = _usage(agent.description, agent.env_name, agent.presets)
    given = flags.parse(arguments, usage, defaults=functools.partial(real_defaults, agent)).texts
    layers = stored_flags.for_new_run(flags, given, agent)
    return flags.values(layers.stored | layers.given)


def _read_own(agent: ModuleType, flags: Flags, arguments: Sequence[str]) -> CommandLine:
    """The module need not have a builder, and its presets are configs."""
    usage = _usage(agent.__doc__, agent.ENV_NAME, agent.PRESETS)
    values = flags.values(flags.parse(arguments, usage).texts)
    if "config" in values:
        raise ConfigError("--config needs a builder. Use acmelite train my_module:MyBuilder.")
    name = _Task.from_mapping(values).preset
    base = agent.CONFIG() if name is None else preset_choice.named(agent.PRESETS, name)
    config = dataclasses.replace(base, **fields_of(agent.CONFIG, values))
    environment = None
    if "dataset" not in values or "env_name" in values:
        environment = _environment(agent.ENV_NAME, Preset(), values)
    return CommandLine(environment, config, fields_of(RunSettings, values))


def read(agent: ModuleType, arguments: Sequence[str]) -> CommandLine:
    """For a script. `agent` is a module with a `CONFIG`, its `PRESETS` and a default `ENV_NAME`."""
    settings = builder_settings.of_class(agent.CONFIG)
    if not authorship.is_built_in(agent):
        return _read_own(agent, _flags_with(settings, users_own=()), arguments)
    choice = agent_choice.built_in(agent)
    flags = _flags_with(settings, users_own=(), is_offline=choice.builder.learns_offline)
    values = _values(choice, flags, arguments)
    preset = preset_choice.of(choice, values)
    config = agent.CONFIG.from_mapping({**preset.agent_values, **values})
    line = CommandLine(environment_of(choice, values), config, settings_of(choice, values))
    rate_decay.warn_before_run(agent.BUILDER(config), line.environment, line.settings)
    return line


def main(agent: AgentChoice, arguments: Sequence[str]) -> None:
    values = _values(agent, flags_of(agent), arguments)
    builder = builder_of(agent, values)
    environment = environment_of(agent, values)
    settings = settings_of(agent, values)
    rate_decay.warn_before_run(builder, environment, settings)
    with identity.naming(agent.named):
        run(builder, environment, **settings)
