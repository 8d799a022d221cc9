"""The environments of gymnax and pgx. Each library is imported when its environment is needed."""

import dataclasses
import inspect
from collections.abc import Collection
from typing import Any

import gymnasium
import numpy as np

from acmelite.environments import jax_start, keywords
from acmelite.environments.jax_factory import Functions, JaxFactory
from acmelite.errors import ConfigError, did_you_mean
from acmelite.experience import Array
from acmelite.system import extras
from acmelite.trees import Tree


def _require_known(library: str, identifier: str, known: Collection[str]) -> None:
    if identifier not in known:
        raise ConfigError(
            f"{library} has no environment {identifier!r}. {did_you_mean(identifier, known)}"
            f"It has: {', '.join(known)}."
        )


def _require_arguments(name: str, env_kwargs: keywords.Keywords, known: Collection[str]) -> None:
    for argument in env_kwargs:
        if argument not in known:
            raise ConfigError(
                f"{name} has no argument {argument!r}. {did_you_mean(argument, known)}Correct "
                f"--env_kwargs. It takes: {', '.join(known) if known else 'none'}."
            )


def _constructor_arguments(environment: object) -> list[str]:
    return list(inspect.signature(type(environment)).parameters)


def _space_of_any(shape: tuple[int, ...], dtype: np.dtype) -> gymnasium.Space:
    """Every array of that shape and type. Networks take it as numbers, and do not scale it."""
    if dtype == bool:  # noqa: E721  It is NumPy's comparison.
        return gymnasium.spaces.Box(0, 1, shape, dtype)
    return gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float32)


def _observation_space(reset: Any) -> gymnasium.Space:
    """From what `reset` returns, as several of gymnax's environments declare another shape."""
    import jax

    _, observation = jax.eval_shape(lambda: reset(jax.random.key(0)))
    return _space_of_any(observation.shape, observation.dtype)


@dataclasses.dataclass
class _FromLibrary(JaxFactory):
    name: str
    identifier: str
    env_kwargs: keywords.Keywords

    def describe(self) -> dict[str, Tree]:
        return super().describe() | keywords.record(self.env_kwargs)


class _Gymnax(_FromLibrary):
    """`env_kwargs` are fields of the environment's `EnvParams`, or arguments of its class."""

    def _environment_and_params(self) -> tuple[Any, Any]:
        gymnax = extras.load("gymnax", self.name, "gymnax")
        _require_known("gymnax", self.identifier, gymnax.registered_envs)
        environment, params = gymnax.make(self.identifier)
        fields = [field.name for field in dataclasses.fields(params)]
        known = [*fields, *_constructor_arguments(environment)]
        _require_arguments(self.name, self.env_kwargs, known)
        changes = {name: value for name, value in self.env_kwargs.items() if name in fields}
        arguments = {name: value for name, value in self.env_kwargs.items() if name not in fields}
        if arguments:
            environment, params = gymnax.make(self.identifier, **arguments)
        return environment, params.replace(**changes)

    def functions(self) -> Functions:
        environment, params = self._environment_and_params()

        def reset(key: Array) -> tuple[Tree, Tree]:
            observation, state = environment.reset_env(key, params)
            return state, observation

        def step(state: Tree, action: Array, key: Array) -> tuple[Tree, Tree, Array, Array, Array]:
            # gymnax's own `step` resets at once, which would lose an episode's last observation.
            observation, state, reward, done, _ = environment.step_env(key, state, action, params)
            is_out_of_time = state.time >= params.max_steps_in_episode
            return state, observation, reward, done & ~is_out_of_time, done & is_out_of_time

        actions = environment.action_space(params)
        if hasattr(actions, "n"):
            action_space: gymnasium.Space = gymnasium.spaces.Discrete(int(actions.n))
        else:
            low = np.full(actions.shape, actions.low, np.float32)
            high = np.full(actions.shape, actions.high, np.float32)
            action_space = gymnasium.spaces.Box(low, high)
        return Functions(reset, step, _observation_space(reset), action_space)


class _Pgx(_FromLibrary):
    """`env_kwargs` are arguments of the game's class."""

    def _game(self) -> Any:
        pgx = extras.load("pgx", self.name, "pgx")
        _require_known("pgx", self.identifier, pgx.available_envs())
        game = pgx.make(self.identifier)
        if game.num_players > 1:
            raise ConfigError(
                f"{self.name} is a game of {game.num_players} players, and acmelite trains only "
                "on pgx's games for one. Use pgx:2048, or one such as pgx:minatar-breakout."
            )
        _require_arguments(self.name, self.env_kwargs, _constructor_arguments(game))
        return type(game)(**self.env_kwargs)

    def functions(self) -> Functions:
        import jax

        game = self._game()

        def reset(key: Array) -> tuple[Tree, Tree]:
            state = game.init(key)
            return state, state.observation

        def step(state: Tree, action: Array, key: Array) -> tuple[Tree, Tree, Array, Array, Array]:
            state = game.step(state, action, key)
            return state, state.observation, state.rewards[0], state.terminated, state.truncated

        def legal_actions(state: Tree) -> Array:
            return state.legal_action_mask

        (action_count,) = jax.eval_shape(lambda: legal_actions(game.init(jax.random.key(0)))).shape
        is_every_action_legal = self.identifier.startswith("minatar")
        return Functions(
            reset,
            step,
            _observation_space(reset),
            gymnasium.spaces.Discrete(action_count),
            None if is_every_action_legal else legal_actions,
        )


_FACTORIES = {"gymnax": _Gymnax, "pgx": _Pgx}
NAMES = tuple(_FACTORIES)


def make(library: str, identifier: str, env_kwargs: keywords.Keywords) -> JaxFactory:
    """Raises at once if the library, the environment or an argument is unknown."""
    import jax  # noqa: F401  So that `as_in_a_run` can set its options.

    factory = _FACTORIES[library](f"{library}:{identifier}", identifier, env_kwargs)
    with jax_start.as_in_a_run():
        factory.functions()
    return factory
