import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelite.kernels import choice, fast, plain


def by_reduce_window(x, size, stride):
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, strides, "SAME")


def value_and_gradient(pool, x, size, stride):
    def both(x):
        value, pull_back = jax.vjp(lambda x: pool(x, size, stride), x)
        weights = jnp.arange(value.size, dtype=x.dtype).reshape(value.shape)
        return value, pull_back(weights)[0]

    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(both)(x)


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [((2, 12, 12, 3), 3, 2), ((1, 11, 6, 2), 3, 2), ((1, 5, 9, 1), 2, 3)],
)
def test_pooling_gives_a_tie_to_the_same_place_as_xla_and_onednn(shape, size, stride):
    x = np.random.default_rng(0).integers(-3, 0, shape).astype(np.float32)
    ours = value_and_gradient(plain.max_pool, x, size, stride)
    others = [by_reduce_window] if choice.onednn_problem() else [by_reduce_window, fast.max_pool]
    for other in others:
        jax.tree.map(
            np.testing.assert_array_equal, ours, value_and_gradient(other, x, size, stride)
        )


def test_pooling_passes_a_nan_on():
    x = np.zeros((1, 6, 6, 1), np.float32)
    x[0, 2, 3] = np.nan
    pooled = jax.jit(lambda x: plain.max_pool(x, 3, 2))(x)
    assert np.isnan(pooled[0, :, :, 0]).nonzero()[0].tolist() == [0, 1]


def test_the_gradient_of_pooling_has_no_scatter_or_sort():
    gradient = jax.jit(jax.grad(lambda x: plain.max_pool(x, 3, 2).sum()))
    program = gradient.lower(np.zeros((2, 84, 84, 16), np.float32)).as_text()
    assert "stablehlo.pad" in program
    assert "scatter" not in program and "sort" not in program
