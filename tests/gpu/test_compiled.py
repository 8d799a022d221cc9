"""The agents' programs, as XLA compiles them for an A100. None of this needs a GPU."""

import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelite import agents, environments
from acmelite.agents import impala, wrappers
from acmelite.agents.presets import version_0_1
from acmelite.kernels import fast
from acmelite.networks import indexing
from acmelite.runner.training import device_frames
from tests import exhaustive, jax_toys
from tests.agents.test_presets import Camera
from tests.gpu import checks, programs

pytestmark = pytest.mark.gpu_compile


@pytest.fixture(autouse=True)
def _compiler():
    programs.a100()


class Case(NamedTuple):
    agent: str
    preset: str
    environment: str

    def __str__(self):
        return "-".join(self)

    def configured(self):
        """The builder and the spec."""
        if self.environment == "camera":
            spec = environments.from_gymnasium(Camera).read_spec()
        else:
            spec = environments.make(self.environment).read_spec()
        module = agents.named(self.agent)
        return module.BUILDER(module.PRESETS[self.preset]).configure(spec), spec


def usual_environment(agent):
    """PPO's presets are for Atari too, which takes far more memory than its default task."""
    return "Pong" if agent == "ppo" else agents.named(agent).ENV_NAME


EVERY_PRESET = [
    Case(agent, preset, usual_environment(agent))
    for agent in agents.NAMES
    for preset in agents.named(agent).PRESETS
    if not preset.endswith(version_0_1.SUFFIX)
]
OTHER_SPACES = [
    Case("ppo", "workstation", "Pendulum-v1"),
    Case("sac", "cluster", "camera"),
    Case("d4pg", "cluster", "camera"),
]
ONE_PER_FAMILY = [
    case
    for case in EVERY_PRESET
    if case.preset == "workstation" and case.agent in ("impala", "r2d2", "d4pg", "sad_aux")
]
LARGEST_BATCHES = [case for case in EVERY_PRESET if case.preset in ("cluster", "paper_deep")]


@pytest.mark.parametrize(
    "case", exhaustive.all_but(ONE_PER_FAMILY, EVERY_PRESET + OTHER_SPACES), ids=str
)
def test_the_learners_step_suits_a_gpu(case):
    builder, spec = case.configured()
    assert not checks.faults(lambda: programs.learner_step(builder, spec), has_state=True)


def test_the_fused_loop_suits_a_gpu():
    builder = impala.IMPALABuilder().configure(jax_toys.WALK.read_spec())
    faults = checks.faults(lambda: programs.fused_loop(builder, jax_toys.WALK), has_state=True)
    # Pages are written by scatters. With unique indices, those need no sort.
    assert not [fault for fault in faults if "unique_indices=true" not in fault]


def test_frames_on_the_device_are_written_in_place_and_gathered_cleanly():
    frames = [jax.ShapeDtypeStruct((100_000, 20, 84, 84), np.uint8)]
    pages, content = np.zeros(8, np.int32), [np.zeros((8, 20, 84, 84), np.uint8)]
    written = programs.function(device_frames.write_pages, frames, pages, content, donate=(0,))
    assert written.memory_analysis().temp_size_in_bytes < 2**24
    assert " sort(" not in written.as_text() and " while(" not in written.as_text()
    addresses = [np.zeros((512, 4), np.int32)] * 2
    assert not checks.faults(
        lambda: programs.function(device_frames.read_steps, frames, addresses), has_state=False
    )


@pytest.mark.parametrize("case", exhaustive.all_but(LARGEST_BATCHES[:1], LARGEST_BATCHES), ids=str)
def test_central_inference_suits_a_gpu(case):
    builder, spec = case.configured()
    assert not checks.faults(lambda: programs.central_inference(builder, spec), has_state=False)


def test_the_wrappers_suit_a_gpu():
    inner, spec = Case("dqn", "workstation", "CartPole-v1").configured()
    builder = wrappers.NormalizeObservations(wrappers.RandomNetworkDistillation(inner))
    builder = builder.configure(spec)
    assert not checks.faults(lambda: programs.learner_step(builder, spec), has_state=True)


# The tests below show that each check can fail.

MATRIX = np.zeros((64, 512), np.float32)


def calls_python(x):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


def prints(x):
    jax.debug.print("{}", x[0, 0])
    return x + 1


def calls_onednn(x):
    return fast.dense(x, x)


def scatters(x):
    return x.at[jnp.arange(64), x.argmax(axis=1)].add(x[:, 0], unique_indices=True)


def computes_in_float64(x):
    with jax.enable_x64(True):
        return jnp.sin(x.astype(jnp.float64)).astype(jnp.float32)


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        (calls_python, "host callback"),
        (prints, "host callback"),
        (calls_onednn, "CPU kernel.*onednn"),
        (jnp.sort, "a sort of 32768 elements"),
        (scatters, "a scatter of 32768 elements"),
        (computes_in_float64, "float64"),
    ],
)
def test_a_faulty_function_is_found(code, fault):
    (found,) = checks.faults(lambda: programs.function(code, MATRIX), has_state=False)
    assert re.search(fault, found)


def test_a_call_of_any_other_library_is_found(monkeypatch):
    monkeypatch.setattr(checks, "_GPU_LIBRARIES", ("__cublas$",))
    images = np.zeros((8, 16, 16, 16), np.float32)

    def convolves(x):
        return jax.lax.conv(x, x[:, :, :3, :3], (1, 1), "SAME")

    (found,) = checks.faults(lambda: programs.function(convolves, images), has_state=False)
    assert "It calls __cudnn$" in found


def test_a_state_that_is_not_donated_is_found():
    assert not checks.faults(
        lambda: programs.function(jnp.sin, MATRIX, donate=(0,)), has_state=True
    )
    (found,) = checks.faults(lambda: programs.function(jnp.sin, MATRIX), has_state=True)
    assert found == "Only 0 of the state's 131072 bytes are donated."


def test_a_program_that_the_card_cannot_hold_is_found():
    def outer_product(x):
        return x[:, None] * x

    vector = np.zeros(2**17, np.float32)
    (found,) = checks.faults(lambda: programs.function(outer_product, vector), has_state=False)
    assert found == "It needs 68.7 GB of memory, and has 59.3 GB."


def test_the_gradient_of_a_gather_in_a_loss_is_found(monkeypatch):
    """XLA sorts for that scatter only with deterministic operations, so these are in force."""
    monkeypatch.setattr(impala.networks, "pick", indexing.by_gather)
    builder, spec = Case("impala", "workstation", "CartPole-v1").configured()
    found = checks.faults(lambda: programs.learner_step(builder, spec), has_state=True)
    assert any("a sort of 640 elements" in fault for fault in found)
