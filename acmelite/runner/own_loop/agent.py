"""An agent for a loop of your own: Acme's actor interface over a run's replay and learner."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

import dm_env
import numpy as np
from dm_env import specs as dm_specs

from acmelite import masks, seeding, specs, trees
from acmelite.builder import Builder
from acmelite.environments import EnvironmentFactory
from acmelite.errors import ConfigError
from acmelite.experience import Records
from acmelite.runner import action_masks, arguments, jax_setup
from acmelite.runner.actors.policy import CompiledPolicy, Decision, greedy_builder
from acmelite.runner.experiment import Experiment
from acmelite.runner.own_loop import conversions, saving
from acmelite.runner.own_loop.episode import EpisodeTracker
from acmelite.runner.own_loop.training import InlineTrainer
from acmelite.runner.planning import limits, table_checks
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import identity
from acmelite.trees import Tree


class _UsersEnvironment(EnvironmentFactory):
    """Stands in a checkpoint's config for the environment, which the agent never sees."""

    name = "the environment of your own loop"

    def create(self, indices: range, threads: int = 1) -> NoReturn:
        raise ConfigError("An Agent makes no environments. Your loop steps its own.")


def _check_spec(spec: specs.EnvironmentSpec) -> None:
    leaves = trees.leaves(spec[:2]) if isinstance(spec, specs.EnvironmentSpec) else [spec]
    if not all(isinstance(leaf, dm_specs.Array) for leaf in leaves):
        raise ConfigError(
            f"Agent() needs the environment's spec second, not {spec!r}. Make it with "
            "acmelite.specs.make_environment_spec(environment)."
        )


def _make_experiment(
    builder: Builder, spec: specs.EnvironmentSpec, seed: int, num_steps: int | None
) -> Experiment:
    # The schedule counts as free, because the user's calls decide when the learner steps.
    settings = RunSettings(seed=seed, schedule="free", prefetch=0, checkpoint_replay="always")
    if num_steps is not None:
        settings = dataclasses.replace(settings, num_steps=num_steps)
        builder = builder.lasting(settings.num_steps)
    limits.check_settings(builder, settings)
    builder = table_checks.configure(builder, spec, settings).builder
    compute = jax_setup.choose(settings, notify=lambda text: None)
    environment = _UsersEnvironment()
    config = identity.describe(builder, environment, spec, settings, compute)
    return Experiment(builder, environment, spec, settings, compute, config)


class _Learned(NamedTuple):
    """What a greedy actor reads from its agent at each step."""

    params: Tree
    actor_steps: int


