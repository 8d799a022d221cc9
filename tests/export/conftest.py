import subprocess
import sys
from importlib import metadata

import pytest


@pytest.fixture(scope="session")
def python_without_jax(tmp_path_factory):
    """Runs Python in a new virtual environment that has only NumPy and onnxruntime."""
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for package in map(metadata.distribution, ("numpy", "onnxruntime")):
        for name in {file.parts[0] for file in package.files} - {".."}:
            (packages / name).symlink_to(package.locate_file(name))

    def run(*arguments, **options):
        command = [folder / "bin/python", "-I", *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options)

    return run
