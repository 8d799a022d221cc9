"""Rules for the primitives that work on each element by itself."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from acmelite.export.translation.graph import Operand, Tensor, carrier
from acmelite.export.translation.rules import Call, Rule

_ARITHMETIC = {
    "abs": "Abs",
    "acos": "Acos",
    "add": "Add",
    "add_any": "Add",
    "asin": "Asin",
    "asinh": "Asinh",
    "atan": "Atan",
    "atanh": "Atanh",
    "ceil": "Ceil",
    "cos": "Cos",
    "cosh": "Cosh",
    "div": "Div",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "log": "Log",
    "logistic": "Sigmoid",
    "max": "Max",
    "min": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "pow": "Pow",
    "sign": "Sign",
    "sin": "Sin",
    "sinh": "Sinh",
    "sqrt": "Sqrt",
    "sub": "Sub",
    "tan": "Tan",
    "tanh": "Tanh",
}
_COMPARISONS = {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
}
_LOGIC = {"and": "And", "not": "Not", "or": "Or", "xor": "Xor"}
_FORMULAS: dict[str, Callable[..., jax.Array]] = {
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "copy": lambda x: x,
    "erfc": lambda x: 1 - jax.lax.erf(x),
    "exp2": lambda x: 2**x,
    "expm1": lambda x: jnp.exp(x) - 1,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "log1p": lambda x: jnp.log(1 + x),
    "name": lambda x: x,
    "ne": lambda x, y: ~(x == y),
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "square": lambda x: x * x,
    "stop_gradient": lambda x: x,
}


def _aligned(call: Call, *operands: Operand) -> list[str]:
    """JAX broadcasts scalars. Here they have a batch axis, which must stay the first."""
    ones = (1,) * len(call.result.shape)
    shaped = [each if each.shape else call.graph.reshape(each, ones) for each in operands]
    return [call.graph.source(each) for each in shaped]


def _as_numbers(call: Call, *operands: Operand) -> list[str]:
    sources = _aligned(call, *operands)
    if operands[-1].dtype != bool:
        return sources
    return [call.graph.cast(source, np.int32) for source in sources]


def _arithmetic(operator: str, call: Call, *operands: Operand, **attributes: int) -> Operand:
    name = call.graph.node(operator, *_as_numbers(call, *operands), **attributes)
    if call.result.dtype in (np.float32, np.int32):
        return call.tensor(name)
    return call.graph.converted(name, call.result)


def _comparison(operator: str, call: Call, x: Operand, y: Operand) -> Operand:
    return call.tensor(call.graph.node(operator, *_as_numbers(call, x, y)))


def _logic(operator: str, call: Call, *operands: Operand) -> Operand:
    if call.result.dtype == bool:
        return call.tensor(call.graph.node(operator, *_aligned(call, *operands)))
    return _arithmetic(f"Bitwise{operator}", call, *operands)


def _formula(function: Callable[..., jax.Array], call: Call, *operands: Operand) -> Operand:
    return call.translate(function, *operands)


def _shift(direction: str, call: Call, x: Operand, count: Operand) -> Operand:
    """ONNX shifts only unsigned integers."""
    graph = call.graph
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    wide = [graph.cast(graph.cast(each, unsigned), np.uint64) for each in _aligned(call, x, count)]
    return graph.converted(graph.node("BitShift", *wide, direction=direction), call.result)


def _integer_power(call: Call, x: Operand) -> Operand:
    exponent = np.array(call.params["y"], carrier(x.dtype))
    return call.graph.converted(call.graph.node("Pow", call.graph.source(x), exponent), call.result)


def _round(call: Call, x: Operand) -> Operand:
    if call.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return _arithmetic("Round", call, x)
    return call.translate(lambda x: jnp.sign(x) * jnp.floor(jnp.abs(x) + 0.5), x)


def _convert(call: Call, x: Tensor) -> Operand:
    return call.graph.converted(x.name, call.result)


def _select(call: Call, which: Operand, *cases: Operand) -> Operand:
    if not isinstance(which, Tensor) and len(np.unique(which)) == 1:
        return cases[int(np.max(which))]  # This drops the exploration of a greedy policy.
    graph = call.graph
    (index,) = _as_numbers(call, which)
    chosen, *others = _as_numbers(call, *cases)
    for number, other in enumerate(others, 1):
        is_this_case = graph.node("Equal", graph.cast(index, np.int32), np.array(number, np.int32))
        chosen = graph.node("Where", is_this_case, other, chosen)
    return graph.converted(chosen, call.result)


RULES: dict[str, Rule] = {
    **{name: functools.partial(_arithmetic, each) for name, each in _ARITHMETIC.items()},
    **{name: functools.partial(_comparison, each) for name, each in _COMPARISONS.items()},
    **{name: functools.partial(_logic, each) for name, each in _LOGIC.items()},
    **{name: functools.partial(_formula, each) for name, each in _FORMULAS.items()},
    "convert_element_type": _convert,
    "integer_pow": _integer_power,
    "optimization_barrier": lambda call, *operands: list(operands),
    "rem": functools.partial(_arithmetic, "Mod", fmod=1),
    "round": _round,
    "select_n": _select,
    "shift_left": functools.partial(_shift, "LEFT"),
    "shift_right_logical": functools.partial(_shift, "RIGHT"),
}
