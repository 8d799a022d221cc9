import types

import jax
import pytest

from acmelite.cli import doctor
from acmelite.kernels import plain
from tests.gpus import FakeGPUs


@pytest.mark.slow
def test_it_warns_of_a_gpu_that_jax_cannot_use_and_reserves_no_memory(command, tmp_path):
    gpus = FakeGPUs(tmp_path, 1)
    env = gpus.variables | {"JAX_PLATFORMS": "cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "true"}
    output = command("-m", "acmelite", "doctor", env=env).finish()
    assert "WARNING Devices: JAX cannot use GPU 0: Mock 9000" in output
    assert "acmelite[cuda]" in output and "cuda13" in output
    assert "cores" in output and "ok      Atari" in output
    assert [reserves for _, reserves in gpus.openings()] == [False]


@pytest.mark.parametrize(
    ("error", "verdict", "advice"),
    [
        ("CUDNN_STATUS_EXECUTION_FAILED", "failed", "'nvidia-cudnn-cu12<9.11'"),
        ("RESOURCE_EXHAUSTED: Out of memory", "warning", "no memory free"),
    ],
)
def test_every_device_is_tried_and_the_one_that_fails_is_named(error, verdict, advice, monkeypatch):
    def convolve(device):
        if device.id == 1:
            raise RuntimeError(error)
        return True

    cards = [
        types.SimpleNamespace(platform="gpu", id=index, device_kind=kind)
        for index, kind in enumerate(["NVIDIA A100", "Tesla V100"])
    ]
    monkeypatch.setattr(jax, "local_devices", lambda: cards)
    monkeypatch.setattr(doctor, "_convolves_correctly", convolve)
    found, text = doctor._devices()
    assert found.name.lower() == verdict and advice in text
    assert "GPU 1 (Tesla V100)" in text and "A100" not in text


def test_a_wrong_gradient_of_a_convolution_is_found(monkeypatch):
    cpu, conv2d = jax.devices("cpu")[0], plain.conv2d
    assert doctor._convolves_correctly(cpu)
    monkeypatch.setattr(plain, "conv2d", lambda x, *rest: conv2d(jax.lax.stop_gradient(x), *rest))
    assert not doctor._convolves_correctly(cpu)


def test_a_broken_part_fails_without_hiding_the_others(monkeypatch, capsys):
    checks = {"First": lambda: __import__("no_such_library"), "Machine": doctor._machine}
    monkeypatch.setattr(doctor, "_CHECKS", checks)
    assert doctor.main() == 1
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("FAILED  First: ModuleNotFoundError") and second.startswith("ok")
