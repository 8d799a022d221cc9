"""The one interface through which the runner steps environments.

An episode's last observation is a step of its own, as in dm_env. The action chosen on it is not
used: the next step is the first of a new episode. So no observation is ever lost to a reset.
"""

import abc
import contextlib
import copy
import enum
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import dm_env
import numpy as np
from dm_env import specs as dm_specs

from acmelite import config, masks, specs, trees
from acmelite.environments import normalizers
from acmelite.environments.infos import Infos
from acmelite.environments.normalizers import Normalizer, Statistics
from acmelite.environments.true_returns import Outcomes
from acmelite.errors import ConfigError
from acmelite.experience import MaskedObservation
from acmelite.specs import EnvironmentSpec
from acmelite.system import interrupts
from acmelite.trees import Tree


class VectorStep(NamedTuple):
    """One step of each environment. The arrays are new each time."""

    observation: Tree
    reward: np.ndarray  # float64, unclipped
    discount: np.ndarray  # float32: 0 where no value may be bootstrapped
    last: np.ndarray  # bool: the episode is over, by a terminal state or by a limit
    outcomes: Outcomes | None = None  # What to log in place of the sum of an episode's rewards.
    infos: Infos | None = None  # Of the environments whose step is a last one.

    @classmethod
    def starting(cls, observation: Tree, size: int) -> "VectorStep":
        """The step with which episodes start. Its arrays are there to be filled in."""
        return cls(observation, np.zeros(size), np.ones(size, np.float32), np.zeros(size, bool))

    def fill(self, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> None:
        """Writes what a vector environment with Gymnasium's interface returned."""
        self.reward[:] = reward
        self.discount[terminated] = 0
        self.last[:] = terminated | truncated


class Still(NamedTuple):
    """One step of a video."""

    picture: np.ndarray  # uint8
    reward: float


class NormalizerStates(NamedTuple):
    now: list[normalizers.State]
    before_seeded_reset: list[normalizers.State]  # A replay of the actions starts from these.


class MaskSource(enum.Enum):
    """How an environment gives its action masks."""

    OBSERVATION = f"in observation[{masks.KEY!r}]"
    METHOD = f"through {masks.METHOD}()"
    INFO = f"in info[{masks.KEY!r}]"
    STATE = "in its state"


class VectorEnvironment(abc.ABC):
    """Several environments that step together."""

    spec: EnvironmentSpec

    @abc.abstractmethod
    def advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep:
        """Steps every environment once.

        Args:
          actions: a tree of [size, ...] arrays.
          resets: the environments that start an episode instead, each with its seed or None. An
            environment gets None only after a last step.
          idle: environments whose results nobody reads until they are reset with a seed.
        """

    def try_advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep | str:
        """Like `advance`, but it returns the text of an error, for actions that may be illegal."""
        try:
            return self.advance(actions, resets, idle)
        except Exception as error:
            interrupts.check()  # A timeout is no fault of the actions.
            return repr(error)

    def latest_info(self, row: int) -> Mapping[str, object]:
        """What came with that environment's latest observation."""
        return {}

    def has_mask_method(self) -> bool:
        return False

    def call_mask_method(self, rows: Sequence[int]) -> list[Tree]:
        """What `action_masks()` returns in each of those environments."""
        raise NotImplementedError

    def save_states(self) -> list[Tree] | None:
        """The state of each environment as plain data, or None if they cannot give it."""
        return None

    def restore_states(self, states: Sequence[Tree]) -> Tree:
        """Undoes `save_states` and returns the observations, or a text that says why it cannot.

        With a `frame_stack` above 1, it returns a list of that many, from the oldest to the latest.
        """
        raise NotImplementedError

    def find_normalizers(self) -> list[Normalizer]:
        """The wrappers that keep running statistics."""
        return []

    def save_normalizers(self) -> NormalizerStates | None:
        """None if there are no normalisers."""
        return None

    def restore_normalizers(self, states: Sequence[normalizers.State]) -> None:
        normalizers.restore(self.find_normalizers(), states)

    def adopt_statistics(self, statistics: Statistics) -> None:
        normalizers.adopt(self.find_normalizers(), statistics)

    @abc.abstractmethod
    def close(self) -> None: ...


class EnvironmentFactory(abc.ABC):
    """Makes environments, in whichever process needs them."""

    name: str

    reseed_period: int | None = None
    """The first episode to start after each multiple of this many steps gets a seed of its own.

    A resumed run replays an environment's actions from there. None: only the first episode does.
    """

    native: bool = False
    """Whether groups may step on separate threads, and gain by it."""

    steps_per_second: float = 30.0
    """The pace of a video."""

    perfect_score: float | None = None
    """The return of a perfect game, if there is such a thing."""

    follows_its_seed: bool = False
    """Whether seed and actions are known to decide everything. If not, a run tests it."""

    is_found_by_name: bool = False
    """Whether `environments.make(name)` finds it, although it holds a user's own functions."""

    notice: str | None = None
    """What a user who named this environment may not expect."""

    rules_version: int = 1
    """Counts the corrections to how the environment behaves. A run keeps the one it began with."""

    uses_action_masks: bool = True
    """Whether the environments' action masks, if they have any, come with their observations."""

    mask_source: MaskSource | None = None
    """After `read_spec`: how the environments give action masks, whether they are used or not."""

    @abc.abstractmethod
    def create(self, indices: range, threads: int = 1) -> VectorEnvironment:
        """Makes the run's environments of those numbers. `threads` must not change results."""

    def describe(self) -> dict[str, Tree]:
        """What decides the environment's behaviour, as JSON for `config.json`."""
        if self.rules_version == 1:
            return {"name": self.name}
        return {"name": self.name, "rules_version": self.rules_version}

    def resuming(self, described: Mapping[str, Tree]) -> "EnvironmentFactory":
        """The factory with the rules of a stored run, given that run's record of its environment.

        A run that has recorded no action masks was trained without them, and goes on so.
        """
        factory = copy.copy(self)
        if described["name"] == self.name:
            factory.rules_version = min(described.get("rules_version", 1), self.rules_version)
        return factory if masks.KEY in described else factory.without_action_masks()

    def without_action_masks(self) -> "EnvironmentFactory":
        """The factory whose agents may take any action, whatever the environment's masks say."""
        factory = copy.copy(self)
        factory.uses_action_masks = False
        return factory

    def frozen(self, statistics: Statistics) -> "EnvironmentFactory":
        """For evaluation: its normalisers have a run's statistics, and do not update them."""
        return self

    def read_spec(self) -> EnvironmentSpec:
        environment = self.create(range(1))
        environment.close()
        return environment.spec

    def single(self, seed: int = 0) -> dm_env.Environment:
        """One environment as the agent meets it in training, to play a loaded policy in."""
        return _Single(self.create(range(1)), seed)

    def film(self, seed: int, actions: Iterable[Tree]) -> Iterator[Still]:
        """Plays an episode again. Gives each step's picture, with its reward."""
        return film_observations(self.name, self.create(range(1)), seed, actions)


def film_observations(
    name: str, environment: VectorEnvironment, seed: int, actions: Iterable[Tree]
) -> Iterator[Still]:
    """Plays an episode in `environment`, and takes the first image of each observation."""
    with contextlib.closing(environment):
        leaves = trees.leaves(environment.spec.observation)
        images = [index for index, spec in enumerate(leaves) if specs.is_image(spec)]
        if not images:
            raise ConfigError(
                f"{name} cannot be filmed: it has no image among its observations, and no "
                "rgb_array among its render modes. Leave out --video."
            )

        def still_of(step: VectorStep) -> Still:
            return Still(trees.leaves(step.observation)[images[0]][0], float(step.reward[0]))

        first = environment.advance(specs.zeros(environment.spec.action, 1), {0: seed})
        yield still_of(first)._replace(reward=0.0)
        for action in actions:
            batch = trees.map_leaves(lambda leaf: np.array([leaf]), action)
            yield still_of(environment.advance(batch, {}))


def _without_origin(spec: dm_specs.Array) -> dm_specs.Array:
    """The spec for values that are converted already, so that nobody converts them again."""
    if getattr(spec, "origin", None) is None:
        return spec
    return copy.copy(spec).standing_for(None)


class _Single(dm_env.Environment):
    """A vector of one environment, with dm_env's interface."""

    def __init__(self, vector: VectorEnvironment, seed: int) -> None:
        self._vector = vector
        self._seeds = np.random.default_rng(seed)
        self._ended = True

    def _advance(self, action: Tree, resets: Mapping[int, int]) -> VectorStep:
        """Steps the vector, and returns its step without the leading axis."""
        actions = trees.map_leaves(
            lambda spec, value: np.asarray(value, spec.dtype)[None],
            self._vector.spec.action,
            action,
        )
        batch = self._vector.advance(actions, resets)._replace(outcomes=None, infos=None)
        step = trees.map_leaves(lambda leaf: leaf[0], batch)
        self._ended = bool(step.last)
        return step

    def reset(self) -> dm_env.TimeStep:
        action = trees.map_leaves(lambda spec: spec.generate_value(), self.action_spec())
        step = self._advance(action, {0: int(self._seeds.integers(2**31))})
        return dm_env.restart(step.observation)

    def step(self, action: Tree) -> dm_env.TimeStep:
        if self._ended:
            return self.reset()
        step = self._advance(action, {})
        kind = dm_env.StepType.LAST if step.last else dm_env.StepType.MID
        return dm_env.TimeStep(kind, step.reward, step.discount, step.observation)

    def observation_spec(self) -> Tree:
        spec = self._vector.spec
        if spec.frame_stack == 1:
            return trees.map_leaves(_without_origin, spec.observation)
        own = masks.without(spec.observation)
        frame = specs.Frame(own.shape, own.dtype)
        frame.frame_stack = spec.frame_stack
        return frame if spec.action_mask is None else MaskedObservation(frame, spec.action_mask)

    def action_spec(self) -> Tree:
        return trees.map_leaves(_without_origin, self._vector.spec.action)

    def close(self) -> None:
        self._vector.close()


def name_of(make: Callable[..., object], given: str | None = None) -> str:
    """The name that the user gave to environments from `make`, or else that function's."""
    if given:
        return given
    return str(config.name_of(make)).replace("<lambda>", "environment")


def name_of_group(indices: range) -> str:
    return f"environments {indices[0]}-{indices[-1]}"
