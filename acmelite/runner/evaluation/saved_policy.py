"""A trained policy, loaded from a run directory."""

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acmelite import agents, environments, seeding, specs, trees
from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.runner import jax_setup
from acmelite.runner.actors.policy import Acting
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import checkpoints, run_directory
from acmelite.trees import Tree


class Stored(NamedTuple):
    """What a checkpoint holds of a policy."""

    builder: Builder
    spec: specs.EnvironmentSpec
    params: Tree
    config: dict[str, Any]
    actor_steps: int


def environment_of(config: dict[str, Any], **changes: Any) -> environments.EnvironmentFactory:
    """A run's environment, if the run was given it by name. `changes` are to the Atari protocol."""
    described = config["environment"]
    rules = described.get("atari", {}) | changes
    return environments.make(described["name"], environments.AtariProtocol.from_mapping(rules))


def local_compute() -> jax_setup.Compute:
    how = jax_setup.choose(RunSettings(), lambda _: None)
    jax_setup.start(how)
    return how


class TrainedPolicy:
    """Acts as in the run's last environment, where a ladder of rates explores least.

    `params` are its parameters, and `config` is the run's.
    """

    def __init__(self, stored: Stored, seed: int) -> None:
        builder, self._spec, self.params, self.config, _ = stored
        self._acting, self._seed = Acting(builder, self._spec, local_compute(), size=1), seed
        self._params, self._steps = self._acting.load(self.params), 0
        self._index = builder.make_rollout().num_environments - 1
        self.reset()

    def environment(self, seed: int = 0) -> Any:
        """The run's environment, as a dm_env, if the run was given it by name."""
        return environment_of(self.config).single(seed)

    def reset(self) -> None:
        """Call it when an episode starts."""
        self._carry, self._episode_step = self._acting.initial_carry, 0
        self._observations = [specs.zeros(self._spec.observation, 1)] * self._spec.frame_stack

    def __call__(self, observation: Tree, reward: float | None = None) -> Tree:
        """Chooses an action. For Atari, `observation` is one frame: the policy keeps the stack."""
        newest = specs.zeros(self._spec.observation, 1)
        specs.write(self._spec.observation, observation, newest, 0, "observation")
        self._observations = [*self._observations[1:], newest]
        key = seeding.key_data(self._seed, seeding.Purpose.POLICY, 0, self._steps)
        numbers = np.array([[self._episode_step, self._index, self._steps, *key]], np.uint32)
        rewards = np.array([reward or 0], np.float32)
        action, _, self._carry = self._acting(
            self._params, self._carry, self._observations, numbers, rewards
        )
        self._steps, self._episode_step = self._steps + 1, self._episode_step + 1
        return trees.map_leaves(lambda leaf: leaf[0], action)


def _rebuilt(config: dict[str, Any]) -> Builder:
    if config["agent"] in agents.NAMES:
        module = agents.named(config["agent"])
        builder = module.BUILDER(module.CONFIG.from_mapping(config["hyperparameters"]))
        made = builder.hyperparameters()
        if all(made.get(name) == value for name, value in config["hyperparameters"].items()):
            return builder
    raise ConfigError(
        f"This run of {config['agent']} used code of your own, which a run directory does not "
        "store. Pass the same builder: load_policy(run_dir, builder) or evaluate(run_dir, "
        "builder), in Python."
    )


def load(run_dir: str | os.PathLike[str], builder: Builder | None = None) -> Stored:
    path = Path(run_dir).expanduser()
    checkpoint = checkpoints.latest(path, warnings.warn)
    if checkpoint is None:
        raise ConfigError(f"{path} holds no checkpoint. Give the --run_dir of a run.")
    stored, config = checkpoint.read("policy"), checkpoint.manifest["config"]
    observation, action, frame_stack = stored["spec"]
    spec = specs.EnvironmentSpec(specs.from_data(observation), specs.from_data(action), frame_stack)
    builder = run_directory.as_stored(builder or _rebuilt(config), str(path)).configure(spec)
    return Stored(builder, spec, stored["params"], config, checkpoint.manifest["actor_steps"])


def load_policy(
    run_dir: str | os.PathLike[str], builder: Builder | None = None, *, seed: int = 0
) -> TrainedPolicy:
    """The policy of the run's latest whole checkpoint. The run may still be going."""
    return TrainedPolicy(load(run_dir, builder), seed)
