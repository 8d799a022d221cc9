"""Starts every agent with absurd values, under a cap on memory. A test runs it as a program.

It prints each case that is not refused as bad input with its setting's name.
"""

import dataclasses
import functools
import re
import resource
import signal
import sys
import tempfile
from pathlib import Path

from jax._src import xla_bridge

import acmelite
from acmelite import agents, environments
from acmelite.errors import ConfigError
from acmelite.runner.planning import limits
from acmelite.runner.settings import RunSettings
from tests.runner.planning.agent_settings import ENVIRONMENTS, numeric_settings, spec_of

MEMORY_CAP_BYTES = 4 * 2**30
MOST_RESIDENT_BYTES = 500 * 10**6
MOST_CPU_SECONDS = 5

ALWAYS_ABSURD = (10**40, 1e300, -(10**40), float("inf"), float("nan"))
# With these settings, a billion or a trillion costs nothing and means "never" or "off".
FREE_AT_A_TRILLION = {
    *("seed", "num_steps", "eval_steps", "max_restarts", "snapshot_steps", "slice_size"),
    *("checkpoint_seconds", "timeout_seconds", "log_seconds"),
    *("clip", "max_abs_reward", "max_gradient_norm", "max_return", "stop_at_return"),
    *("schedule_steps", "max_action_gradient", "pool_steps"),
}
FREE_AT_A_BILLION = {
    "target_period",
    "actor_period",
    "decay_steps",
    "settle_steps",
    "lenient_steps",
    "max_episode_frames",
}


def absurd_values(name):
    if name in FREE_AT_A_TRILLION:
        return ALWAYS_ABSURD
    if name in FREE_AT_A_BILLION:
        return (10**12, *ALWAYS_ABSURD)
    return (10**9, 10**12, *ALWAYS_ABSURD)


def train(agent, owner, name, value):
    module, given = agents.named(agent), {name: value}
    config = module.CONFIG(**given) if owner is module.CONFIG else module.CONFIG()
    environment = ENVIRONMENTS[agent]
    if owner is environments.AtariProtocol:
        environment = environments.make("Pong", owner(**given))
    with tempfile.TemporaryDirectory() as folder:
        settings = given if owner is RunSettings else {}
        acmelite.run(module.BUILDER(config), environment, run_dir=folder, **settings)


def check_at_limit(agent, name):
    """The largest value that the table allows either passes, or is refused by its name."""
    module = agents.named(agent)
    config = dataclasses.replace(module.CONFIG(), **{name: limits.LIMITS[name]})
    limits.check_run(module.BUILDER(config), spec_of(ENVIRONMENTS[agent]), RunSettings())


def fault(attempt, name, may_pass=False):
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)  # Its signal ends the process.
    try:
        attempt()
    except ConfigError as error:
        return None if name in str(error) else f"refused without its name: {error}"
    return None if may_pass else "not refused"


def peak_resident_bytes():
    """`getrusage` would give the parent's peak, if that is higher."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def main():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    count = 0
    for agent in agents.NAMES:
        config = agents.named(agent).CONFIG
        for owner in (config, RunSettings, environments.AtariProtocol):
            for name in numeric_settings(owner):
                print(agent, name, file=sys.stderr, flush=True)
                for value in absurd_values(name):
                    count += 1
                    if problem := fault(functools.partial(train, agent, owner, name, value), name):
                        print(f"FAULT {agent} --{name}={value}: {problem}")
                if owner is config and name in limits.LIMITS:
                    attempt = functools.partial(check_at_limit, agent, name)
                    if problem := fault(attempt, name, may_pass=True):
                        print(f"FAULT {agent} --{name} at its limit: {problem}")
    if xla_bridge.backends_are_initialized():
        print("FAULT JAX was started")
    if sys.platform == "linux" and (peak := peak_resident_bytes()) > MOST_RESIDENT_BYTES:
        print(f"FAULT {peak:,} bytes were resident")
    print(f"Tried {count} values.")


if __name__ == "__main__":
    main()
