"""One game under the rules of play, step by step, and the way back to where it stood.

With the same seed and actions, a game equals one of ALE's own vector interface to the bit.

ALE's saved state is not all that decides the next frames, so a game is not restored from its latest
moment. It is restored from a snapshot that is 64 to 128 steps old, and those steps are played
again. That brings back the button that sticky actions hold, the sprites and the screens.
"""

import collections
import struct
import zlib
from typing import NamedTuple

import numpy as np
import zstandard

from acmelite.environments.ale.emulator import FIRE, NOOP, Emulator
from acmelite.environments.ale.frames import Screens
from acmelite.trees import Tree

FRAME_SKIP = 4
_FULL_STRENGTH = 1.0
# Sticky actions drop a press of this many steps with a chance of 0.25 ** 8, or 1 in 65,536.
_FIRE_STEPS = 2
_SNAPSHOT_STEPS = 64
_BRIEF_HOLD_FRAMES = 32
_LONG_HOLD_FRAMES = 256  # Even sticky actions of 0.95 let one of these through.
_COUNTERS = struct.Struct("<6q")
_LARGEST_SNAPSHOT_BYTES = 1 << 20


class Rules(NamedTuple):
    buttons: list[int]  # For each of the agent's actions.
    noop_choices: int  # A game starts after fewer idle frames than this.
    max_episode_frames: int
    fires_on_reset: bool
    holds_fire: bool  # Whether fire also takes the place of a game's first actions.


class _Counters(NamedTuple):
    """What a game knows beside its emulator."""

    seed: int
    noop_draws: int = 0
    frames: int = 0
    fire_steps_left: int = 0
    is_over: int = 0
    button: int = NOOP  # The latest that was pressed.


class GameState(NamedTuple):
    """Plain data. Its layout is part of the stored format of checkpoints."""

    snapshot: bytes  # Compressed: the counters, then ALE's state unless the game has just its seed.
    actions: bytes  # One for each step since the snapshot.
    checksum: int  # CRC-32 of ALE's state `_SNAPSHOT_STEPS` after the snapshot, if it got so far.


