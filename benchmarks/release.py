"""The last release, taken from git's history, for benchmarks that run beside it."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

COMMIT = "f56eb21"
ROOT = Path(__file__).parent.parent


@contextlib.contextmanager
def sides() -> Iterator[dict[str, Path]]:
    """For the release and for this checkout, a folder in which `python -m` runs that code.

    Both see this checkout's `benchmarks`.
    """
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "-C", ROOT, "archive", COMMIT, "acmelite", "agents", "launch"]
        subprocess.run(["tar", "-xC", folder], input=subprocess.check_output(archive), check=True)
        Path(folder, "benchmarks").symlink_to(ROOT / "benchmarks")
        yield {COMMIT: Path(folder), "now": ROOT}
