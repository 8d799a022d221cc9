"""Stand-ins for NVIDIA's driver, for JAX's CUDA plugin and for a Ray cluster with GPUs."""

import os

from acmelite.launch.launchers import ray_cluster
from tests.conftest import ROOT

# Like the plugin of JAX 0.6, it raises where it sees no GPU. Otherwise it notes that it was opened.
_PLUGIN = """
import os, pathlib

def initialize():
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        raise RuntimeError("operation cuInit(0) failed: CUDA_ERROR_NO_DEVICE")
    names = "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_PREALLOCATE"
    with (pathlib.Path(__file__).parents[1] / "opened.txt").open("a") as file:
        print(*map(os.environ.get, names), file=file)
"""


class FakeGPUs:
    """Processes that get `variables` find `count` GPUs listed. They still compute on the CPU."""

    def __init__(self, folder, count):
        self._folder = folder / "gpus"
        (self._folder / "jax_plugins").mkdir(parents=True)
        (self._folder / "jax_plugins/fake_cuda.py").write_text(_PLUGIN)
        lines = [f"GPU {index}: Mock 9000 (UUID: GPU-{index})" for index in range(count)]
        self.answer_with(lines)
        self.variables = {
            "PATH": f"{self._folder}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{ROOT}{os.pathsep}{self._folder}",
        }

    def answer_with(self, lines):
        tool = self._folder / "nvidia-smi"
        tool.write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
        tool.chmod(0o755)

    def install(self, monkeypatch):
        """Makes this process find them too."""
        monkeypatch.setenv("PATH", self.variables["PATH"])
        monkeypatch.syspath_prepend(self._folder)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("JAX_PLATFORMS", raising=False)
        return self

    def openings(self):
        """For each process that opened them: the GPUs that it saw, and if it reserved memory."""
        file = self._folder / "opened.txt"
        lines = file.read_text().splitlines() if file.exists() else []
        return sorted((seen, reserves != "false") for seen, reserves in map(str.split, lines))


class FakeCluster(ray_cluster.Cluster):
    """Hosts with these counts of CPUs and GPUs. Other jobs hold `taken_gpus`."""

    def __init__(self, *hosts, taken_gpus=0, variables=None):
        super().__init__(ray=None, variables=variables or {})
        self._hosts, self._taken_gpus = hosts, taken_gpus

    def hosts(self):
        return [ray_cluster.Host(str(i), str(i), *host) for i, host in enumerate(self._hosts)]

    def free(self):
        cpus, gpus = map(sum, zip(*self._hosts, strict=True))
        return cpus, gpus - self._taken_gpus
