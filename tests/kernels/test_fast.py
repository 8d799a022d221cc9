import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelite import networks
from acmelite.kernels import choice, fast, plain
from acmelite.runner import stacking
from acmelite.system import host

pytestmark = pytest.mark.skipif(bool(choice.onednn_problem()), reason="needs x86-64 Linux")


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def value_and_gradients(function, inputs):
    def both(*inputs):
        value, pull_back = jax.vjp(function, *inputs)
        return function(*inputs), value, pull_back(normal(value.shape)[0].astype(value.dtype))

    return jax.jit(both)(*inputs)


def assert_close(ours, theirs, tolerance=1e-4):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        a, b = np.asarray(a, np.float32), np.asarray(b, np.float32)
        assert a.shape == b.shape and np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b) > 0


def compare(name, inputs, *options):
    results = [
        value_and_gradients(lambda *x, k=kernels: getattr(k, name)(*x, *options), inputs)
        for kernels in (fast, plain)
    ]
    assert_close(*results)


@pytest.mark.parametrize(
    ("image", "weights", "options"),
    [
        ((2, 84, 84, 4), (8, 8, 4, 32), (4, "VALID", True)),
        ((2, 37, 45, 3), (8, 8, 3, 5), (4, "VALID", False)),
        ((3, 20, 20, 32), (4, 4, 32, 64), (2, "VALID", True)),
        ((1, 11, 11, 16), (3, 3, 16, 32), (1, "SAME", False)),
        ((2, 10, 13, 1), (3, 3, 1, 7), (2, "SAME", True)),
    ],
)
def test_convolution_matches_plain_jax(image, weights, options):
    compare("conv2d", normal(image, weights, weights[-1:]), *options)


@pytest.mark.parametrize("image", [(2, 84, 84, 16), (1, 21, 11, 5)])
def test_pooling_matches_plain_jax(image):
    compare("max_pool", normal(image), 3, 2)


@pytest.mark.parametrize("rows", [1, 8, 42])
def test_the_dense_layer_matches_plain_jax(rows):
    compare("dense", normal((rows, 300), (70, 300)))


def through(torso, kernels):
    network = hk.without_apply_rng(hk.transform(lambda x: torso()(x)))
    image = np.random.default_rng(0).integers(256, size=(2, 84, 84, 4), dtype=np.uint8)
    shapes = jax.eval_shape(network.init, jax.random.key(0), image)
    params = jax.tree.map(lambda x: 0.04 * normal(x.shape)[0], shapes)
    with choice.using(kernels):
        return value_and_gradients(lambda params: network.apply(params, image), [params])


@pytest.mark.slow
@pytest.mark.parametrize("torso", [networks.NatureCNN, networks.ResNet])
def test_a_whole_torso_matches_plain_jax(torso):
    assert_close(through(torso, choice.Kernels("onednn")), through(torso, choice.PLAIN), 2e-3)


@pytest.mark.parametrize("library", ["onednn", "xla"])
def test_bfloat16_is_close_to_float32_and_not_the_same(library):
    if library == "onednn" and not host.has_bfloat16():
        pytest.skip("the processor has no bfloat16")
    rough = through(networks.NatureCNN, choice.Kernels(library, "bfloat16"))
    exact = through(networks.NatureCNN, choice.PLAIN)
    assert_close(rough, exact, 0.2)
    assert not np.allclose(rough[0], exact[0], rtol=1e-4)


def test_frames_packed_into_words_match_a_plain_stack():
    frames = list(np.random.default_rng(0).integers(256, size=(4, 5, 6, 7), dtype=np.uint8))
    step = jnp.arange(5)
    wide = stacking.stack([frame.astype(np.int32) for frame in frames], step)
    np.testing.assert_array_equal(stacking.stack(frames, step), wide)
    np.testing.assert_array_equal(wide[3:], np.stack(frames, axis=-1)[3:])


def test_a_plan_is_built_once_although_xla_calls_from_threads_of_its_own(monkeypatch):
    """The two products of this gradient are independent, so XLA hands one to its pool."""
    built, plan = [], fast.onednn.Plan
    monkeypatch.setattr(fast.onednn, "Plan", lambda: built.append(1) or plan())
    gradient = jax.jit(jax.grad(lambda x, w: (fast.dense(x, w) ** 2).sum(), (0, 1)))
    for _ in range(20):
        jax.block_until_ready(gradient(jnp.ones((41, 3000)), jnp.ones((500, 3000))))
    assert len(built) == 3
