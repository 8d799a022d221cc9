"""A run tells one optimiser, schedule or Flax module from another."""

import subprocess
import sys

import jax
import numpy as np
import pytest

pytestmark = pytest.mark.flax


def test_their_settings_are_recorded():
    from tests.runner.storage.library_builders import MAKERS, record

    for name in MAKERS:
        assert record(name, 1) == record(name, 1), name
        assert record(name, 1)["values"] != record(name, 3)["values"], name


def test_the_record_is_the_same_in_a_new_process_as_in_one_that_has_used_them():
    from tests.runner.storage import library_builders

    for module in (library_builders.Compact(1), library_builders.SetUp((8, 1))):
        jax.eval_shape(module.init, jax.random.key(0), np.zeros(2))
    script = f"import {library_builders.__name__} as builders; print(builders.records())"
    fresh = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert fresh.strip() == library_builders.records()
