"""Atari games through the Arcade Learning Environment's C++ vector interface."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, cast

import gymnasium
import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs
from acmelite.config import Config, setting
from acmelite.environments import base, infos
from acmelite.errors import ConfigError
from acmelite.system import activity
from acmelite.trees import Tree

FRAME_SKIP = 4
_FRAME_STACK = 4
_SIZE = 84
# Sticky actions drop a press of this many steps with a chance of 0.25 ** 8, or 1 in 65,536.
_FIRE_STEPS = 2
_SCREEN = 210, 160, 3
# These cartridges need two players. The emulator ends the whole process if asked to load one.
_UNPLAYABLE = frozenset({"combat", "joust", "maze_craze", "warlords"})


@dataclasses.dataclass(frozen=True)
class AtariProtocol(Config):
    """The rules of play. Frames are always 84x84 grey, skipped by 4, pooled by 2, stacked by 4."""

    sticky_actions: float = setting(
        0.25, "Chance, per frame, that the previous action repeats.", minimum=0, maximum=1
    )
    max_noops: int = setting(30, "A game starts after up to this many idle frames.", minimum=0)
    max_episode_frames: int = setting(108_000, "A game is cut after this many frames.", minimum=4)
    terminal_on_life_loss: bool = setting(
        False, "Do not bootstrap across a lost life. The game and its logged return go on."
    )
    full_action_space: bool = setting(False, "Offer all 18 actions, not only those of the game.")
    fire_on_reset: bool = setting(False, "Press fire when a game starts.")


def games() -> list[str]:
    """The names of the cartridges, such as `ms_pacman`."""
    from ale_py import roms

    return sorted(set(roms.get_all_rom_ids()) - _UNPLAYABLE)


class _Screens(NamedTuple):
    """What the emulator shows of every game."""

    frames: Tree  # uint8 [games, 1, height, width]
    lives: np.ndarray


class _AtariEnvironments(base.VectorEnvironment):
    def __init__(
        self,
        game: str,
        protocol: AtariProtocol,
        rules_version: int,
        indices: range,
        threads: int,
        shape: tuple[int, ...] = (_SIZE, _SIZE),
    ) -> None:
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._name = base.name_of_group(indices)
        self._size = len(indices)
        self._protocol = protocol
        # The emulator's bound is exclusive. Under version 1 of the rules, so is `max_noops`.
        noop_bound = protocol.max_noops + 1 if rules_version > 1 else protocol.max_noops
        with activity.doing(f"building {self._name}"):
            self._ale = ale_py.AtariVectorEnv(
                game,
                self._size,
                num_threads=min(threads, self._size),
                autoreset_mode="NextStep",
                img_height=shape[0],
                img_width=shape[1],
                grayscale=len(shape) == 2,
                maxpool=True,
                frameskip=FRAME_SKIP,
                stack_num=1,  # The runner stacks, so that each frame travels once.
                repeat_action_probability=protocol.sticky_actions,
                noop_max=noop_bound,
                max_num_frames_per_episode=protocol.max_episode_frames,
                full_action_space=protocol.full_action_space,
                use_fire_reset=protocol.fire_on_reset,
                episodic_life=False,
                life_loss_info=False,
                reward_clipping=False,
            )
        action_space = cast(gymnasium.spaces.Discrete, self._ale.single_action_space)
        action = dm_specs.DiscreteArray(int(action_space.n), np.int32)
        frame = dm_specs.Array(shape, np.uint8)
        self.spec = specs.EnvironmentSpec(frame, action, _FRAME_STACK)
        self._lives: np.ndarray | None = None  # Until the first reset.
        # The emulator presses fire for one frame, which a sticky action may replace.
        may_drop_fire = protocol.fire_on_reset and protocol.sticky_actions > 0
        buttons = self._ale.ale.get_action_set()
        self._fire: int | None = None
        if may_drop_fire and ale_py.Action.FIRE in buttons and rules_version > 1:
            self._fire = buttons.index(ale_py.Action.FIRE)
        self._fire_steps_left = np.zeros(self._size, np.int64)

    def _holding_fire(self, actions: np.ndarray, resets: Collection[int]) -> np.ndarray:
        """Fire takes the place of a game's first actions."""
        held = np.where(self._fire_steps_left > 0, np.full_like(actions, self._fire), actions)
        self._fire_steps_left -= 1
        self._fire_steps_left[list(resets)] = _FIRE_STEPS
        return held

    def advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> base.VectorStep:
        seeds = {row: seed for row, seed in sorted(resets.items()) if seed is not None}
        step = base.VectorStep.starting(None, self._size)
        if self._fire is not None:
            actions = self._holding_fire(actions, resets)
        # The emulator resets a game that is over by itself. Only a seed needs a call to `reset`.
        with activity.doing(f"{'resetting' if seeds else 'stepping'} {self._name}"):
            if self._lives is not None:
                screens, info = self._step(actions, step)
                step = step._replace(infos=infos.of_last_rows(info, step.last))
            elif len(seeds) < self._size:
                self._ale.reset()  # A partial reset needs a full one before it.
            if seeds:
                screens = self._reset(seeds)
        starting = list(resets)
        step.reward[starting] = 0
        step.discount[starting] = 1
        step.last[starting] = False
        self._lives = screens.lives
        return step._replace(observation=screens.frames[:, 0])

    def _step(self, actions: np.ndarray, step: base.VectorStep) -> tuple[_Screens, object]:
        """Steps every game, and fills in `step` but for its observation. Also returns the info."""
        frames, reward, terminated, truncated, info = self._ale.step(actions)
        step.fill(reward, terminated, truncated)
        if self._protocol.terminal_on_life_loss:
            step.discount[info["lives"] < self._lives] = 0
        return _Screens(frames, info["lives"]), info

    def _reset(self, seeds: Mapping[int, int]) -> _Screens:
        """Resets the games in those rows, which must be in order."""
        options = {"reset_mask": np.isin(np.arange(self._size), list(seeds))}
        frames, info = self._ale.reset(seed=np.array(list(seeds.values())), options=options)
        return _Screens(frames, info["lives"])

    def close(self) -> None:
        self._ale.close()


class Atari(base.EnvironmentFactory):
    """An Atari game by its cartridge's name. `make` accepts the other spellings."""

    # A seeded reset reloads the cartridge, which takes as long as 400 steps.
    reseed_period = 10_000
    native = True
    follows_its_seed = True
    rules_version = 2
    steps_per_second = 60 / FRAME_SKIP

    def __init__(self, game: str, protocol: AtariProtocol | None = None) -> None:
        if game not in games():
            raise ConfigError(
                f"There is no Atari cartridge {game!r}. Cartridges are named like 'ms_pacman'; "
                "acmelite.environments.make accepts other spellings."
            )
        self.game = game
        self.protocol = AtariProtocol() if protocol is None else protocol
        self.name = game.title().replace("_", "")

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        return _AtariEnvironments(self.game, self.protocol, self.rules_version, indices, threads)

    def film(self, seed: int, actions: Iterable[Tree]) -> Iterator[base.Still]:
        screen = _AtariEnvironments(
            self.game, self.protocol, self.rules_version, range(1), threads=1, shape=_SCREEN
        )
        return base.film_observations(self.name, screen, seed, actions)

    def describe(self) -> dict[str, Tree]:
        fixed = {"frame_skip": FRAME_SKIP, "frame_stack": _FRAME_STACK}
        return super().describe() | {"atari": dataclasses.asdict(self.protocol) | fixed}
