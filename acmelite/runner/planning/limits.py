"""The largest value of each setting, and the checks of a run that need nothing built."""

import dataclasses
from collections.abc import Iterator

from acmelite import agents
from acmelite.builder import Builder
from acmelite.config import Config
from acmelite.environments import EnvironmentFactory
from acmelite.errors import ConfigError
from acmelite.runner.planning import agent_flags, memory, table_checks
from acmelite.runner.settings import RunSettings
from acmelite.specs import EnvironmentSpec

_INT32 = 2**31 - 1  # What the learner and the emulator count in.
_INT64 = 2**63 - 1  # For what costs nothing, where a huge value is a way to say "never".
_FLOAT32 = 1e38  # For thresholds, where a huge value is a way to say "off".
_COEFFICIENT = 10**6

# A setting whose own declaration has a maximum, such as a probability, is not listed. A limit holds
# on both sides of zero. docs/limits.md shows this table, and a test keeps the two equal.
LIMITS: dict[str, float] = {
    # Rollouts.
    "num_groups": 2**14,
    "group_size": 2**20,
    "unroll_length": 2**20,
    "policy_lag": 10**4,
    # Batches and replay.
    "batch_size": 2**20,
    "slice_size": _INT64,
    "replay_size": 10**12,
    "min_replay_size": 10**12,
    "samples_per_insert": 10**6,
    "error_buffer": 10**12,
    "passes": 10**4,
    "n_step": 10**4,
    "burn_in": 10**5,
    "sequence_length": 10**5,
    "sequence_period": 10**5,
    "priority_period": 10**6,
    "priority_exponent": 100,
    # Networks.
    "hidden_size": 2**16,
    "lstm_size": 2**16,
    "gru_size": 2**16,
    "embedding_size": 2**16,
    "grid_channels": 2**12,
    "hidden_layers": 128,
    "lstm_layers": 32,
    "num_atoms": 2**12,
    "num_samples": 2**12,
    # Learning.
    "target_period": _INT32,
    "actor_period": _INT32,
    "decay_steps": _INT32,
    "settle_steps": _INT32,
    "lenient_steps": _INT32,
    "learning_rate": _COEFFICIENT,
    "optimizer_epsilon": _COEFFICIENT,
    "baseline_cost": _COEFFICIENT,
    "entropy_cost": _COEFFICIENT,
    "auxiliary_weight": _COEFFICIENT,
    "team_mate_weight": _COEFFICIENT,
    "adamw_decay": _COEFFICIENT,
    "bonus": _COEFFICIENT,
    "noise": _COEFFICIENT,
    "epsilon_spread": _COEFFICIENT,
    "exploration_temperature": _COEFFICIENT,
    "initial_temperature": _COEFFICIENT,
    "target_entropy": _COEFFICIENT,
    "target_noise": _COEFFICIENT,
    "initial_deviation": _COEFFICIENT,
    "dual_learning_rate": _COEFFICIENT,
    "weights_kl": _COEFFICIENT,
    "penalty_kl": _COEFFICIENT,
    "mean_kl": _COEFFICIENT,
    "deviation_kl": _COEFFICIENT,
    "min_return": 10**15,
    "max_return": 10**15,
    "clip": _FLOAT32,
    "max_abs_reward": _FLOAT32,
    "max_gradient_norm": _FLOAT32,
    "max_action_gradient": _FLOAT32,
    # The run.
    "num_steps": _INT64,
    "num_learner_steps": _INT32,
    "schedule_steps": _INT64,
    "eval_steps": _INT64,
    "snapshot_steps": _INT64,
    "pool_steps": _INT64,
    "stop_at_return": 10**15,
    "eval_episodes": 10**6,
    "num_actors": 10**6,
    "actor_threads": 10**6,
    "learner_threads": 10**6,
    "inference_groups": 10**6,
    "xla_threads": 2**10,
    "learner_devices": 2**12,
    "learner_hosts": 2**12,
    "replay_shards": 2**10,
    "actor_cpus": 2**12,
    "learner_cpus": 2**12,
    "keep_checkpoints": 10**6,
    "max_restarts": _INT64,
    "checkpoint_seconds": _INT64,
    "timeout_seconds": _INT64,
    "log_seconds": _INT64,
    # The Atari protocol.
    "max_noops": 10**5,
    "max_episode_frames": _INT32,
}


