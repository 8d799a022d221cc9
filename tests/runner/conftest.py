import functools

import pytest

import acmelite
from acmelite.agents.impala import IMPALABuilder, IMPALAConfig
from tests.commands import result

# Two slices per batch, so that the learner's threads are at stake too.
TASKS = {
    "cartpole": ("tests.toys:Moody-v0", 12_000, {"slice_size": 4}),
    "pong": (
        "Pong",
        640,
        {"group_size": 1, "unroll_length": 10, "batch_size": 2, "slice_size": 1},
    ),
}


class Task:
    def __init__(self, name, folder):
        self._environment, self.steps, self._config = TASKS[name]
        self._folder = folder
        settings = {"env_name": self._environment, "num_steps": self.steps, **self._config}
        self.flags = [f"--{key}={value}" for key, value in settings.items()]

    def run(self, run_dir, **settings):
        builder = IMPALABuilder(IMPALAConfig(**self._config))
        settings = {"num_steps": self.steps} | settings
        acmelite.run(builder, self._environment, run_dir=run_dir, **settings)
        return result(run_dir)

    @functools.cached_property
    def undisturbed(self):
        """The result in a single process."""
        return self.run(self._folder)


@pytest.fixture(scope="session")
def tasks(tmp_path_factory):
    return {name: Task(name, tmp_path_factory.mktemp(name)) for name in TASKS}


@pytest.fixture(params=["cartpole", pytest.param("pong", marks=pytest.mark.slow)])
def task(request, tasks):
    return tasks[request.param]


@pytest.fixture
def cartpole(tasks):
    return tasks["cartpole"]
