import shutil

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelite import environments, networks
from acmelite.errors import ConfigError
from acmelite.kernels import choice, plain, stacks
from acmelite.kernels.sparse import library, patches, products
from acmelite.kernels.stacks import Kind, Layer, Weights
from acmelite.runner import jax_setup
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import identity

pytestmark = pytest.mark.skipif(
    bool(choice.onednn_problem()) or not shutil.which("cc"), reason="needs x86-64 Linux and cc"
)

STRIDED = (
    Layer(Kind.CONVOLUTION, 8, 4, "VALID", relu=True),
    Layer(Kind.CONVOLUTION, 3, 2, "SAME"),
    Layer(Kind.CONVOLUTION, 2, 1, "VALID", relu=True),
)
RESIDUAL = (
    Layer(Kind.CONVOLUTION, 3),
    Layer(Kind.MAX_POOL, 3, 2),
    Layer(Kind.RELU),
    Layer(Kind.CONVOLUTION, 3, relu=True),
    Layer(Kind.CONVOLUTION, 3, skip=3),
    Layer(Kind.MAX_POOL, 3, 2),
)
STACKS = {"strided": (STRIDED, (32, 48, 16)), "residual": (RESIDUAL, (16, 32, 16))}


@pytest.fixture(autouse=True)
def _loaded_and_on_the_cpu():
    assert library.load(jax_setup.cache_directory(threads=1)) is None
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def small_integers(random, shape):
    """Their sums are exact in any order, and they make many ties in a pooling."""
    return random.integers(-1, 2, shape).astype(np.float32)


def stack_named(name, draw=small_integers, seed=0):
    layers, channels = STACKS[name]
    random = np.random.default_rng(seed)
    sizes = [layer.size for layer in layers if layer.kind == Kind.CONVOLUTION]
    weights = [
        Weights(draw(random, (size, size, inputs, outputs)), draw(random, (outputs,)))
        for size, inputs, outputs in zip(sizes, (4, *channels), channels, strict=False)
    ]
    return layers, weights


def normal(random, shape):
    return random.normal(size=shape).astype(np.float32)


def film(frames, draw=small_integers, seed=0):
    """One pixel changes per frame, first in the corners. Frame 5 stands still, and 6 is a cut."""
    random = np.random.default_rng(seed)
    images = np.repeat(draw(random, (1, 28, 36, 4)), frames, axis=0)
    places = [
        (0, 0),
        (27, 35),
        (0, 35),
        (27, 0),
        None,
        "all",
        *random.integers(28, size=(frames, 2)),
    ]
    for frame, place in zip(range(1, frames), places, strict=False):
        if isinstance(place, str):
            images[frame:] = draw(random, images.shape[1:])
        elif place is not None:
            images[frame:, place[0], place[1], frame % 4] += 1
    return images


def by_patches(layers, acting=False):
    return lambda weights, x: patches.apply(layers, x, weights, acting)


def whole(layers):
    return lambda weights, x: stacks.layer_by_layer(plain, layers, x, weights)


def run_once(function, *arguments):
    lowered = jax.jit(function).lower(*arguments)
    return lowered.compile({"xla_backend_optimization_level": 0})(*arguments)


def value_and_gradient(apply, weights, x):
    def both(weights, x):
        y, pull_back = jax.vjp(lambda weights: apply(weights, x), weights)
        return y, pull_back(small_integers(np.random.default_rng(1), y.shape))

    return run_once(both, weights, x)


def assert_equal(ours, theirs):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert np.any(b)
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("name", STACKS)
def test_outputs_and_gradients_are_those_of_whole_convolutions(name):
    layers, weights = stack_named(name)
    x = film(9)
    assert patches._TARGET in str(jax.make_jaxpr(by_patches(layers))(weights, x))
    ours = value_and_gradient(by_patches(layers), weights, x)
    assert_equal(ours, value_and_gradient(whole(layers), weights, x))


def compare_dense(rows, inputs, outputs):
    random = np.random.default_rng(0)
    operands = small_integers(random, (rows, inputs)), small_integers(random, (outputs, inputs))
    results = [
        value_and_gradient(lambda operands, _, dense=kernels.dense: dense(*operands), operands, 0)
        for kernels in (products, plain)
    ]
    assert_equal(*results)


@pytest.mark.parametrize("sizes", [(1, 5, 3), (42, 256, 128), (259, 93, 270)])
def test_the_dense_layer_matches_plain_jax(sizes):
    compare_dense(*sizes)


@pytest.mark.slow
def test_the_tiles_for_avx512_compute_the_same(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "_COMMAND", (*library._COMMAND, "-DLANES=16", "-O0"))
    monkeypatch.setattr(library, "_library", None)
    assert library.load(tmp_path) is None
    compare_dense(259, 93, 270)
    for layers, weights in map(stack_named, STACKS):
        x = film(8)  # No other test has this shape, whose passes would be kept.
        ours = value_and_gradient(by_patches(layers), weights, x)
        assert_equal(ours, value_and_gradient(whole(layers), weights, x))