def format_number(number: float) -> str:
    return f"{number:,}" if isinstance(number, int) else f"{number:g}"


def _our_fields(config: Config) -> Iterator[str]:
    """A field that a user's subclass adds may mean anything, even if it has one of these names."""
    for kind in type(config).__mro__:
        if dataclasses.is_dataclass(kind) and kind.__module__.startswith("acmelite."):
            yield from (field.name for field in dataclasses.fields(kind))
            return


def _check(name: str, value: object, spelled: str) -> None:
    limit = LIMITS.get(name)
    if limit is None or not isinstance(value, (int, float)) or abs(value) <= limit:
        return
    if value > 0:
        cure = f"{format_number(limit)}. Lower it"
    else:
        cure = f"-{format_number(limit)}. Raise it"
    raise ConfigError(f"{spelled}={value} is beyond its limit of {cure}.")


def _check_flags(config: Config) -> None:
    for name in _our_fields(config):
        _check(name, getattr(config, name), f"--{name}")


def _check_offline(builder: Builder, settings: RunSettings) -> None:
    if builder.learns_offline and not settings.is_offline:
        raise ConfigError(
            f"{builder.name} learns from recorded episodes, and never from its own. Add "
            "--dataset=DIR, or dataset= to acmelite.run. `acmelite record` makes one from a run."
        )
    if settings.is_offline and not builder.learns_offline:
        raise ConfigError(
            f"{builder.name} learns from its own play, so it takes no --dataset. The agents that "
            f"learn from a dataset alone are: {', '.join(agents.OFFLINE_NAMES)}. To show this one "
            "the episodes while it plays, use --demonstrations."
        )


def check_settings(builder: Builder, settings: RunSettings) -> None:
    """Refuses a setting of the run, of the agent or of a wrapper that is beyond its limit."""
    _check_offline(builder, settings)
    _check("num_learner_steps", settings.num_learner_steps, "--num_learner_steps")
    _check_flags(settings)
    for config in agent_flags.configs(builder):
        if isinstance(config, Builder):
            for name in _our_fields(config):
                _check(name, getattr(config, name), f"{type(config).__name__}'s {name}")
        else:
            _check_flags(config)


def check_environment(environment: EnvironmentFactory) -> None:
    """Refuses an Atari protocol beyond its limits. Call it before the spec is read."""
    protocol = getattr(environment, "protocol", None)
    if isinstance(protocol, Config):
        _check_flags(protocol)


def check_run(builder: Builder, spec: EnvironmentSpec, settings: RunSettings) -> Builder:
    """Returns the configured builder, once the run has passed every check that builds nothing.

    Unless `settings.check_resources` is off, the run must fit in this machine's memory.
    """
    check_settings(builder, settings)
    if spec.in_jax and settings.inference == "central":
        raise ConfigError(
            "A JAX environment is compiled together with the policy, and both run on the learner's "
            "GPU if it has one. Leave out --inference=central."
        )
    builder = builder.lasting(settings.num_steps)
    configured, feeds = table_checks.configure(builder, spec, settings)
    # A builder of the user's own has these sizes only in what it makes.
    for name, value in vars(configured.make_rollout()).items():
        _check(name, value, f"The builder's {name}")
    for feed in feeds:
        _check("batch_size", feed.batch_size, "The builder's batch_size")
    if settings.check_resources:
        memory.check(configured, spec, feeds, settings, suspects=agent_flags.changed(builder))
    return configured
