"""A run in a process of its own, whose output goes to a file in its folder."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from acmelite.system import interrupts

OUTPUT = "output.txt"

_MOST_LINES_OF_A_CAUSE = 8
# On Linux the run gets SIGTERM, and so saves itself, if its slot is killed. It imports in the
# order of the slot's own path, in front of which `python -c` would put the working directory.
_PRELUDE = """\
import ctypes, signal, sys
sys.path[:] = filter(None, sys.path)
signal.signal(signal.SIGINT, signal.SIG_DFL)
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, 15)
"""


def _stopped_by_signal(code: int) -> bool:
    return any(code in (-number, 128 + number) for number in interrupts.STOP_SIGNALS)


def _cause(output: str, exit_code: int) -> str:
    """The last error in a run's output, on one line."""
    _, found, message = f"\n{output}".rpartition("\nError: ")
    lines = message.strip().splitlines() if found else []
    if not lines:
        return f"It ended with code {exit_code}."
    if len(lines) > _MOST_LINES_OF_A_CAUSE:  # Of a traceback, the two ends say the most.
        lines = [lines[0], lines[-1]]
    return " ".join(lines)


class RunProcess:
    """Runs Python `code`, which gets `arguments`, `variables`, and `given` as its input."""

    def __init__(
        self,
        code: str,
        arguments: Sequence[str],
        run_dir: Path,
        given: bytes = b"",
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._output = run_dir / OUTPUT
        with self._output.open("ab") as output:
            self._output_start = output.tell()
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PRELUDE + code, *arguments],
                env={**os.environ, **(variables or {}), "PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self.pid = self._process.pid
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self._process.stdin:  # Its exit code tells why.
            self._process.stdin.write(given)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> None:
        """Until it ends. If this process is asked to stop, so is the run."""
        while self.is_running() and not interrupts.reason():
            time.sleep(interrupts.POLL_SECONDS)
        self.stop()

    def stop(self) -> None:
        """Returns once the run has saved itself."""
        self._process.terminate()
        self._process.wait()

    def was_killed(self) -> bool:
        return self._process.returncode == -signal.SIGKILL

    def failure(self) -> str | None:
        """After its end: why it failed, or None if it finished."""
        exit_code = self._process.returncode
        if exit_code == 0:
            return None
        if _stopped_by_signal(exit_code):
            interrupts.await_request()  # Then it is the whole program that stops, with no failure.
        output = self._output.read_bytes()[self._output_start :]
        return _cause(output.decode(errors="replace"), exit_code)
