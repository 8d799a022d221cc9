"""Which settings an agent has, so that a message names only those that its user can change."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from acmelite.agents.base import AgentBuilder
from acmelite.agents.wrappers import Wrapper
from acmelite.builder import Builder
from acmelite.config import Config

AgentFlags = frozenset[str]
"""The names of an agent's settings. It is empty for a builder that has no `AgentConfig`."""


def configs(builder: Builder) -> list[Config]:
    """The builder's wrappers, from the outside in, and then the agent's config."""
    if isinstance(builder, Wrapper):
        return [builder, *configs(builder.inner)]
    return [builder.config] if isinstance(builder, AgentBuilder) else []


def values(builder: Builder) -> dict[str, Any]:
    """The settings of the agent itself, without those of its wrappers."""
    if isinstance(builder, Wrapper):
        return values(builder.inner)
    return dict(vars(builder.config)) if isinstance(builder, AgentBuilder) else {}


def of(builder: Builder) -> AgentFlags:
    return frozenset(values(builder))


def changed(builder: Builder) -> AgentFlags:
    """The settings that differ from their defaults, before the builder is configured."""
    return frozenset(
        field.name
        for config in configs(builder)
        if not isinstance(config, Wrapper)
        for field in dataclasses.fields(config)
        if getattr(config, field.name) != field.default
    )


def with_values(builder: Builder, **changes: object) -> Builder:
    """The builder with those of the agent's settings changed."""
    if isinstance(builder, Wrapper):
        return dataclasses.replace(builder, inner=with_values(builder.inner, **changes))
    assert isinstance(builder, AgentBuilder)
    return dataclasses.replace(builder, config=dataclasses.replace(builder.config, **changes))


def spell(setting: str, flags: AgentFlags) -> str:
    """For a setting that every builder has in some form, be it a flag or a line of its code."""
    return f"--{setting}" if setting in flags else f"the builder's {setting}"


def either(choices: Iterable[str]) -> str:
    """Joins them as in "a, b or c"."""
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def advice(harmless: Sequence[str], decisive: Sequence[str]) -> str:
    """One sentence without its capital and its full stop. `decisive` cures change the result."""
    first = ", or ".join(harmless)
    second = f"{', or '.join(decisive)}, which changes the result"
    if len(decisive) > 1:
        second = f"{', or '.join(decisive)}, each of which changes the result"
    if harmless and decisive:
        return f"{first}; or else {second}"
    return first if harmless else second
