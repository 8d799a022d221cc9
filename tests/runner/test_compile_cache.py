import os

import pytest
import zstandard

from acmelite.runner import compile_cache

ENTRY = zstandard.compress(bytes(range(256)) * 100)

COMPILE = """
import jax, numpy
from acmelite.runner import jax_setup
from acmelite.runner.settings import RunSettings

compute = jax_setup.choose(RunSettings(kernels="xla"), print)
jax_setup.start(compute)
jax_setup.Compiled("a sine", jax.numpy.sin, compute, jax.devices()[0])(numpy.ones(3))
"""


@pytest.mark.parametrize("torn", [b"", ENTRY[:2], ENTRY[:-1], bytes(100)], ids=len)
def test_only_a_torn_entry_is_removed_also_after_an_earlier_check(tmp_path, torn):
    for name in ("whole", "torn"):
        (tmp_path / f"{name}-cache").write_bytes(ENTRY)
        os.utime(tmp_path / f"{name}-cache", (0, 0))
    compile_cache.remove_torn_entries(tmp_path)
    (tmp_path / "torn-cache").write_bytes(torn)
    compile_cache.remove_torn_entries(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["whole-cache"]


@pytest.mark.slow
def test_the_next_run_replaces_a_torn_entry(command, tmp_path):
    variables = {"XDG_CACHE_HOME": str(tmp_path)}
    command("-c", COMPILE, env=variables).finish()
    (entry,) = tmp_path.glob("acmelite/*/*sin*-cache")
    half = entry.stat().st_size // 2
    os.truncate(entry, half)
    command("-c", COMPILE, env=variables).finish()
    assert entry.stat().st_size > 1.5 * half
