"""One Atari console of the Arcade Learning Environment, frame by frame."""

import contextlib
import functools
from collections.abc import Callable

import numpy as np

from acmelite.environments.ale import native

NOOP = 0
FIRE = 1


class Emulator:
    """Its other methods work once `load` has been called.

    Attributes:
      act: emulates one frame with that button and that paddle strength, and returns the reward.
        ALE makes the buttons sticky, with a generator that is part of its state.
      reset: starts a new game.
      read_screen: copies the latest frame into an array of `screen_shape`.
    """

    act: Callable[[int, float], int]
    reset: Callable[[], None]
    read_screen: Callable[[np.ndarray], None]

    def __init__(self, cartridge: str, sticky_actions: float, in_colour: bool) -> None:
        """`cartridge` is the path of a ROM."""
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._cartridge = cartridge
        self._in_colour = in_colour
        self._library = native.library()
        self._ale = ale_py.ALEInterface()
        self._ale.setFloat("repeat_action_probability", sticky_actions)
        self.is_game_over: Callable[[], bool] = self._ale.game_over
        self.lives: Callable[[], int] = self._ale.lives
        if self._library is None:
            self.act = self._ale.act
            self.reset = self._ale.reset_game
            self.read_screen = self._ale.getScreenGrayscale
        else:
            address = self._library.address_of(self._ale)
            self.act = functools.partial(self._library.act, address)
            self.reset = functools.partial(self._library.reset_game, address)
            self.read_screen = self._ale.getScreen
        if in_colour:
            self.read_screen = self._ale.getScreenRGB

    def load(self, seed: int) -> None:
        """Switches the console on. Nothing of what it did before is left."""
        self._ale.setInt("random_seed", seed)
        library = self._library
        with library.without_colour_averaging() if library else contextlib.nullcontext():
            self._ale.loadROM(self._cartridge)

    def buttons(self, all_of_them: bool) -> list[int]:
        ale = self._ale
        actions = ale.getLegalActionSet() if all_of_them else ale.getMinimalActionSet()
        return [action.value for action in actions]

    def screen_shape(self) -> tuple[int, ...]:
        height, width = self._ale.getScreenDims()
        return (height, width, 3) if self._in_colour else (height, width)

    def brightness(self) -> np.ndarray:
        """Of each of the 256 values that `read_screen` may give."""
        if self._library is None or self._in_colour:
            return np.arange(256, dtype=np.uint8)
        return self._library.greys(self._ale)

    def frame_numbers(self) -> dict[str, int]:
        return {
            "frame_number": self._ale.getFrameNumber(),
            "episode_frame_number": self._ale.getEpisodeFrameNumber(),
        }

    def save(self) -> bytes:
        """ALE leaves out the button that is held, the screen, and where sprites are drawn next."""
        return self._ale.cloneState(include_rng=True).serialize()

    def restore(self, state: bytes) -> bool:
        """Whether the emulator took the state as it is. If not, it must be loaded again."""
        import ale_py

        try:
            self._ale.restoreState(ale_py.ALEState(state))
        except (SystemError, ValueError, MemoryError):  # What ALE's C++ exceptions turn into.
            return False
        return self.save() == state
