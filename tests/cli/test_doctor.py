import os

from acmelite.cli import doctor


def test_it_warns_of_a_gpu_that_jax_cannot_use(command, tmp_path):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: Mock 9000 (UUID: GPU-0)'\n")
    tool.chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "JAX_PLATFORMS": "cpu"}
    output = command("-m", "acmelite", "doctor", env=env).finish()
    assert "WARNING Devices: JAX cannot use GPU 0: Mock 9000" in output
    assert "acmelite[cuda]" in output and "cores" in output and "ok      Atari" in output


def test_a_broken_part_fails_without_hiding_the_others(monkeypatch, capsys):
    checks = {"First": lambda: __import__("no_such_library"), "Machine": doctor._machine}
    monkeypatch.setattr(doctor, "_CHECKS", checks)
    assert doctor.main() == 1
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("FAILED  First: ModuleNotFoundError") and second.startswith("ok")
