"""Settings that change over a run: ramps written as text, and functions such as optax's."""

import dataclasses
import math
from collections.abc import Callable
from typing import NoReturn

from acmelite import numerals
from acmelite.errors import ConfigError, did_you_mean
from acmelite.experience import Array, PolicyInput

__all__ = ["Scheduled"]

Scheduled = float | str | Callable[[Array], Array]
"""A constant, a ramp such as "linear:0.01:0", or a function of a count of steps."""

_KINDS = ("linear", "cosine", "exponential")
_FORM = (
    f"A schedule is KIND:START:END or KIND:START:END:STEPS, such as linear:0.01:0, and KIND is "
    f"one of {', '.join(_KINDS)}."
)


@dataclasses.dataclass(frozen=True)
class Ramp:
    """Goes from `start` to `end` over the first `actor_steps`, and then stays at `end`."""

    kind: str
    start: float
    end: float
    actor_steps: int | None = None  # None until a run gives the ramp its own length.

    def __str__(self) -> str:
        ends = f"{self.kind}:{self.start!r}:{self.end!r}"
        return ends if self.actor_steps is None else f"{ends}:{self.actor_steps}"

    def lasting(self, actor_steps: int | None) -> "Ramp":
        return dataclasses.replace(self, actor_steps=actor_steps)

    def __call__(self, actor_steps: Array) -> Array:
        import jax.numpy as jnp

        assert self.actor_steps is not None
        progress = jnp.minimum(actor_steps / float(self.actor_steps), 1)
        if self.kind == "exponential":
            return self.start * (self.end / self.start) ** progress
        if self.kind == "cosine":
            progress = (1 - jnp.cos(math.pi * progress)) / 2
        return (1 - progress) * self.start + progress * self.end


class RampText(str):
    """A ramp as a config holds it. Computing with it is a mistake, which it explains."""

    def _refuse(self, *_: object) -> NoReturn:
        raise ConfigError(
            f"The setting '{self}' is a schedule, and has no one value. In a loss, read it from "
            "self.config.at(batch), and not from self.config."
        )

    __mul__ = __rmul__ = __sub__ = __rsub__ = __truediv__ = __rtruediv__ = _refuse
    __pow__ = __rpow__ = __neg__ = _refuse


def parse(text: str) -> Ramp:
    kind, *parts = (part.strip() for part in text.split(":"))
    if len(parts) not in (2, 3):
        raise ConfigError(f"It must be a number or a schedule. {_FORM}")
    if kind.lower() not in _KINDS:
        raise ConfigError(f"{did_you_mean(kind, _KINDS)}{_FORM}")
    start = numerals.read(parts[0], is_whole=False)
    end = numerals.read(parts[1], is_whole=False)
    if not isinstance(start, float) or not isinstance(end, float):
        raise ConfigError(f"Its start and its end must be numbers. {_FORM}")
    if kind.lower() == "exponential" and start * end <= 0:
        raise ConfigError("An exponential schedule cannot reach or cross 0. Use a linear one.")
    ramp = Ramp(kind.lower(), start, end)
    if len(parts) == 2:
        return ramp
    actor_steps = numerals.read(parts[2], is_whole=True)
    if not isinstance(actor_steps, int) or actor_steps < 1:
        raise ConfigError(f"Its steps must be a whole number, 1 or more. {_FORM}")
    return ramp.lasting(actor_steps)


def ramp_in(value: object) -> Ramp | None:
    """The ramp that a recorded setting spells. A function is recorded by its name, and has none."""
    return parse(value) if isinstance(value, str) and ":" in value else None


def value_at(value: Scheduled, actor_steps: Array, function_steps: Array) -> Array:
    """A ramp follows `actor_steps`, and a function is called with `function_steps`."""
    if isinstance(value, str):
        return parse(value)(actor_steps)
    if callable(value):
        return value(function_steps)
    return value


def value_in_policy(value: Scheduled, inputs: PolicyInput, num_environments: int) -> Array:
    """For each environment, as if all the others had taken as many steps. A constant stays one."""
    if not isinstance(value, str) and not callable(value):
        return value
    actor_steps = inputs.environment_step.astype("float32") * num_environments
    return value_at(value, actor_steps, actor_steps)
