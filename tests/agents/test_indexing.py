import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from acmelite.networks import indexing


@pytest.mark.parametrize("pick", [indexing.pick, indexing.by_mask])
def test_every_device_picks_the_same_values_and_gradients(pick):
    """No other test runs `by_mask`, which a GPU uses, on a CPU."""
    values = np.array([[[1, -np.inf, 3], [np.nan, 5, 6]]], np.float32)
    index = np.array([[2, 1]])
    picked, backward = jax.vjp(lambda x: pick(x, index), values)
    assert_array_equal(picked, [[3, 5]])
    (gradient,) = backward(np.array([[7, 8]], np.float32))
    assert_array_equal(gradient, [[[0, 0, 7], [0, 8, 0]]])
