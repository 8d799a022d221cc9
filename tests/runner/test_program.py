import pytest

from acmelite import launch
from acmelite.errors import ConfigError
from acmelite.runner import program
from acmelite.runner.settings import RunSettings
from tests.gpus import FakeCluster, FakeGPUs


def resources_of(cluster=None, say=pytest.fail, **settings):
    completed = RunSettings.completed({"run_distributed": True, **settings})
    return program._resources(completed, program.Site(launch.run_local, cluster), say)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"learner_hosts": 3}, ["0", "1", "2"]),
        ({"learner_hosts": 2, "learner_devices": "all"}, ["0,1", "2,3"]),
        ({"inference": "central"}, ["0", "3"]),
        ({"inference": "central", "learner_devices": "all"}, ["0,1,2,3", "3"]),
    ],
)
def test_local_nodes_spread_over_the_gpus(settings, expected, tmp_path, monkeypatch):
    FakeGPUs(tmp_path, 4).install(monkeypatch)
    nodes = resources_of(**settings).values()
    assert [node.variables["CUDA_VISIBLE_DEVICES"] for node in nodes] == expected


def test_more_hosts_than_gpus_are_refused_unless_they_use_the_cpu(tmp_path, monkeypatch):
    FakeGPUs(tmp_path, 1).install(monkeypatch)
    with pytest.raises(ConfigError, match=r"needs 2 GPUs.*offers 1"):
        resources_of(learner_hosts=2)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert not resources_of(learner_hosts=2)["learner"].variables


@pytest.mark.slow
def test_each_local_host_of_a_learner_opens_its_own_gpu(train, tmp_path):
    gpus = FakeGPUs(tmp_path, 2)
    train("--num_steps=100", "--learner_hosts=2", "--num_actors=1", env=gpus.variables).finish()
    assert gpus.openings() == [("0", False), ("1", False)]


@pytest.mark.parametrize(
    ("gpus", "hosts", "expected"),
    [
        ([1], 1, [0.75, 0.25]),
        ([1, 1], 2, [0.75, 1, 0.25]),
        ([4, 1], 1, [4, 1]),
        ([5], 2, [2, 2, 1]),
    ],
)
def test_central_inference_on_a_cluster_gets_a_gpu_or_a_share(gpus, hosts, expected):
    cluster = FakeCluster(*((8, count) for count in gpus))
    nodes = resources_of(cluster, inference="central", learner_devices="all", learner_hosts=hosts)
    assert [node.gpus for node in nodes.values()] == expected
    assert nodes["inference"].accelerator and all(cluster.assign_hosts(nodes).values())


def test_central_inference_without_a_gpu_says_why():
    notices = []
    resources_of(FakeCluster((8, 4)), notices.append, inference="central", learner_devices="all")
    assert "takes all 4 GPUs" in notices[0] and "--learner_devices=3" in notices[0]
