"""Plays episodes of an actor in a dm_env environment, as Acme's loop of the same name does."""

import numbers
import time
from collections.abc import Mapping, Sequence
from typing import Protocol

import dm_env
import numpy as np

from acmelite.errors import ConfigError
from acmelite.loggers import Logger
from acmelite.runner.own_loop.agent import Agent
from acmelite.trees import Tree

EpisodeResult = dict[str, float]
"""An episode's figures under Acme's names. Observers and the learner add names of their own."""


class Actor(Protocol):
    """What the loop drives: an `Agent`, its `greedy_actor()`, or an actor of your own."""

    def observe_first(self, timestep: dm_env.TimeStep) -> None: ...

    def select_action(self, observation: Tree) -> Tree: ...

    def observe(self, action: Tree, next_timestep: dm_env.TimeStep) -> None: ...

    def update(self) -> None: ...


class Observer(Protocol):
    """Watches each episode, and adds figures to its result."""

    def observe_first(self, environment: dm_env.Environment, timestep: dm_env.TimeStep) -> None: ...

    def observe(
        self, environment: dm_env.Environment, timestep: dm_env.TimeStep, action: Tree
    ) -> None: ...

    def get_metrics(self) -> Mapping[str, float]: ...


class AcmeLogger(Protocol):
    """A logger in Acme's form, which takes no step count."""

    def write(self, data: EpisodeResult) -> None: ...


def _check_methods(name: str, value: object, methods: Sequence[str], cure: str) -> None:
    missing = [method for method in methods if not callable(getattr(value, method, None))]
    if missing:
        raise ConfigError(f"The {name}, {value!r}, has no method {missing[0]}. {cure}")


def _check_count(name: str, count: int | None) -> None:
    if count is not None and not (isinstance(count, numbers.Integral) and count >= 0):
        raise ConfigError(f"{name}={count!r} is not valid. It must be a whole number, 0 or more.")


class EnvironmentLoop:
    """Steps an actor through whole episodes of an environment.

    Args:
      environment: any dm_env environment.
      actor: an `acmelite.Agent`, its `greedy_actor()`, or anything else with their four methods.
      logger: gets the result of each episode of `run`. It is an `acmelite.loggers.Logger`, of
        which only `write` is called, or a logger in Acme's form, with `write(result)`.
      should_update: whether to call the actor's `update` after every step.
      observers: each has `observe_first(environment, timestep)`, `observe(environment, timestep,
        action)` and `get_metrics()`, whose figures are added to the episode's result.
    """

    def __init__(
        self,
        environment: dm_env.Environment,
        actor: Actor,
        *,
        logger: Logger | AcmeLogger | None = None,
        should_update: bool = True,
        observers: Sequence[Observer] = (),
    ) -> None:
        _check_methods(
            "environment",
            environment,
            ["reset", "step", "observation_spec"],
            "Give a dm_env environment, such as acmelite.environments.make(name).single().",
        )
        _check_methods(
            "actor",
            actor,
            ["observe_first", "select_action", "observe", "update"],
            "Give an acmelite.Agent(builder, spec).",
        )
        if logger is not None:
            _check_methods("logger", logger, ["write"], "Subclass acmelite.loggers.Logger.")
        if not isinstance(observers, Sequence):
            raise ConfigError(f"observers={observers!r} is not valid. Give a list of them.")
        for observer in observers:
            methods = ["observe_first", "observe", "get_metrics"]
            _check_methods("observer", observer, methods, f"It needs {', '.join(methods)}.")
        self._environment = environment
        self._actor = actor
        self._logger = logger
        self._should_update = should_update
        self._observers = list(observers)
        self._episodes = 0
        self._steps = 0

    def run_episode(self) -> EpisodeResult:
        """Plays one episode.

        Returns:
          Its `episode_length`, `episode_return` and `steps_per_second`, this loop's `episodes` and
          `steps` so far, an agent's `learner_steps` and metrics such as `learner/loss`, and the
          observers' figures.
        """
        start = time.perf_counter()
        episode_length = 0
        episode_return = 0.0
        timestep = self._environment.reset()
        self._actor.observe_first(timestep)
        for observer in self._observers:
            observer.observe_first(self._environment, timestep)

        while not timestep.last():
            action = self._actor.select_action(timestep.observation)
            timestep = self._environment.step(action)
            self._actor.observe(action, next_timestep=timestep)
            for observer in self._observers:
                observer.observe(self._environment, timestep, action)
            if self._should_update:
                self._actor.update()
            episode_length += 1
            episode_return += np.asarray(timestep.reward).item()

        self._episodes += 1
        self._steps += episode_length
        result: EpisodeResult = {
            "episode_length": episode_length,
            "episode_return": episode_return,
            "steps_per_second": episode_length / (time.perf_counter() - start),
            "episodes": self._episodes,
            "steps": self._steps,
        }
        if isinstance(self._actor, Agent):
            result["learner_steps"] = self._actor.learner_steps
            for name, value in self._actor.metrics.items():
                result[f"learner/{name}"] = value
        for observer in self._observers:
            result.update(observer.get_metrics())
        return result

    def run(
        self, num_episodes: int | None = None, num_steps: int | None = None
    ) -> list[EpisodeResult]:
        """Plays that many more episodes, or whole episodes until it has taken that many more steps.

        With neither, it goes on until it is interrupted.

        Returns:
          The result of each episode. The logger gets them too, as they come.
        """
        if num_episodes is not None and num_steps is not None:
            raise ConfigError("Give either num_episodes or num_steps, not both.")
        _check_count("num_episodes", num_episodes)
        _check_count("num_steps", num_steps)
        if num_episodes is not None:
            return [self._run_and_log() for _ in range(num_episodes)]
        if num_steps is None:
            while True:
                self._run_and_log()
        last_step = self._steps + num_steps
        results = []
        while self._steps < last_step:
            results.append(self._run_and_log())
        return results

    def _run_and_log(self) -> EpisodeResult:
        result = self.run_episode()
        if isinstance(self._logger, Logger):
            # An agent's own count goes on after it is restored, and a new loop's would not.
            steps = self._actor.actor_steps if isinstance(self._actor, Agent) else self._steps
            self._logger.write(steps, result)
        elif self._logger is not None:
            self._logger.write(result)
        return result
