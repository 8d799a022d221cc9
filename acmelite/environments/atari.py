"""Atari games, on the emulators of the Arcade Learning Environment."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent import futures

import numpy as np
from dm_env import specs as dm_specs

from acmelite import specs
from acmelite.config import Config, setting
from acmelite.environments import base, infos
from acmelite.environments.ale import native
from acmelite.environments.ale.emulator import FIRE, Emulator
from acmelite.environments.ale.frames import Frames, Screens
from acmelite.environments.ale.game import FRAME_SKIP, Game, Rules
from acmelite.errors import ConfigError, SpecError
from acmelite.system import activity, interrupts
from acmelite.trees import Tree

_FRAME_STACK = 4
_FRAME_SHAPE = 84, 84
_FILM_SHAPE = 210, 160
# These cartridges need two players. The emulator ends the whole process if asked to load one.
_UNPLAYABLE = frozenset({"combat", "joust", "maze_craze", "warlords"})
# ALE saves the first game's counts of strokes as truth values, and rounds a clock in the second's
# cartridge. A resume replays their actions.
_UNSAVABLE = frozenset({"miniature_golf", "pitfall2"})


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


def _rules(protocol: AtariProtocol, rules_version: int, buttons: list[int]) -> Rules:
    # Under version 1 of the rules, `max_noops` is an exclusive bound.
    noop_choices = protocol.max_noops + 1 if rules_version > 1 else max(protocol.max_noops, 1)
    fires_on_reset = protocol.fire_on_reset and FIRE in buttons
    # Fire is pressed for one frame, which a sticky action may replace.
    holds_fire = fires_on_reset and protocol.sticky_actions > 0 and rules_version > 1
    return Rules(buttons, noop_choices, protocol.max_episode_frames, fires_on_reset, holds_fire)


def _make_games(factory: "Atari", count: int, in_colour: bool) -> tuple[list[Game], Screens]:
    """Also returns their screens, as [2, games, ...]. Each game needs a seed before its steps."""
    from ale_py import roms

    protocol = factory.protocol
    cartridge = str(roms.get_rom_path(factory.game))
    emulators = [Emulator(cartridge, protocol.sticky_actions, in_colour) for _ in range(count)]
    first = emulators[0]
    first.load(seed=0)
    rules = _rules(protocol, factory.rules_version, first.buttons(protocol.full_action_space))
    screens = Screens.blank(count, *first.screen_shape())
    brightness = first.brightness()
    made = [Game(emulators[row], rules, screens.of_game(row), brightness) for row in range(count)]
    return made, screens


class _AtariEnvironments(base.VectorEnvironment):
    def __init__(self, factory: "Atari", indices: range, threads: int) -> None:
        self._indices = indices
        self._name = base.name_of_group(indices)
        self._can_save = factory.game not in _UNSAVABLE
        self._ends_bootstrap_with_life = factory.protocol.terminal_on_life_loss
        with activity.doing(f"building {self._name}"):
            self._games, screens = _make_games(factory, len(indices), in_colour=False)
        first = self._games[0]
        self._frames = Frames(screens, first.brightness, _FRAME_SHAPE)
        self._action_count = len(first.rules.buttons)
        action = dm_specs.DiscreteArray(self._action_count, np.int32)
        frame = dm_specs.Array(_FRAME_SHAPE, np.uint8)
        self.spec = specs.EnvironmentSpec(frame, action, _FRAME_STACK)
        self._threads = min(threads, len(indices)) if factory.native else 1
        # It starts a thread only when it is given work.
        self._helpers = futures.ThreadPoolExecutor(self._threads, thread_name_prefix="emulator")

    def advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> base.VectorStep:
        step = base.VectorStep.starting(None, len(self._games))
        chosen = actions.tolist()
        rows = (row for row in range(len(self._games)) if row in resets or row not in idle)
        waiting = iter(list(rows))  # The threads share it, and each takes the next row.

        def advance_games() -> None:
            for row in waiting:
                self._advance_game(row, chosen[row], resets.get(row), step)

        with activity.doing(f"{'resetting' if resets else 'stepping'} {self._name}"):
            helping = [self._helpers.submit(advance_games) for _ in range(self._threads - 1)]
            advance_games()
            for helper in helping:
                helper.result()
            observation = self._frames.latest()
        last_infos = {row: self._info(row) for row in step.last.nonzero()[0].tolist()}
        return step._replace(observation=observation, infos=last_infos or None)

    def _advance_game(self, row: int, action: int, seed: int | None, step: base.VectorStep) -> None:
        """Fills in that row of `step`, but for its observation."""
        game = self._games[row]
        if seed is not None:
            game.seed(seed)
        elif game.is_over:
            game.step(action)
        elif not 0 <= action < self._action_count:
            raise SpecError(
                f"Environment {self._indices[row]} was given the action {action}, and has the "
                f"actions 0 to {self._action_count - 1}. Correct the policy."
            )
        elif game.has_seed:
            lives = game.emulator.lives()
            step.reward[row] = game.step(action)
            if game.is_over:
                step.last[row] = True
                step.discount[row] = 0 if game.emulator.is_game_over() else 1
            if self._ends_bootstrap_with_life and game.emulator.lives() < lives:
                step.discount[row] = 0

    def _info(self, row: int) -> infos.Info:
        emulator = self._games[row].emulator
        return {"env_id": row, "lives": emulator.lives(), **emulator.frame_numbers()}

    def save_states(self) -> list[Tree] | None:
        return [tuple(game.save()) for game in self._games] if self._can_save else None

    def restore_states(self, states: Sequence[Tree]) -> list[np.ndarray] | str:
        histories = []
        for index, game, state in zip(self._indices, self._games, states, strict=True):
            interrupts.check()
            with activity.doing(f"restoring environment {index}"):
                history = game.restore(state, _FRAME_STACK)
            if history is None:
                return f"the saved state of environment {index} is damaged, or does not fit"
            histories.append(history)
        observations = []
        for screens_by_game in zip(*histories, strict=True):
            for game, screens in zip(self._games, screens_by_game, strict=True):
                game.screens.latest[...] = screens
                game.screens.mark_all_changed()
            observations.append(self._frames.latest())
        return observations

    def close(self) -> None:
        self._helpers.shutdown()


class Atari(base.EnvironmentFactory):
    """An Atari game by its cartridge's name. `make` accepts the other spellings."""

    # Stored runs have their seeds at this period. A seeded reset loads the cartridge again.
    reseed_period = 10_000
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
        self.native = native.library() is not None

    def create(self, indices: range, threads: int = 1) -> base.VectorEnvironment:
        return _AtariEnvironments(self, indices, threads)

    def film(self, seed: int, actions: Iterable[Tree]) -> Iterator[base.Still]:
        (game,), _ = _make_games(self, count=1, in_colour=True)
        *_, height, width, colours = game.screens.latest.shape
        planes = Screens.blank(colours, height, width)  # Each is resized as a game's screen is.
        frames = Frames(planes, game.brightness, _FILM_SHAPE)

        def still(reward: float) -> base.Still:
            planes.earlier[...] = planes.latest
            planes.latest[...] = np.moveaxis(game.screens.latest, -1, 1)
            return base.Still(np.stack(list(frames.latest()), axis=-1), float(reward))

        game.seed(seed)
        yield still(reward=0)
        for action in actions:
            yield still(game.step(int(action)))

    def describe(self) -> dict[str, Tree]:
        fixed = {"frame_skip": FRAME_SKIP, "frame_stack": _FRAME_STACK}
        return super().describe() | {"atari": dataclasses.asdict(self.protocol) | fixed}
