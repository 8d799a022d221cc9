"""Many runs as one program: a coordinator hands each to a free slot, which trains it."""

import collections
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from acmelite import launch
from acmelite.errors import ConfigError
from acmelite.launch.launchers import ray_cluster, ray_launcher
from acmelite.launch.supervision.supervisor import SAVING
from acmelite.runner.storage import run_directory
from acmelite.runner.storage.formats import SWEEP
from acmelite.sweep import slots
from acmelite.sweep.ledger import Job, Ledger, ReadFlags
from acmelite.sweep.settings import SweepSettings
from acmelite.system import activity, host, interrupts

OUTPUT = "output.txt"

_ATTEMPTS = 3  # Of a run whose slot is lost under it.
_MOST_LINES_OF_A_CAUSE = 8
# On Linux the run gets SIGTERM, and so saves itself, if its slot is killed. It imports in the
# order of the sweep's own path, in front of which `python -c` would put the working directory.
_TRAIN = """\
import ctypes, signal, sys
sys.path[:] = filter(None, sys.path)
signal.signal(signal.SIGINT, signal.SIG_DFL)
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, 15)
from acmelite.cli.commands import main
main()
"""


def _stopped_by_signal(code: int) -> bool:
    return any(code in (-number, 128 + number) for number in interrupts.STOP_SIGNALS)


class Started(NamedTuple):
    folder: str


class Ended(NamedTuple):
    folder: str
    error: str | None  # None if the run finished.


def _cause(output: str, exit_code: int) -> str:
    """The last error in a run's output, on one line."""
    _, found, message = f"\n{output}".rpartition("\nError: ")
    lines = message.strip().splitlines() if found else []
    if not lines:
        return f"It ended with code {exit_code}."
    if len(lines) > _MOST_LINES_OF_A_CAUSE:  # Of a traceback, the two ends say the most.
        lines = [lines[0], lines[-1]]
    return " ".join(lines)


class Slot:
    """Trains one run at a time, each in a process of its own."""

    def close(self) -> None:
        pass

    def train(self, sweep_dir: str, folder: str, arguments: Sequence[str]) -> str | None:
        """Returns why the run failed, or None."""
        if not Path(sweep_dir, SWEEP).exists():
            return f"Its host cannot see {sweep_dir}. Put --run_dir on a shared file system."
        run_dir = Path(sweep_dir, folder)
        try:
            run_dir.mkdir(parents=True, exist_ok=True)
            with (run_dir / OUTPUT).open("a+", errors="replace") as output:
                start = output.tell()
                process = subprocess.Popen(
                    [sys.executable, "-c", _TRAIN, "train", *arguments, f"--run_dir={run_dir}"],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    stdout=output,
                    stderr=subprocess.STDOUT,
                )
                while process.poll() is None and not interrupts.reason():
                    time.sleep(interrupts.POLL_SECONDS)
                process.terminate()
                exit_code = process.wait()
                if exit_code == 0:
                    return None
                if _stopped_by_signal(exit_code):
                    interrupts.await_request()  # Then it is the sweep that stops, with no failure.
                output.seek(start)
                return _cause(output.read(), exit_code)
        except OSError as error:
            return str(error)


class _Running(NamedTuple):
    job: Job
    call: launch.Call


class _Dispatcher:
    """The jobs that wait, and the one that each slot is training."""

    def __init__(
        self, handles: Sequence[launch.Handle], sweep_dir: str, jobs: Sequence[Job]
    ) -> None:
        self.waiting = collections.deque(jobs)
        self.running: dict[int, _Running] = {}  # By the slot's index.
        self._handles = handles
        self._sweep_dir = sweep_dir
        self._clients: dict[int, launch.Client] = {}
        self._attempts = collections.Counter[str]()

    def fill_free_slots(self) -> None:
        for index, handle in enumerate(self._handles):
            if index in self.running or not self.waiting:
                continue
            job = self.waiting.popleft()
            self._attempts[job.folder] += 1
            if index not in self._clients:
                self._clients[index] = handle.connect()
            call = self._clients[index].call("train", self._sweep_dir, job.folder, job.arguments)
            self.running[index] = _Running(job, call)
            launch.report(Started(job.folder))

    def collect_ended_runs(self) -> None:
        for index, (job, call) in list(self.running.items()):
            if not call.done() or interrupts.reason():
                continue
            del self.running[index]
            try:
                launch.report(Ended(job.folder, call.result()))
            except launch.NodeLostError:
                del self._clients[index]
                if self._attempts[job.folder] < _ATTEMPTS:
                    self.waiting.appendleft(job)
                else:
                    launch.report(Ended(job.folder, "Its slot was lost each time."))


