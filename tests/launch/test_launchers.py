import os
import signal
import threading
from typing import NamedTuple

import numpy as np
import psutil
import pytest

from acmelite import launch
from acmelite.errors import ConfigError, NodeError, RunError

BOTH = pytest.mark.parametrize("launcher", [launch.run_inline, launch.run_local])


class Progress(NamedTuple):
    stage: str
    counts: tuple


class Helper:
    def __init__(self, offset):
        self._offset = offset

    def add(self, array):
        return array + self._offset

    def fail(self):
        raise KeyError("lost key")

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def facts(self):
        return facts()

    def close(self):
        pass


def facts():
    names = "JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"
    return [os.environ.get(name) for name in names], len(psutil.Process().net_connections("inet"))


def program_of(work, **options):
    program = launch.Program()
    helpers = program.add_group("helper", [launch.Service(Helper, n, **options) for n in (1, 2)])
    program.add_node("boss", launch.Worker(work, helpers), launch.Resources(accelerator=True))
    return program


@BOTH
def test_a_worker_calls_services_and_its_result_comes_back(launcher):
    def work(helpers):
        shared = launch.share(np.arange(100_000))
        launch.report(("halfway", Progress("adding", (1, 2))))
        return [int(helper.connect().call("add", shared).result()[-1]) for helper in helpers]

    reports = []
    results = launcher(program_of(work), launch.Supervision(on_report=reports.append))
    assert results == {"boss": [100_000, 100_001]}
    assert repr(reports) == repr([("halfway", Progress("adding", (1, 2)))])
    assert type(reports[0][1]) is Progress
    assert not psutil.Process().children()


@BOTH
def test_an_error_names_its_node_and_keeps_its_traceback(launcher):
    program = program_of(lambda helpers: helpers[1].connect().call("fail").result())
    with pytest.raises(NodeError, match=r"(?s)helper/1 failed.*in fail.*lost key"):
        launcher(program)


def test_only_a_node_with_the_accelerator_can_see_it_and_none_opens_a_port(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("JAX_PLATFORMS", "cuda,cpu")
    program = program_of(lambda helpers: (facts(), helpers[0].connect().call("facts").result()))
    assert launch.run_local(program)["boss"] == ((["cuda,cpu", "3"], 0), (["cpu", ""], 0))


def test_a_service_is_replaced_a_bounded_number_of_times():
    def work(helpers):
        while True:
            with pytest.raises(launch.NodeLostError):
                helpers[0].connect().call("die").result()

    notices = []
    supervision = launch.Supervision(max_restarts=2, on_notice=notices.append)
    with pytest.raises(RunError, match=r"helper/0 .* SIGKILL.* used up its 2 restarts"):
        launch.run_local(program_of(work, restartable=True), supervision)
    assert sum("Restarting" in notice for notice in notices) == 2


def test_a_death_is_named_even_if_another_nodes_error_is_heard_first(monkeypatch):
    # On a busy machine, the helper could otherwise be given up before it has died.
    monkeypatch.setattr("acmelite.launch.supervision.supervisor._SERVICE_GRACE_SECONDS", 60)

    class DiesLate(Helper):
        close = Helper.die

    def work(helper):
        helper.connect().call("facts").result()
        raise ConnectionResetError("by peer")

    program = launch.Program()
    helper = program.add_node("replay", launch.Service(DiesLate, 0))
    program.add_node("boss", launch.Worker(work, helper))
    with pytest.raises(NodeError, match=r"(?s)^replay .* SIGKILL.*boss failed.*by peer"):
        launch.run_local(program)


def test_what_cannot_reach_another_process_is_explained():
    lock = threading.Lock()
    with pytest.raises(ConfigError, match="boss cannot be sent"):
        launch.run_local(program_of(lambda _: lock))
