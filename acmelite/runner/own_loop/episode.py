"""A policy's way through the episodes of one environment, and the order of the user's calls."""

from typing import NamedTuple

import dm_env
import numpy as np

from acmelite import specs
from acmelite.errors import ConfigError
from acmelite.runner.actors.policy import CompiledPolicy, Decision, pack_counters
from acmelite.runner.own_loop import conversions
from acmelite.runner.own_loop.conversions import Step
from acmelite.trees import Tree


class Position(NamedTuple):
    """Where a policy stands in an episode. Every array is [1, ...]."""

    observations: list[Tree]  # The latest `frame_stack`, oldest first.
    reward: float  # Earned on the way to the newest observation.
    episode_step: int
    is_last: bool
    carry: Tree
    decision: Decision | None  # Once an action has been selected here.


class EpisodeTracker:
    """Follows the calls of an `Actor`. A call that it refuses changes nothing."""

    def __init__(self, spec: specs.EnvironmentSpec, acting: CompiledPolicy) -> None:
        self._spec = spec
        self._acting = acting
        self.position: Position | None = None

    def _within_episode(self, call: str) -> Position:
        if self.position is None:
            raise ConfigError(
                f"{call} was called before any episode began. First call "
                "observe_first(environment.reset())."
            )
        if self.position.is_last:
            raise ConfigError(
                f"{call} was called after the episode's last timestep. Begin the next episode "
                "with observe_first(environment.reset())."
            )
        return self.position

    def check_first(self, timestep: dm_env.TimeStep) -> Step:
        """For `observe_first`, which may come at any time."""
        step = conversions.read_timestep(self._spec, timestep)
        if not step.first:
            raise ConfigError(
                "observe_first() takes the timestep that environment.reset() returns. Pass later "
                "ones to observe(action, next_timestep)."
            )
        return step

    def begin(self, step: Step) -> None:
        earlier = [specs.zeros(self._spec.observation, 1)] * (self._spec.frame_stack - 1)
        self.position = Position(
            observations=[*earlier, step.observation],
            reward=0.0,
            episode_step=0,
            is_last=False,
            carry=self._acting.initial_carry,
            decision=None,
        )

    def decide(
        self, params: Tree, environment_index: int, environment_step: int, keys: np.ndarray
    ) -> Decision:
        """What the policy makes of the newest observation. The position stays as it is."""
        position = self.position
        assert position is not None
        counters = pack_counters(position.episode_step, environment_index, environment_step, keys)
        reward = np.array([position.reward], np.float32)
        return self._acting(params, position.carry, position.observations, counters, reward)

    def check_observation(self, observation: Tree) -> Position:
        """For `select_action`."""
        position = self._within_episode("select_action()")
        if position.decision is not None:
            raise ConfigError(
                "select_action() was called twice. In between, call observe(action, "
                "next_timestep): it is how the policy learns what came of its action."
            )
        given = conversions.read_observation(self._spec, observation)
        if not conversions.are_equal(given, position.observations[-1]):
            raise ConfigError(
                "select_action() was given another observation than the one last observed. Pass "
                "timestep.observation. To change observations, wrap the environment."
            )
        return position

    def select(self, position: Position, decision: Decision) -> Tree:
        """Notes the decision, and returns its action for the environment."""
        self.position = position._replace(decision=decision)
        return conversions.action_for_environment(self._spec, decision.action)

    def check_next(self, timestep: dm_env.TimeStep) -> tuple[Position, Decision, Step]:
        """For `observe`."""
        position = self._within_episode("observe()")
        step = conversions.read_timestep(self._spec, timestep)
        if step.first:
            raise ConfigError(
                "observe() was given an episode's first timestep. Pass that to observe_first()."
            )
        if position.decision is None:
            raise ConfigError(
                "observe() was called without select_action(). Call that before every step, even "
                "if you then take another action: the policy must see each observation."
            )
        return position, position.decision, step

    def advance(self, position: Position, decision: Decision, step: Step) -> None:
        self.position = Position(
            observations=[*position.observations[1:], step.observation],
            reward=step.reward,
            episode_step=position.episode_step + 1,
            is_last=step.last,
            carry=decision.carry,
            decision=None,
        )
