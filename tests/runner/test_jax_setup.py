import types

import jax
import numpy as np
import pytest

from acmelite import environments
from acmelite.runner import jax_setup
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import run_directory
from tests.probes import Probe

GPU = types.SimpleNamespace(platform="gpu")


def compute_of(**settings):
    return jax_setup.choose(RunSettings(**settings), print)


def cpu():
    return jax.devices("cpu")[0]


def test_a_gpu_gets_deterministic_operations_unless_they_are_turned_off():
    assert jax_setup.compiler_options(compute_of(), GPU) == {"xla_gpu_deterministic_ops": True}
    assert jax_setup.compiler_options(compute_of(deterministic_ops=False), GPU) == {}
    assert jax_setup.compiler_options(compute_of(), cpu()) == {}


@pytest.mark.parametrize(
    ("setting", "in_program"),
    [("auto", "DEFAULT"), ("tensorfloat32", "HIGH"), ("float32", "HIGHEST")],
)
def test_the_matmul_precision_reaches_the_program_and_the_config(setting, in_program):
    settings = RunSettings(matmul_precision=setting)
    compute = jax_setup.choose(settings, print)
    with jax_setup.tracing(compute, cpu()):
        program = jax.jit(lambda x: x @ x).lower(np.eye(2, dtype=np.float32)).as_text()
    assert f"precision = [{in_program}, {in_program}]" in program
    assert jax.config.jax_default_matmul_precision is None

    environment = environments.make("CartPole-v1")
    spec = environment.read_spec()
    config = run_directory.describe(Probe(), environment, spec, settings, compute)
    assert config["platform"]["matmul_precision"] == setting
