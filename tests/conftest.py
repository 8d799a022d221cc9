import os
from pathlib import Path

import hypothesis
import pytest

ROOT = Path(__file__).parent.parent

# Tests call JAX before any run does, and must still get the bits of the command line.
os.environ["PJRT_NPROC"] = "1"
os.environ["XDG_CACHE_HOME"] = str(ROOT / ".pytest_cache" / "compiled")
os.environ["PYTHONPATH"] = str(ROOT)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    """These stacks listen to the network or reach for it. They fail, and are never skipped."""
    stacks = "ray", "reverb", "browser", "onnx", "trackers"
    needs_namespace = any(item.get_closest_marker(name) for name in stacks)
    if needs_namespace and not os.environ.get("ACMELITE_OFFLINE"):
        pytest.fail("Run this test under tests/offline, as .ci/run does.", pytrace=False)


@pytest.fixture
def run_dir(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def command(tmp_path):
    """Starts commands, and ends whatever a failed test leaves of them."""
    from tests.commands import Command

    started = []

    def start(*arguments, **options):
        started.append(Command(arguments, tmp_path / f"output{len(started)}.txt", **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def train(command, run_dir):
    """Starts `acmelite train impala` on `run_dir`. Later flags override earlier ones."""

    def start(*flags, **options):
        fixed = f"--run_dir={run_dir}", "--env_name=tests.toys:Moody-v0", "--log_seconds=0.05"
        return command("-m", "acmelite", "train", "impala", *fixed, *flags, **options)

    return start