class Game:
    """It takes steps once it has been given a seed, or has been restored.

    Attributes:
      screens: each step draws the two that are to be pooled into these.
      brightness: of each value in `screens`.
      is_over: whether the latest step was a last one. The next then starts a new game.
    """

    def __init__(
        self, emulator: Emulator, rules: Rules, screens: Screens, brightness: np.ndarray
    ) -> None:
        self.emulator = emulator
        self.screens = screens
        self.is_over = False
        self.has_seed = False
        self.rules = rules
        self.brightness = brightness
        self._pressable = sorted({NOOP, *rules.buttons})
        self._older_screen = screens.latest[0]
        self._newer_screen = screens.latest[1]

    def _set_counters(self, counters: _Counters) -> None:
        self._seed = counters.seed
        # NumPy's legacy generator is the Mersenne Twister of C++, with the same seeding.
        self._noop_generator = np.random.RandomState(counters.seed)
        self._noop_generator.randint(2**32, size=counters.noop_draws, dtype=np.uint32)
        self._noop_draws = counters.noop_draws
        self._frames = counters.frames
        self._fire_steps_left = counters.fire_steps_left
        self.is_over = bool(counters.is_over)
        self._button = counters.button

    def _snapshot(self, emulator_state: bytes) -> bytes:
        counters = _Counters(
            self._seed,
            self._noop_draws,
            self._frames,
            self._fire_steps_left,
            self.is_over,
            self._button,
        )
        compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        return compressor.compress(_COUNTERS.pack(*counters) + emulator_state)

    def _record_from(self, snapshot: bytes) -> None:
        self._older_snapshot = snapshot
        self._newer_snapshot: bytes | None = None
        self._actions = bytearray()  # Since the older snapshot.
        self._checksum = 0

    def seed(self, seed: int) -> None:
        """Starts a game that follows from the seed alone."""
        self._set_counters(_Counters(seed))
        self._record_from(self._snapshot(b""))
        self.emulator.load(seed)
        self.has_seed = True
        self._start()

    def _draw_noops(self) -> int:
        """Lemire's method, which GCC's `uniform_int_distribution` uses."""
        choices = self.rules.noop_choices
        while True:
            self._noop_draws += 1
            word = int(self._noop_generator.randint(2**32, dtype=np.uint32))
            noops, remainder = divmod(word * choices, 2**32)
            if remainder >= 2**32 % choices:
                return noops

    def _start(self) -> None:
        emulator = self.emulator
        emulator.reset()
        noops = self._draw_noops()
        if self.rules.fires_on_reset:
            emulator.act(FIRE, _FULL_STRENGTH)
            noops -= 1
        for _ in range(noops):
            emulator.act(NOOP, _FULL_STRENGTH)
            if emulator.is_game_over():
                emulator.reset()
        emulator.read_screen(self._older_screen)
        emulator.read_screen(self._newer_screen)
        self.screens.mark_all_changed()
        self._frames = 0
        self._fire_steps_left = _FIRE_STEPS if self.rules.holds_fire else 0
        self.is_over = False
        self._button = NOOP

    def _play(self, button: int) -> int:
        emulator = self.emulator
        if self._fire_steps_left:
            self._fire_steps_left -= 1
            button = FIRE
        self._button = button
        reward = 0
        for frames_left in reversed(range(FRAME_SKIP)):
            reward += emulator.act(button, _FULL_STRENGTH)
            self._frames += 1
            if emulator.is_game_over() or self._frames >= self.rules.max_episode_frames:
                self._end(has_read_a_screen=frames_left == 0)
                return reward
            if frames_left == 1:
                self.screens.earlier[...] = self.screens.latest
                emulator.read_screen(self._older_screen)
        emulator.read_screen(self._newer_screen)
        return reward

    def _end(self, has_read_a_screen: bool) -> None:
        """As in ALE, a last step shows the frame before it, pooled with what the step has read."""
        self.is_over = True
        if has_read_a_screen:
            older, newer = self.screens.earlier
            is_brighter = self.brightness[older] > self.brightness[newer]
            np.copyto(self._newer_screen, older, where=is_brighter)

    def step(self, action: int) -> int:
        """Returns the reward. After a last step, it starts a new game and ignores the action."""
        if self.is_over:
            self._start()
            action = 0
            reward = 0
        else:
            reward = self._play(self.rules.buttons[action])
        self._actions.append(action)
        if len(self._actions) % _SNAPSHOT_STEPS == 0:
            self._take_snapshot()
        return reward

    def _take_snapshot(self) -> None:
        if self._newer_snapshot is not None:
            self._older_snapshot = self._newer_snapshot
            del self._actions[:_SNAPSHOT_STEPS]
        emulator_state = self.emulator.save()
        self._newer_snapshot = self._snapshot(emulator_state)
        self._checksum = zlib.crc32(emulator_state)

    def save(self) -> GameState:
        return GameState(self._older_snapshot, bytes(self._actions), self._checksum)

    def restore(self, saved: Tree, history: int) -> list[np.ndarray] | None:
        """Undoes `save`, and returns the pair of screens after each of the last `history` steps.

        It returns None if the state is damaged, or does not lead to where the game stood.
        """
        if not isinstance(saved, (list, tuple)) or list(map(type, saved)) != [bytes, bytes, int]:
            return None
        state = GameState(*saved)
        opened = self._opened(state)
        if opened is None:
            return None
        counters, emulator_state = opened
        if not emulator_state:
            self.seed(counters.seed)
            return self._replay(state, history)
        self.emulator.load(counters.seed)
        self.has_seed = True
        # The button that was held is nearly always the latest. The checksum shows if it was not.
        likely = (counters.button, _BRIEF_HOLD_FRAMES)
        others = [(button, _LONG_HOLD_FRAMES) for button in self._pressable]
        for held, frames in [likely, *others]:
            if not self.emulator.restore(emulator_state):
                return None
            self._hold(held, frames)
            self.emulator.restore(emulator_state)
            self._set_counters(counters)
            self._record_from(state.snapshot)
            screens = self._replay(state, history)
            if screens is not None:
                return screens
        return None

    def _opened(self, state: GameState) -> tuple[_Counters, bytes] | None:
        """The snapshot's two parts, if the state is fit to be given to the emulator."""
        try:
            if zstandard.frame_content_size(state.snapshot) > _LARGEST_SNAPSHOT_BYTES:
                return None
            content = zstandard.decompress(state.snapshot)
            counters = _Counters(*_COUNTERS.unpack_from(content))
        except (zstandard.ZstdError, struct.error):
            return None
        # The emulator ends the whole process if it is given a button that does not exist.
        has_known_buttons = counters.button in self._pressable
        has_known_actions = max(state.actions, default=0) < len(self.rules.buttons)
        if not has_known_buttons or not has_known_actions or not 0 <= counters.seed < 2**31:
            return None
        return counters, content[_COUNTERS.size :]

    def _hold(self, button: int, frames: int) -> None:
        """Presses the button until sticky actions have let it through, and sprites are placed."""
        for _ in range(frames):
            self.emulator.act(button, _FULL_STRENGTH)

    def _replay(self, state: GameState, history: int) -> list[np.ndarray] | None:
        screens = collections.deque([self.screens.latest.copy()] * history, history)
        for steps, action in enumerate(state.actions, start=1):
            self.step(action)
            screens.append(self.screens.latest.copy())
            if steps == _SNAPSHOT_STEPS and self._checksum != state.checksum:
                return None
        return list(screens)
