import pytest

from acmelite.system import accelerators
from tests.gpus import FakeGPUs


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (None, ["0", "1", "2"]),
        ("2, 0", ["2", "0"]),
        ("GPU-a1,-1,2", ["GPU-a1"]),
        ("", []),
        ("NoDevFiles", []),
    ],
)
def test_the_visible_gpus_are_those_that_cuda_would_see(variable, expected, tmp_path, monkeypatch):
    FakeGPUs(tmp_path, 3).install(monkeypatch)
    if variable is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert accelerators.visible_gpus() == expected


def test_a_partitioned_gpu_counts_as_its_instances(tmp_path, monkeypatch):
    instances = [f"  MIG 3g.20gb Device {index}: (UUID: MIG-{index}a)" for index in range(2)]
    FakeGPUs(tmp_path, 1).install(monkeypatch).answer_with(["GPU 0: A (UUID: GPU-0)", *instances])
    assert accelerators.visible_gpus() == ["MIG-0a", "MIG-1a"]
