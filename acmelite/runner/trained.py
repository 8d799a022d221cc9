"""A trained policy, loaded from a run directory."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from acmelite import agents, environments, seeding, specs, trees
from acmelite.builder import Builder
from acmelite.errors import ConfigError
from acmelite.runner import checkpoints, compute
from acmelite.runner.acting import Acting
from acmelite.runner.settings import RunSettings
from acmelite.trees import Tree


class TrainedPolicy:
    """Acts as in the run's last environment, where a ladder of rates explores least.

    `params` are its parameters, and `config` is the run's.
    """

    def __init__(
        self,
        builder: Builder,
        spec: specs.EnvironmentSpec,
        params: Tree,
        config: dict[str, Any],
        seed: int,
    ) -> None:
        self.params, self.config, self._spec, self._seed = params, config, spec, seed
        how = compute.choose(RunSettings(), lambda _: None)
        compute.start(how)
        self._acting = Acting(builder, spec, how, size=1)
        self._params, self._steps = self._acting.load(params), 0
        self._index = builder.make_rollout().num_environments - 1
        self.reset()

    def environment(self, seed: int = 0) -> Any:
        """The run's environment, as a dm_env, if the run was given it by name."""
        described = self.config["environment"]
        rules = described.get("atari")
        protocol = rules and environments.AtariProtocol.from_mapping(rules)
        return environments.make(described["name"], protocol).single(seed)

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
        "store. Pass the same builder: load_policy(run_dir, builder)."
    )


def load_policy(
    run_dir: str | os.PathLike[str], builder: Builder | None = None, *, seed: int = 0
) -> TrainedPolicy:
    """The policy of the run's latest whole checkpoint. The run may still be going."""
    path = Path(run_dir).expanduser()
    checkpoint = checkpoints.latest(path, warnings.warn)
    if checkpoint is None:
        raise ConfigError(f"{path} holds no checkpoint. Give the --run_dir of a run.")
    stored, config = checkpoint.read("policy"), checkpoint.manifest["config"]
    observation, action, frame_stack = stored["spec"]
    spec = specs.EnvironmentSpec(specs.from_data(observation), specs.from_data(action), frame_stack)
    builder = (builder or _rebuilt(config)).configure(spec)
    return TrainedPolicy(builder, spec, stored["params"], config, seed)
