"""Many runs as one program: a coordinator hands each to a free slot, which trains it."""

import collections
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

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


class Slot:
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
                if not process.wait():
                    return None
                if _stopped_by_signal(process.returncode):
                    interrupts.await_request()  # Then it is the sweep that stops, with no failure.
                output.seek(start)
                _, found, message = f"\n{output.read()}".rpartition("\nError: ")
        except OSError as error:
            return str(error)
        lines = message.strip().splitlines() if found else []
        cause = " ".join(lines if len(lines) < 9 else [lines[0], lines[-1]])
        return cause or f"It ended with code {process.returncode}."


def _coordinate(handles: Sequence[launch.Handle], sweep_dir: str, jobs: Sequence[Job]) -> None:
    waiting, running = collections.deque(jobs), dict[int, tuple[Job, launch.Call]]()
    clients, attempts = dict[int, launch.Client](), collections.Counter[str]()
    while (waiting or running) and not interrupts.reason():
        for index, (job, call) in list(running.items()):
            if call.done() and not interrupts.reason():
                del running[index]
                try:
                    launch.report(("ended", job.folder, call.result()))
                except launch.NodeLostError:
                    del clients[index]
                    if attempts[job.folder] < _ATTEMPTS:
                        waiting.appendleft(job)
                    else:
                        launch.report(("ended", job.folder, "Its slot was lost each time."))
        time.sleep(interrupts.POLL_SECONDS)
        for index, slot in enumerate(handles):
            if waiting and index not in running:
                job = waiting.popleft()
                attempts[job.folder] += 1
                clients[index] = clients.get(index) or slot.connect()
                call = clients[index].call("train", sweep_dir, job.folder, job.arguments)
                running[index] = job, call
                launch.report(("started", job.folder, None))
    with activity.doing(f"{SAVING} the runs under way"):
        while not all(call.done() for _, call in running.values()):
            time.sleep(interrupts.POLL_SECONDS)
    interrupts.check()


def run(
    jobs: Sequence[Job],
    settings: SweepSettings,
    needs: slots.Needs,
    read_flags: ReadFlags,
    say: Callable[[str], None],
) -> list[str]:
    """Trains the runs that have not finished. Returns the folders of those that failed."""
    sweep_dir, failed = Path(str(settings.run_dir)).expanduser().absolute(), list[str]()
    if (sweep_dir / run_directory.CONFIG).exists():
        raise ConfigError(f"{sweep_dir} holds a single run. Give the sweep another --run_dir.")
    with contextlib.ExitStack() as stack:
        Ledger(sweep_dir, read_flags)  # Refuses somebody else's sweep.json before a lock is made.
        stack.enter_context(run_directory.claimed(sweep_dir, for_sweep=True))
        ledger = Ledger(sweep_dir, read_flags)
        placed = ledger.place(jobs)
        for job in placed:
            ledger.check_folder(job)
        left = {job.folder: job for job in placed if not ledger.is_done(job)}
        done = len(jobs) - len(left)
        say(f"{len(jobs)} runs in {sweep_dir}, of which {done} have finished.")
        if not left:
            return failed
        ledger.save()

        def on_report(message: tuple[str, str, str | None]) -> None:
            nonlocal done
            kind, folder, error = message
            job, outcome = left[folder], kind
            if kind == "ended":
                done += 1
                error = error or ledger.mismatch(job)
                outcome = f"FAILED: {error}" if error else "finished"
            if error:
                failed.append(folder)
            ledger.record(job, finished=outcome == "finished", error=error)
            say(f"[{done}/{len(jobs)}] {folder}: {outcome}")

        cluster = None
        if settings.launcher == "ray":
            wanted = 1 if isinstance(settings.parallel, str) else settings.parallel
            cpus = max(host.cores(), int(wanted * settings.run_cpus) + 1)
            passed_on = ray_cluster.names_in(settings.ray_variables)
            connection = ray_cluster.connected(settings.ray_address, cpus, passed_on)
            cluster = stack.enter_context(connection)
            resources = slots.on_cluster(settings, needs, len(left), cluster)
        else:
            resources = slots.on_this_machine(settings, needs, len(left))
        program = launch.Program()
        handles = [
            program.add_node(f"slot/{index}", launch.Service(Slot, restartable=True), each)
            for index, each in enumerate(resources)
        ]
        coordinator = launch.Worker(_coordinate, handles, str(sweep_dir), list(left.values()))
        program.add_node("sweep", coordinator, launch.Resources(cpus=0, near_launcher=True))
        supervision = launch.Supervision(
            max_restarts=_ATTEMPTS * len(left), on_report=on_report, on_notice=say
        )
        if cluster:
            ray_launcher.run_on(cluster, program, supervision)
        else:
            launch.run_local(program, supervision)
    return failed
