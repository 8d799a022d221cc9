import ctypes
import dataclasses
import subprocess
import sys

import jax
import pytest

from acmelite.errors import ConfigError
from acmelite.kernels import choice, ffi, self_check
from acmelite.runner import jax_setup
from acmelite.runner.settings import RunSettings

pytestmark = pytest.mark.skipif(bool(choice.onednn_problem()), reason="needs x86-64 Linux")

CRASH = "import os; os._exit(139)"


@pytest.fixture
def before_the_check(monkeypatch, tmp_path):
    """Runs code in the check's process first, on an installation that was never checked."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = self_check._SCRIPT
    return lambda code: monkeypatch.setattr(self_check, "_SCRIPT", f"{code}\n{script}")


@pytest.mark.parametrize(("offered", "stated"), [((0, 3), (0, 3)), ((0, 99), (0, 5))])
def test_the_handler_never_claims_a_version_that_it_does_not_implement(offered, stated):
    metadata = ffi._Metadata()
    frame = ffi._CallFrame(
        extension=ctypes.pointer(ffi._Extension(metadata=ctypes.pointer(metadata))),
        api=ctypes.pointer(ffi._Api(version=ffi._Version(0, None, *offered))),
    )
    ffi._describe(frame)
    assert (metadata.version.major, metadata.version.minor) == stated


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (CRASH, "ended with code 139"),
        pytest.param(
            "from acmelite.kernels import ffi; ffi.MAJOR_VERSION = 7",
            "self-check failed",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "from acmelite.kernels import fast; fast.dense = lambda x, w: 2 * x @ w.T",
            "disagree",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_run_whose_kernels_fail_says_so_and_uses_plain_jax(fault, cause, before_the_check):
    before_the_check(fault)
    notices = []
    assert jax_setup.choose(RunSettings(), notices.append).cpu_kernels == "xla"
    assert "use XLA, which is slower" in notices[0] and cause in notices[0]
    with pytest.raises(ConfigError, match="--kernels=xla"):
        jax_setup.choose(RunSettings(kernels="onednn"), print)


def test_a_host_with_another_installation_makes_its_own_check(before_the_check):
    before_the_check(CRASH)
    compute = jax_setup.Compute("onednn", "float32", 1, True, {}, checked_installation="another")
    cpu = jax.devices("cpu")[0]
    with pytest.warns(match="use XLA"), jax_setup.tracing(compute, cpu):
        assert choice.current().library == "xla"
    checked = dataclasses.replace(compute, checked_installation=self_check.installation())
    with jax_setup.tracing(checked, cpu):
        assert choice.current().library == "onednn"


@pytest.mark.slow
def test_a_pass_is_remembered_and_the_caller_does_not_start_jax(before_the_check):
    script = """
from jax._src import xla_bridge
from acmelite.runner import jax_setup, settings
print(jax_setup.choose(settings.RunSettings(), print).cpu_kernels)
print(xla_bridge.backends_are_initialized())
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["onednn", "False"]
    before_the_check(CRASH)
    assert jax_setup.choose(RunSettings(), print).cpu_kernels == "onednn"
