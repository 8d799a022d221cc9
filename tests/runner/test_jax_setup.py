import types

import jax
import numpy as np
import pytest

from acmelite import environments
from acmelite.builder import Policy
from acmelite.errors import ConfigError
from acmelite.kernels import choice
from acmelite.runner import jax_setup
from acmelite.runner.actors.policy import CompiledPolicy
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import identity
from acmelite.system import host
from tests.gpus import FakeGPUs
from tests.probes import PARAMS, Probe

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
    config = identity.describe(Probe(), environment, spec, settings, compute)
    assert config["platform"]["matmul_precision"] == setting


@pytest.mark.skipif(bool(choice.onednn_problem()), reason="needs x86-64 Linux")
def test_only_the_learners_device_must_have_bfloat16(monkeypatch):
    monkeypatch.setattr(host, "has_bfloat16", lambda: False)
    notices = []
    rough = jax_setup.choose(RunSettings(precision="bfloat16"), notices.append)
    assert "act in float32" in notices[0]
    assert jax_setup.for_acting(rough, GPU).precision == "bfloat16"
    with pytest.raises(ConfigError, match="learner runs on the CPU"):
        jax_setup.Compiled("a step", abs, rough, cpu())(1.0)

    seen = []

    class Watched(Probe):
        def make_policy(self, spec):
            policy = super().make_policy(spec)

            def act(*arguments):
                seen.append(choice.current())
                return policy.act(*arguments)

            return Policy(act, policy.initial_carry)

    acting = CompiledPolicy(Watched(), environments.make("CartPole-v1").read_spec(), rough, size=1)
    observations = [np.zeros((1, 4), np.float32)]
    acting(PARAMS, acting.initial_carry, observations, np.zeros((1, 5), np.uint32), np.zeros(1))
    assert seen == [choice.Kernels("onednn", "float32", acting=True)]


@pytest.mark.slow
def test_only_the_learner_opens_the_gpu_and_the_others_start_silently(
    train, command, run_dir, tmp_path
):
    gpus = FakeGPUs(tmp_path, 1)
    flags = "--num_steps=600", "--run_distributed", "--num_actors=1", "--eval_steps=300"
    output = train(*flags, env=gpus.variables).finish()
    evaluate = "-m", "acmelite", "evaluate", run_dir, "--episodes=2"
    output += command(*evaluate, env=gpus.variables).finish()
    assert "Mean return" in output and "Traceback" not in output
    assert [reserves for _, reserves in gpus.openings()] == [False]
