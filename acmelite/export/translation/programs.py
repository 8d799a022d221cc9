"""Traces a JAX function, and adds its equations to a graph one by one.

What depends on constants alone is computed here and then. That covers the work on parameters, the
choice of a platform, and the random draws that a greedy policy makes and never uses.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from acmelite.export.translation import elementwise, layout, reductions
from acmelite.export.translation.graph import ArrayType, Graph, Operand, Tensor
from acmelite.export.translation.rules import Call, UntranslatableError
from acmelite.kernels import choice
from acmelite.trees import Tree

_RULES = elementwise.RULES | layout.RULES | reductions.RULES

# The primitives that only call a program. Their names differ between JAX's versions.
_CALLS = (
    "jit",
    "pjit",
    "closed_call",
    "checkpoint",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
)


class Program(NamedTuple):
    """A traced function from arrays to arrays."""

    jaxpr: core.Jaxpr
    constants: Sequence[Operand]

    def keeping(self, outputs: Sequence[bool]) -> "Program":
        """The program that computes only these outputs, from the same inputs."""
        jaxpr, _ = partial_eval.dce_jaxpr(self.jaxpr, outputs, instantiate=True)
        return self._replace(jaxpr=jaxpr)

    def inputs_read_for(self, outputs: Sequence[bool]) -> list[bool]:
        _, is_read = partial_eval.dce_jaxpr(self.jaxpr, outputs)
        return list(is_read)


def trace(function: Callable[..., Tree], *arguments: Tree) -> Program:
    """Loops of a fixed length are unrolled, and layers use no kernel from outside JAX."""
    with choice.using(choice.PLAIN), jax.disable_jit():
        return _program(jax.make_jaxpr(function)(*arguments))


def _program(traced: core.ClosedJaxpr | core.Jaxpr) -> Program:
    if isinstance(traced, core.ClosedJaxpr):
        return Program(traced.jaxpr, traced.consts)
    return Program(traced, ())


def shape_of(array: ArrayType) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def translate(graph: Graph, function: Callable[..., jax.Array], *operands: Operand) -> Operand:
    """Adds a function with one result to the graph."""
    (result,) = add_program(graph, trace(function, *map(shape_of, operands)), operands)
    return result


def add_program(graph: Graph, program: Program, operands: Sequence[Operand]) -> list[Operand]:
    jaxpr = program.jaxpr
    values = dict(zip(jaxpr.constvars, program.constants, strict=True))
    values.update(zip(jaxpr.invars, operands, strict=True))

    def read(atom: core.Var | core.Literal) -> Operand:
        value = atom.val if isinstance(atom, core.Literal) else values[atom]
        if isinstance(value, Tensor):
            return value if value.size else np.zeros(value.shape, value.dtype)
        dtype = cast(ArrayType, atom.aval).dtype
        return value if jnp.issubdtype(dtype, jax.dtypes.prng_key) else np.asarray(value, dtype)

    for equation in jaxpr.eqns:
        results = _add_equation(graph, equation, [read(atom) for atom in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _add_equation(graph: Graph, equation: core.JaxprEqn, operands: list[Operand]) -> list[Operand]:
    primitive = equation.primitive
    if primitive.name in _CALLS:
        called = equation.params["call_jaxpr" if "call_jaxpr" in equation.params else "jaxpr"]
        return add_program(graph, _program(called), operands)
    if primitive.name == "cond":
        return _add_branches(graph, equation.params["branches"], operands[0], operands[1:])
    if not equation.outvars:  # Such as jax.debug.print.
        return []
    if not any(isinstance(each, Tensor) for each in operands):
        return jax.tree.leaves(primitive.bind(*operands, **equation.params))
    if primitive.name not in _RULES:
        raise UntranslatableError(f"JAX's operation {primitive.name!r}")
    result_type = cast(ArrayType, equation.outvars[0].aval)
    if jnp.issubdtype(result_type.dtype, jnp.complexfloating):
        raise UntranslatableError("complex numbers")
    call = Call(graph, primitive, equation.params, result_type, functools.partial(translate, graph))
    results = _RULES[primitive.name](call, *operands)
    return results if isinstance(results, list) else [results]


def _add_branches(
    graph: Graph, branches: Sequence[core.ClosedJaxpr], index: Operand, operands: list[Operand]
) -> list[Operand]:
    if not isinstance(index, Tensor):
        return add_program(graph, _program(branches[int(index)]), operands)
    # The examples of a batch may take different branches, so all of them are computed.
    results = [add_program(graph, _program(branch), operands) for branch in branches]
    by_output = zip(*results, strict=True)
    return [translate(graph, jax.lax.select_n, index, *cases) for cases in by_output]
