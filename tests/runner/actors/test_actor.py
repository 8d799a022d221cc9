import math

import numpy as np
import pytest

from acmelite.runner.actors import actor


@pytest.mark.parametrize("shape", [(1,), (3,), (3, 2), (3, 4, 2), (3, 0)])
def test_the_ticks_of_an_unroll_become_its_second_axis(shape):
    ticks = np.arange(5 * math.prod(shape), dtype=np.uint8).reshape(5, *shape)
    stacked = actor._along_time(*ticks)
    np.testing.assert_array_equal(stacked, np.stack(ticks, axis=1), strict=True)
    assert stacked.flags.c_contiguous