def _coordinate(handles: Sequence[launch.Handle], sweep_dir: str, jobs: Sequence[Job]) -> None:
    dispatcher = _Dispatcher(handles, sweep_dir, jobs)
    while (dispatcher.waiting or dispatcher.running) and not interrupts.reason():
        dispatcher.collect_ended_runs()
        time.sleep(interrupts.POLL_SECONDS)
        dispatcher.fill_free_slots()
    with activity.doing(f"{SAVING} the runs under way"):
        while not all(running.call.done() for running in dispatcher.running.values()):
            time.sleep(interrupts.POLL_SECONDS)
    interrupts.check()


class _Tally:
    """In the launching process: records and prints each run's start and end."""

    def __init__(
        self, ledger: Ledger, left: Sequence[Job], job_count: int, say: Callable[[str], None]
    ) -> None:
        self.failed: list[str] = []
        self._ledger = ledger
        self._jobs = {job.folder: job for job in left}
        self._job_count = job_count
        self._ended_count = job_count - len(left)
        self._say = say

    def on_report(self, event: Started | Ended) -> None:
        job = self._jobs[event.folder]
        if isinstance(event, Started):
            self._ledger.record(job, finished=False, error=None)
            outcome = "started"
        else:
            self._ended_count += 1
            error = event.error if event.error else self._ledger.mismatch(job)
            self._ledger.record(job, finished=error is None, error=error)
            outcome = f"FAILED: {error}" if error else "finished"
            if error:
                self.failed.append(job.folder)
        self._say(f"[{self._ended_count}/{self._job_count}] {job.folder}: {outcome}")


def _program(
    resources: Sequence[launch.Resources], sweep_dir: Path, jobs: Sequence[Job]
) -> launch.Program:
    program = launch.Program()
    handles = [
        program.add_node(f"slot/{index}", launch.Service(Slot, restartable=True), each)
        for index, each in enumerate(resources)
    ]
    coordinator = launch.Worker(_coordinate, handles, str(sweep_dir), jobs)
    program.add_node("sweep", coordinator, launch.Resources(cpus=0, near_launcher=True))
    return program


def _launch(
    jobs: Sequence[Job],
    sweep_dir: Path,
    settings: SweepSettings,
    needs: slots.Needs,
    supervision: launch.Supervision,
) -> None:
    if settings.launcher == "local":
        resources = slots.on_this_machine(settings, needs, len(jobs))
        launch.run_local(_program(resources, sweep_dir, jobs), supervision)
        return
    at_once = 1 if isinstance(settings.parallel, str) else settings.parallel
    cpus = max(host.cores(), int(at_once * settings.run_cpus) + 1)
    variables = ray_cluster.names_in(settings.ray_variables)
    with ray_cluster.connected(settings.ray_address, cpus, variables) as cluster:
        resources = slots.on_cluster(settings, needs, len(jobs), cluster)
        ray_launcher.run_on(cluster, _program(resources, sweep_dir, jobs), supervision)


def run(
    jobs: Sequence[Job],
    settings: SweepSettings,
    needs: slots.Needs,
    read_flags: ReadFlags,
    say: Callable[[str], None],
) -> list[str]:
    """Trains the runs that have not finished. Returns the folders of those that failed."""
    sweep_dir = Path(str(settings.run_dir)).expanduser().absolute()
    if (sweep_dir / run_directory.CONFIG).exists():
        raise ConfigError(f"{sweep_dir} holds a single run. Give the sweep another --run_dir.")
    Ledger(sweep_dir, read_flags)  # Refuses somebody else's sweep.json before a lock is made.
    with run_directory.claimed(sweep_dir, for_sweep=True):
        ledger = Ledger(sweep_dir, read_flags)
        placed = ledger.place(jobs)
        for job in placed:
            ledger.check_folder(job)
        left = [job for job in placed if not ledger.is_done(job)]
        say(f"{len(jobs)} runs in {sweep_dir}, of which {len(jobs) - len(left)} have finished.")
        if not left:
            return []
        ledger.save()
        tally = _Tally(ledger, left, len(jobs), say)
        supervision = launch.Supervision(
            max_restarts=_ATTEMPTS * len(left), on_report=tally.on_report, on_notice=say
        )
        _launch(left, sweep_dir, settings, needs, supervision)
    return tally.failed
