"""A slot holds some of the members, each in a process, and lets one of them train at a time."""

import contextlib
import time
from pathlib import Path

import psutil

from acmelite.runner.steering import bells
from acmelite.runner.storage import population_files
from acmelite.runner.storage.formats import POPULATION
from acmelite.runner.storage.population_files import Turn
from acmelite.sweep.run_process import RunProcess
from acmelite.system import activity, host, interrupts

_CODE = """\
from acmelite.cli.commands import exit_after
from acmelite.system import garbage
with garbage.kept_for_good():
    from acmelite.sweep.population.member_process import train
exit_after(train)
"""
_MEMORY_SECONDS = 2.0  # Between looks at the members' memory, which take some milliseconds each.
_ATTEMPTS = 3  # In one generation, of a member whose process is killed.


def _resident_bytes(process: RunProcess) -> int:
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(process.pid)
        return sum(each.memory_info().rss for each in [parent, *parent.children(recursive=True)])
    return 0


class Slot:
    """`recipe` stays pickled, so that a slot imports no agent."""

    def __init__(self, population: str, recipe: bytes, keeps_members: bool) -> None:
        self._population = Path(population)
        self._recipe = recipe
        self._keeps_members = keeps_members
        self._processes: dict[int, RunProcess] = {}
        self._memory_checked_at = time.monotonic()
        self._bell = bells.Bell()
        self._ports: dict[int, int] = {}  # Of the bells at which members wait for their turn.

    def close(self) -> None:
        self._stop_all_but(None)
        self._bell.close()

    def _stop_all_but(self, member: int | None) -> None:
        """A member that waits has saved itself, and resumes exactly."""
        for other in self._processes.keys() - {member}:
            self._processes.pop(other).stop()

    def _is_short_of_memory(self, member: int) -> bool:
        """False if it has just looked, and the member needs no new process."""
        now = time.monotonic()
        if member in self._processes and now - self._memory_checked_at < _MEMORY_SECONDS:
            return False
        self._memory_checked_at = now
        largest = max(map(_resident_bytes, self._processes.values()), default=0)
        return host.available_memory() < 2 * largest

    def train(self, member: int, turn: Turn, is_last: bool) -> str | None:
        """Until the member has a standing at the turn's end. Returns why it failed, or None."""
        if not (self._population / POPULATION).exists():
            return f"Its host cannot see {self._population}. Put --run_dir on a shared file system."
        if not self._keeps_members or self._is_short_of_memory(member):
            self._stop_all_but(member)
        run_dir = population_files.member_folder(self._population, member)
        try:
            run_dir.mkdir(exist_ok=True)
            population_files.give_turn(run_dir, turn)
            if member in self._ports:
                self._bell.ring(self._ports.pop(member))
            for _ in range(_ATTEMPTS):
                if self._wait_for_standing(member, run_dir, turn.actor_steps, is_last):
                    return None
                process = self._processes.pop(member)
                cause = process.failure()
                if interrupts.reason() or not process.was_killed():
                    break
        except OSError as error:
            return str(error)
        return cause or "It ended without a standing."

    def _wait_for_standing(
        self, member: int, run_dir: Path, actor_steps: int, is_last: bool
    ) -> bool:
        """False if the member's process has ended without one, or was told to."""
        if member not in self._processes or not self._processes[member].is_running():
            arguments = [str(self._population), str(member)]
            variables = {bells.SLOTS_PORT: str(self._bell.port)}
            self._processes[member] = RunProcess(_CODE, arguments, run_dir, self._recipe, variables)
        process = self._processes[member]
        while True:
            if port := self._bell.wait():
                self._ports[member] = port
            goes_on = process.is_running() and not interrupts.reason()
            standing = population_files.read_standing(run_dir, actor_steps)
            if standing or not goes_on:
                break
        if standing is None:
            process.stop()
            return False
        if is_last or standing["diverged"]:
            with activity.doing(f"waiting for member {member} to end", waiting=True):
                self._processes.pop(member).wait()
        return True
