"""A scheduler signals every process of a job, in no particular order."""

import contextlib
import os
import signal
import threading
import time

import pytest

from acmelite import launch
from acmelite.errors import Interrupted, RunError
from acmelite.system import interrupts


@pytest.fixture(autouse=True)
def _hearing_hangups():
    """Under nohup, acmelite goes on ignoring SIGHUP, and a test that sends it would never end."""
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, inherited)


class Echo:
    def echo(self, value):
        return value

    def close(self):
        pass


def save_when_stopped(keeper, actor, ending):
    keeper, actor = keeper.connect(), actor.connect()
    keeper.call("echo", 0).result()
    actor.call("echo", 0).result()
    launch.report("ready")
    while not interrupts.reason():
        time.sleep(0.01)
    if ending == "a simulator's process ends too":
        raise EOFError
    time.sleep(0.3)
    last_step = keeper.call("echo", "saved")
    while not last_step.done():
        time.sleep(0.01)
    launch.report(last_step.result())
    try:
        interrupts.check()
    finally:
        if ending == "the disk is full":
            raise RunError("Cannot write.")


class Job:
    def __init__(self, work, *arguments, on_ready):
        self._program = launch.Program()
        keeper = self._program.add_node("keeper", launch.Service(Echo))
        actor = self._program.add_node("actor", launch.Service(Echo, restartable=True))
        self._program.add_node("learner", launch.Worker(work, keeper, actor, *arguments))
        self._on_ready, self._timer = on_ready, None
        self.processes, self.reports, self.notices = {}, [], []

    def _on_report(self, message):
        self.reports.append(message)
        if message == "ready":
            self._timer = self._on_ready(self.processes)

    def run(self):
        supervision = launch.Supervision(
            slow_seconds=100,
            on_report=self._on_report,
            on_notice=self.notices.append,
            on_processes=self.processes.update,
        )
        with interrupts.handling_signals():  # The program may end before the last signal comes.
            try:
                return launch.run_local(self._program, supervision)
            finally:
                if self._timer:
                    self._timer.join()


def to_everything(number):
    def send(processes):
        for pid in processes.values():
            os.kill(pid, number)
        timer = threading.Timer(0.2, os.kill, [os.getpid(), number])
        timer.start()
        return timer

    return send


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_services_stay_until_the_worker_has_saved_and_none_is_restarted(number):
    job = Job(save_when_stopped, "clean", on_ready=to_everything(number))
    with pytest.raises(Interrupted) as stop:
        job.run()
    assert stop.value.code == 128 + number
    assert job.reports == ["ready", "saved"] and job.notices == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "outcome"),
    [("a simulator's process ends too", Interrupted), ("the disk is full", RunError)],
)
def test_only_a_failure_to_save_outranks_the_signal(ending, outcome):
    job = Job(save_when_stopped, ending, on_ready=to_everything(signal.SIGTERM))
    with pytest.raises((Interrupted, RunError)) as stop:
        job.run()
    assert stop.type is outcome


@pytest.mark.slow
def test_a_service_that_alone_is_signalled_is_replaced():
    def work(_, actor):
        client = actor.connect()
        client.call("echo", 0).result()
        launch.report("ready")
        with contextlib.suppress(launch.NodeLostError):
            while client.call("echo", True).result():
                time.sleep(0.05)
        while True:
            with contextlib.suppress(launch.NodeLostError):
                return actor.connect().call("echo", "again").result()

    job = Job(work, on_ready=lambda processes: os.kill(processes["actor"], signal.SIGTERM))
    assert job.run() == {"learner": "again"}
    assert "was stopped by SIGTERM. Restarting it" in job.notices[0]


@pytest.mark.parametrize(
    ("second", "later", "hurries"),
    [(signal.SIGINT, 0.4, True), (signal.SIGINT, 0, False), (signal.SIGTERM, 0.4, False)],
)
def test_only_a_further_ctrl_c_cuts_the_saving_short(second, later, hurries):
    with interrupts.handling_signals():
        signal.raise_signal(signal.SIGINT)
        time.sleep(later)
        signal.raise_signal(second)
        assert interrupts.is_hurried() == hurries
