import collections

import pytest

from acmelite.runner.settings import RunSettings
from acmelite.sweep import slots
from acmelite.sweep.settings import SweepSettings
from acmelite.system import host
from tests.gpus import FakeCluster, FakeGPUs


def needs_of(**run):
    return slots.Needs.of([RunSettings(), RunSettings.completed(run)])


@pytest.mark.parametrize(
    ("parallel", "run", "expected"),
    [
        ("auto", {}, ["0", "1", "2", "3", "0", "1"]),
        ("auto", {"run_distributed": True}, ["0", "1", "2", "3"]),
        ("auto", {"learner_hosts": 2}, ["0,1", "2,3"]),
        (2, {"learner_devices": 3}, ["0,1,2", "0,1,2"]),
        (2, {"learner_devices": "all"}, ["0,1,2,3", "0,1,2,3"]),
    ],
)
def test_local_slots_take_the_gpus_in_turn(parallel, run, expected, tmp_path, monkeypatch):
    FakeGPUs(tmp_path, 4).install(monkeypatch)
    monkeypatch.setattr(host, "cores", lambda: 6)
    planned = slots.on_this_machine(SweepSettings("unused", parallel), needs_of(**run), runs=100)
    assert [slot.variables["CUDA_VISIBLE_DEVICES"] for slot in planned] == expected


@pytest.mark.parametrize(
    ("cluster", "sweep", "run", "expected"),
    [
        (FakeCluster((6, 2)), {}, {}, {("0", 0.3333): 6}),
        (FakeCluster((4, 1), (4, 4)), {}, {}, {("0", 0.25): 4, ("1", 1): 4}),
        (FakeCluster((8, 0), (8, 2)), {"parallel": 2}, {}, {("1", 1): 2}),
        (FakeCluster((3, 0), (2, 1)), {}, {}, {("0", 0): 3, ("1", 0.5): 2}),
        (FakeCluster((4, 2), taken_gpus=1), {}, {}, {("0", 0.25): 4}),
        (FakeCluster((8, 0), (8, 4)), {}, {"learner_devices": 2}, {("1", 2): 2}),
        (FakeCluster((8, 4), (8, 4)), {}, {"learner_devices": "all"}, {("0", 4): 1, ("1", 4): 1}),
        (FakeCluster((8, 2)), {"run_gpus": 0.5}, {}, {("0", 0.5): 4}),
        (FakeCluster((2, 2), variables={"JAX_PLATFORMS": "cpu"}), {}, {}, {("0", 0): 2}),
    ],
)
def test_slots_on_a_cluster_share_its_free_gpus(cluster, sweep, run, expected):
    settings = SweepSettings("unused", launcher="ray", ray_address="auto", **sweep)
    planned = dict(enumerate(slots.on_cluster(settings, needs_of(**run), 100, cluster)))
    seats = cluster.assign_hosts(planned)
    placed = collections.Counter((seats[i].identity, slot.gpus) for i, slot in planned.items())
    assert placed == expected
    for slot in planned.values():
        assert slot.accelerator == (slot.gpus > 0)
        assert (slot.variables == {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}) == (0 < slot.gpus < 1)
