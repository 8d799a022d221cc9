"""Times whole commands side by side: one runs for a second while the others are suspended."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Sequence

import psutil

_TURN_SECONDS = 1.0


class _Command:
    """Its process starts with its first turn."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.seconds = 0.0
        self._arguments = arguments
        self._process: subprocess.Popen[bytes] | None = None
        self._suspended: list[psutil.Process] = []

    @property
    def has_ended(self) -> bool:
        return self._process is not None and self._process.returncode is not None

    def take_turn(self) -> None:
        start = time.perf_counter()
        if self._process is None:
            self._process = subprocess.Popen(self._arguments)
        self._resume()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_TURN_SECONDS)
        self.seconds += time.perf_counter() - start
        if self._process.returncode is None:
            self._suspend(psutil.Process(self._process.pid))
        elif self._process.returncode != 0:
            sys.exit(f"{' '.join(self._arguments)} ended with code {self._process.returncode}.")

    def _suspend(self, process: psutil.Process) -> None:
        """A parent comes before its children, so that it starts no more of them."""
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
            self._suspended.append(process)
            for child in process.children():
                self._suspend(child)

    def _resume(self) -> None:
        while self._suspended:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._suspended.pop().resume()

    def close(self) -> None:
        self._resume()
        if self._process is not None:
            self._process.terminate()
            self._process.wait()


def seconds_of(commands: Sequence[Sequence[str]]) -> list[float]:
    """The time that each command needed, which is the sum of its turns."""
    with contextlib.ExitStack() as stack:
        timed = [stack.enter_context(contextlib.closing(_Command(each))) for each in commands]
        while unfinished := [command for command in timed if not command.has_ended]:
            for command in unfinished:
                command.take_turn()
        return [command.seconds for command in timed]
