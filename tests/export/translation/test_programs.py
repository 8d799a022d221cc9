"""Each function is translated, and compared with JAX on batches of several sizes."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acmelite import networks
from acmelite.errors import ConfigError

pytestmark = pytest.mark.onnx

BATCH = 5
generator = np.random.default_rng(0)


def floats(*shape):
    return generator.normal(size=(BATCH, *shape)).astype(np.float32)


def integers(low, high, *shape, dtype=np.int32):
    return generator.integers(low, high, (BATCH, *shape)).astype(dtype)


def flags(*shape):
    return integers(0, 2, *shape, dtype=bool)


def module(forward, example):
    """A Haiku module with random parameters, and its input."""
    network = hk.without_apply_rng(hk.transform(forward))
    shapes = jax.eval_shape(network.init, jax.random.key(0), example[0])
    params = jax.tree.map(lambda leaf: 0.1 * floats(*leaf.shape)[0], shapes)
    return lambda x: network.apply(params, x), example


def attention(x):
    normalized = hk.LayerNorm(-1, True, True)(x)
    attend = hk.MultiHeadAttention(2, 3, w_init=jnp.zeros)
    return jax.nn.gelu(attend(normalized, normalized, normalized))


def convolutions(x):
    x = hk.Conv2D(4, 3, rate=2, feature_group_count=2)(x)
    x = hk.Conv2DTranspose(2, 3, stride=2)(hk.avg_pool(x, (2, 2, 1), (2, 2, 1), "SAME"))
    return hk.Conv1D(2, 2, data_format="NCW")(hk.max_pool(x, (3, 3, 1), (2, 2, 1), "SAME")[0])


def every_curve(x):
    inside = jnp.tanh(x) / 2
    curves = [jnp.sin, jnp.cos, jnp.tan, jnp.arcsin, jnp.arccos, jnp.arctan, jnp.sinh, jnp.cosh]
    curves += [jnp.arcsinh, jnp.arctanh, jnp.exp2, jnp.expm1, jnp.log1p, jnp.square, jnp.sign]
    curves += [jax.lax.erf, jax.lax.erfc, jax.nn.softplus, jax.nn.elu, jax.nn.silu, jnp.negative]
    whole = [jnp.floor, jnp.ceil, jnp.round, jax.lax.round]
    powers = [x**3, jnp.abs(x) ** 1.5, jax.lax.rsqrt(1 + x * x), jax.lax.clamp(-0.5, x, 0.5)]
    return [curve(inside) for curve in curves] + [each(3 * x) for each in whole] + powers


TABLE = floats(7, 4)[0]
CASES = {
    "curves": (every_curve, floats(3)),
    "scalars_beside_arrays": (lambda s, x: (s * x, jnp.where(s > 0, x, s)), floats(), floats(5, 5)),
    "integer_division": (lambda a, b: (a // b, a % b, a**2), integers(-9, 9, 6), integers(1, 5)),
    "bytes_wrap_around": (
        lambda a: (a * 3 + 200, a - 250, (a << 3) >> 1, ~a, a ^ 5, a.astype(np.int8)),
        integers(0, 256, 4, dtype=np.uint8),
    ),
    "large_unsigned": (lambda a: (a * 31 % 7, a > 5), integers(0, 2**32, 4, dtype=np.uint32)),
    "bits": (lambda a: jnp.unpackbits(a, axis=-1), integers(0, 256, 2, 3, dtype=np.uint8)),
    "booleans": (
        lambda a, b: (jnp.where(a, b, ~b), a != b, a.any(0), (a | b).all(1), a.argmax(1), a.sum()),
        flags(2, 3),
        flags(2, 3),
    ),
    "infinities": (
        lambda x, legal: [f(jnp.where(legal, x, -jnp.inf)) for f in (jnp.argmax, jnp.isfinite)],
        floats(3),
        flags(3),
    ),
    "ties_go_to_the_first": (lambda a: (a.argmax(), (1.0 * a).argmin()), integers(0, 2, 6)),
    "reductions": (
        lambda x: (x.max(0), x.min((0, 2)), x.prod(1), x.std(), x.cumsum(1)),
        floats(2, 3, 4),
    ),
    "half_precision": (lambda x: (x.astype(jnp.bfloat16) * 3).astype(np.float32), floats(4)),
    "products": (
        lambda a, b: (jnp.einsum("ijk,kil->lij", a, b), TABLE @ b[:, 0], jnp.outer(a, TABLE[0])),
        floats(2, 3, 4),
        floats(4, 2, 5),
    ),
    "fixed_moves": (
        lambda x: [
            *(x[::-1, 1::2], x.T, x[np.array([2, 0, 2])], jnp.tile(x, (2, 1)), jnp.roll(x, 1, 1)),
            *(x.at[1].set(TABLE[0]), jnp.stack([x, x * 2], 1), jnp.concatenate([TABLE, x])),
            *(*jnp.split(x, [0, 1], axis=1), *jnp.unstack(x), x.repeat(2, 0)),
            jax.lax.pad(x, 7.0, [(1, -1, 0), (0, 2, 0)]),
            jax.lax.pad(x, x[0, 0], [(1, 0, 1), (0, 2, 2)]),
            jax.lax.dynamic_update_slice(x, x[:1, :2], (2, 1)),
        ],
        floats(3, 4),
    ),
    "moves_by_the_input": (
        lambda x, i: [
            *(x[i[0]], x[:, i[1]], x[i, 1:], x[i, i], jnp.asarray(TABLE)[i]),
            jnp.take_along_axis(x, i[:, None], axis=1),
            jax.lax.dynamic_slice(x, (i[0], i[1]), (2, 2)),
        ],
        floats(3, 4),
        integers(-5, 6, 3),  # Some lie outside.
    ),
    "loops_and_branches": (
        lambda x, i: (
            jax.lax.scan(lambda total, row: (total * 0.5 + row, total), x[0], x),
            jax.lax.switch(i, [jnp.sin, jax.checkpoint(jnp.cos), jax.jit(jnp.exp)], x),
        ),
        floats(3, 2),
        integers(0, 3),
    ),
    "a_constant_result": (lambda x: (jnp.ones(3), x), floats(2)),
    "attention": module(attention, floats(5, 4)),
    "convolutions": module(convolutions, floats(2, 7, 6, 2)),
    "resnet": module(lambda x: networks.ResNet()(x), integers(0, 256, 1, 9, 10, 2, dtype=np.uint8)),
}


def translated(function, *batches):
    """A function of batches that runs under onnxruntime."""
    import onnx
    import onnxruntime

    from acmelite.export.translation import programs
    from acmelite.export.translation.graph import Graph

    graph = Graph()
    examples = [batch[0] for batch in batches]
    inputs = [graph.converted(graph.add_input(f"x{i}", x), x) for i, x in enumerate(examples)]
    results = programs.add_program(graph, programs.trace(function, *examples), inputs)
    for number, result in enumerate(results):
        graph.add_output(f"y{number}", graph.batched(result), result)
    model = graph.model("test")
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda *batches: session.run(None, {f"x{i}": x for i, x in enumerate(batches)})


@pytest.mark.parametrize("name", CASES)
def test_a_translated_function_gives_what_jax_gives(name):
    function, *batches = CASES[name]
    expected = jax.tree.leaves(jax.jit(jax.vmap(function))(*batches))
    run = translated(function, *batches)
    for size in (1, 2, BATCH):
        results = run(*(batch[:size] for batch in batches))
        for result, wanted in zip(results, expected, strict=True):
            tolerance = 1e-2 if name == "half_precision" else 1e-4
            np.testing.assert_allclose(result, wanted[:size], tolerance, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (jnp.sort, "operation 'sort'"),
        (lambda x: jax.lax.while_loop(lambda x: x[0] < 9, jnp.exp, x), "operation 'while'"),
        (lambda x: x.at[x.argmax()].set(0), "at a place that depends on its input"),
    ],
)
def test_what_has_no_translation_is_named(function, cause):
    with pytest.raises(ConfigError, match=cause):
        translated(function, floats(3))