class Agent:
    """An agent that your own loop steps through one dm_env environment, as in Acme.

    Each episode is `observe_first`, and then `select_action`, `observe` and `update` at every
    step. The same seed and the same calls give the same bits.

    Args:
      builder: the agent, such as `DQNBuilder()`.
      spec: from `acmelite.specs.make_environment_spec(environment)`.
      seed: decides the initial parameters, exploration and replay's draws.
      num_steps: the length of the builder's schedules, in steps of the environment. It does not
        stop the agent.
    """

    def __init__(
        self,
        builder: Builder,
        spec: specs.EnvironmentSpec,
        seed: int = 0,
        *,
        num_steps: int | None = None,
    ) -> None:
        arguments.check_builder(builder, "Agent()")
        _check_spec(spec)
        if spec.action_mask is not None and not builder.obeys_action_masks:
            warnings.warn(action_masks.disobedience(builder), stacklevel=2)
            spec = spec.without_action_mask()
        self._spec = spec
        self._experiment = _make_experiment(builder, spec, seed, num_steps)
        jax_setup.start(self._experiment.compute)
        self._num_environments = self._experiment.builder.make_rollout().num_environments
        self._acting = CompiledPolicy(
            self._experiment.builder, spec, self._experiment.compute, size=1
        )
        self._training = InlineTrainer(self._experiment, self._acting)
        self._tracker = EpisodeTracker(spec, self._acting)
        self._episodes_begun = 0

    @property
    def actor_steps(self) -> int:
        """How many steps of the environment it has observed."""
        return self._training.trainer.progress.actor_steps

    @property
    def learner_steps(self) -> int:
        """How many batches it has learned from."""
        return self._training.trainer.progress.learner_steps

    @property
    def metrics(self) -> dict[str, float]:
        """Every metric of the latest learner step, by name. Empty until there has been one."""
        return dict(self._training.trainer.pipeline.metrics)

    @property
    def params(self) -> Tree:
        """The policy's parameters, as NumPy arrays."""
        return self._training.trainer.learning.params()

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        """Begins an episode. One that is under way ends here, as if a time limit had cut it."""
        step = self._tracker.check_first(timestep)
        records = self._training.records
        position = self._tracker.position
        if position is not None and position.episode_step == 0:
            # The previous episode has no step, so this one takes its place.
            records[-1] = records[-1]._replace(observation=step.observation)
        else:
            # As in a run, the record that starts an episode holds what the policy made of the
            # previous one's last observation. A first priority needs that value to bootstrap.
            if position is None:
                carry = self._acting.initial_carry
                blank = self._acting.record(self._training.params())
                action, extras = specs.zeros((blank.action, blank.extras), 1)
            else:
                carry = position.carry
                action, extras, _ = self._decide()
                records[-1] = records[-1]._replace(last=np.ones(1, bool))
            records.append(self._record(carry, action, extras, step, episode_step=0))
            self._episodes_begun += 1
        self._tracker.begin(step)
        self._training.store_if_due()

    def select_action(self, observation: Tree) -> Tree:
        """The action for the observation last observed, with exploration."""
        position = self._tracker.check_observation(observation)
        return self._tracker.select(position, self._decide())

    def observe(self, action: Tree, next_timestep: dm_env.TimeStep) -> None:
        """Stores the action that was taken, and what came of it. It never waits."""
        position, decision, step = self._tracker.check_next(next_timestep)
        taken = self._action_to_store(action, decision)
        episode_step = position.episode_step + 1
        record = self._record(position.carry, taken, decision.extras, step, episode_step)
        self._training.records.append(record)
        self._tracker.advance(position, decision, step)
        self._training.trainer.progress.actor_steps += 1
        self._training.store_if_due()

    def update(self, wait: bool = False) -> None:
        """Takes the learner steps that the experience so far pays for, which may be none.

        `wait` is Acme's argument, and has no effect: the steps are always taken before it returns.
        """
        self._training.learn()

    def greedy_actor(self) -> "GreedyActor":
        """An actor that plays the newest parameters without exploring, and stores nothing."""
        return GreedyActor(
            self._spec,
            self._greedy_acting,
            self._experiment.settings.seed,
            self._num_environments,
            lambda: _Learned(self._training.params(), self.actor_steps),
        )

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Saves the learner, replay and the episode under way. The folder keeps two saves."""
        path = Path(directory).expanduser()
        position = self._tracker.position
        saving.save(path, self._experiment, self._training, position, self._episodes_begun)

    def restore(self, directory: str | os.PathLike[str]) -> None:
        """Becomes the agent last saved there, with its seed. If that fails, nothing changes.

        Raises:
          ConfigError: if the saved agent had another builder or another spec.
        """
        path = Path(directory).expanduser()
        checkpoint = saving.find(path)
        config = checkpoint.manifest["config"]
        seed = config["seed"]
        spec = self._spec
        acting = self._acting
        current = self._experiment.config | {"seed": seed}
        if spec.action_mask is not None and masks.KEY not in config["environment"]:
            warnings.warn(f"The agent in {path} had no action masks, and goes on so.", stacklevel=2)
            spec = spec.without_action_mask()
            acting = CompiledPolicy(
                self._experiment.builder, spec, self._experiment.compute, size=1
            )
            current["environment"] = dict(current["environment"])
            del current["environment"][masks.KEY]
        experiment = dataclasses.replace(
            self._experiment,
            spec=spec,
            settings=dataclasses.replace(self._experiment.settings, seed=seed),
            config=current,
        )
        restored = saving.restore(path, checkpoint, experiment, acting)
        if acting is not self._acting:
            vars(self).pop("_greedy_acting", None)
        self._spec = spec
        self._acting = acting
        self._tracker = EpisodeTracker(spec, acting)
        self._experiment = experiment
        self._training = restored.training
        self._tracker.position = restored.position
        self._episodes_begun = restored.episodes_begun

    @functools.cached_property
    def _greedy_acting(self) -> CompiledPolicy:
        greedy = greedy_builder(self._experiment.builder)
        return CompiledPolicy(greedy, self._spec, self._experiment.compute, size=1)

    def _decide(self) -> Decision:
        """Episodes take turns at being each of the environments that the config speaks of.

        A ladder of exploration rates is thus climbed once every so many episodes. The policy is
        told the step that each of those environments would have reached in a run.
        """
        environment_index = (self._episodes_begun - 1) % self._num_environments
        environment_step = self.actor_steps // self._num_environments
        records_so_far = self.actor_steps + self._episodes_begun
        seed = self._experiment.settings.seed
        keys = seeding.key_data(seed, seeding.Purpose.POLICY, [0], records_so_far)
        return self._tracker.decide(
            self._training.params(), environment_index, environment_step, keys
        )

    def _action_to_store(self, action: Tree, decision: Decision) -> Tree:
        offered = conversions.action_for_environment(self._spec, decision.action)
        if conversions.are_equal(action, offered):
            return decision.action  # As in a run, replay gets it as it was before any clipping.
        given = conversions.read_action(self._spec, action)
        if conversions.are_equal(given, conversions.read_action(self._spec, offered)):
            return decision.action  # Only its form differs, as a list does from an array.
        # Extras that give first priorities may be a little off. Others go into the loss.
        feeds = self._training.trainer.store.live_feeds
        if trees.leaves(decision.extras) and not all(feed.priority for feed in feeds):
            raise ConfigError(
                f"observe() was given the action {action!r}, but the agent selected {offered!r}. "
                f"{self._experiment.builder.name} learns from what its policy recorded with that "
                "action, such as its probability. Pass the selected one, and change it in a "
                "wrapper of the environment."
            )
        if any(feed.adder.observes_last_action_and_reward for feed in feeds):
            raise ConfigError(
                f"observe() was given the action {action!r}, but the agent selected {offered!r}, "
                "and its network would take that for its last action. Pass the selected one."
            )
        return given

    def _record(
        self, carry: Tree, action: Tree, extras: Tree, step: conversions.Step, episode_step: int
    ) -> Records:
        return Records(
            carry=self._acting.recorded(carry),
            action=action,
            extras=extras,
            observation=step.observation,
            reward=np.array([step.reward], np.float32),
            discount=np.array([step.discount], np.float32),
            episode_step=np.array([episode_step], np.int32),
            last=np.array([step.last]),
        )


class GreedyActor:
    """What `Agent.greedy_actor` returns. It has its own episode, so it never disturbs training."""

    def __init__(
        self,
        spec: specs.EnvironmentSpec,
        acting: CompiledPolicy,
        seed: int,
        num_environments: int,
        learned: Callable[[], _Learned],
    ) -> None:
        self._tracker = EpisodeTracker(spec, acting)
        self._seed = seeding.integer(seed, seeding.Purpose.EVALUATION)
        self._num_environments = num_environments
        self._learned = learned
        self._steps = 0

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self._tracker.begin(self._tracker.check_first(timestep))

    def select_action(self, observation: Tree) -> Tree:
        position = self._tracker.check_observation(observation)
        params, actor_steps = self._learned()
        keys = seeding.key_data(self._seed, seeding.Purpose.POLICY, [0], self._steps)
        # As in a run's evaluation, it is the last environment, which explores least.
        count = self._num_environments
        decision = self._tracker.decide(params, count - 1, actor_steps // count, keys)
        return self._tracker.select(position, decision)

    def observe(self, action: Tree, next_timestep: dm_env.TimeStep) -> None:
        position, decision, step = self._tracker.check_next(next_timestep)
        self._tracker.advance(position, decision, step)
        self._steps += 1

    def update(self, wait: bool = False) -> None:
        """Does nothing, as it does not learn."""