@pytest.mark.parametrize("name", STACKS)
def test_what_a_policy_remembers_changes_no_bit(name):
    layers, weights = stack_named(name, normal)
    _, other_weights = stack_named(name, normal, seed=1)
    other_bias = [*other_weights[:-1], other_weights[-1]._replace(b=weights[-1].b)]
    batches = np.stack([film(10, normal, seed) for seed in range(3)], axis=1)
    act = jax.jit(by_patches(layers, acting=True))
    alone = jax.jit(by_patches(layers))
    for step, batch in enumerate(batches):
        current = weights if step < 4 else other_weights if step < 8 else other_bias
        expected = np.concatenate([alone(current, image[None]) for image in batch])
        assert_equal(act(current, batch), expected)


def test_the_gradient_of_the_image_is_each_images_own():
    layers, weights = stack_named("strided")
    x = film(3)
    gradients = [
        jax.jit(jax.grad(lambda x, apply=apply: apply(weights, x).sum()))(x)
        for apply in (by_patches(layers), whole(layers))
    ]
    assert_equal(*gradients)


def test_channels_that_fill_no_tile_are_computed_whole():
    random = np.random.default_rng(0)
    weights = [Weights(small_integers(random, (3, 3, 4, 5)), small_integers(random, (5,)))]
    layers = [Layer(Kind.CONVOLUTION, 3)]
    assert_equal(by_patches(layers)(weights, film(2)), whole(layers)(weights, film(2)))


def test_a_skip_between_two_shapes_is_the_error_that_it_is_in_plain_jax():
    layers, weights = stack_named("residual")
    weights[-1] = Weights(np.zeros((3, 3, 32, 32), np.float32), np.zeros(32, np.float32))
    with pytest.raises(TypeError, match="incompatible shapes"):
        jax.eval_shape(by_patches(layers), weights, film(2))


@pytest.mark.parametrize("name", STACKS)
def test_a_value_that_is_not_a_number_reaches_the_output(name):
    layers, weights = stack_named(name)
    x = film(9)
    x[8, 9, 9, 0] = np.nan
    y = jax.jit(by_patches(layers))(weights, x)
    assert np.isnan(y).any(axis=(1, 2, 3)).tolist() == [False] * 8 + [True]


@pytest.mark.slow
@pytest.mark.parametrize("torso", [networks.NatureCNN, networks.ResNet])
def test_a_torso_has_the_same_parameters_and_gradients_on_pong(torso):
    game = environments.make("Pong").single()
    game.reset()
    frames = np.stack([game.step(step % 6).observation for step in range(40)][-4:])
    results = []
    for library_name in ("sparse", "xla"):
        network = hk.without_apply_rng(hk.transform(lambda x: torso()(x)))
        with choice.using(choice.Kernels(library_name)):
            params = run_once(network.init, jax.random.key(0), frames)
            results.append((params, value_and_gradient(network.apply, params, frames)))
    assert jax.tree.structure(results[0]) == jax.tree.structure(results[1])
    for ours, theirs in zip(*map(jax.tree.leaves, results), strict=True):
        assert jnp.linalg.norm(ours - theirs) <= 2e-3 * jnp.linalg.norm(theirs)


def test_atari_gets_the_sparse_kernels_unless_its_run_began_without_them():
    pong = environments.make("Pong").read_spec()
    assert identity.suits_sparse_kernels(pong, None)
    assert identity.suits_sparse_kernels(pong, {"platform": {"cpu_kernels": "sparse"}})
    assert not identity.suits_sparse_kernels(pong, {"platform": {"cpu_kernels": "onednn"}})
    assert not identity.suits_sparse_kernels(environments.make("CartPole-v1").read_spec(), None)
    assert jax_setup.choose(RunSettings(), print, still=True).cpu_kernels == "sparse"
    assert jax_setup.choose(RunSettings(kernels="onednn"), print, True).cpu_kernels == "onednn"


@pytest.mark.parametrize(
    ("command", "cause"),
    [(("no-such-compiler",), "install the system package gcc"), (("cc", "--nonsense"), "nonsense")],
)
def test_without_a_working_compiler_a_run_says_so_and_uses_onednn(command, cause, monkeypatch):
    monkeypatch.setattr(library, "_COMMAND", command)
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    notices = []
    assert jax_setup.choose(RunSettings(), notices.append, still=True).cpu_kernels == "onednn"
    assert cause in notices[0]
    with pytest.raises(ConfigError, match=f"(?s){cause}.*Use --kernels=onednn"):
        jax_setup.choose(RunSettings(kernels="sparse"), print)
