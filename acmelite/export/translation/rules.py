"""What a rule for one of JAX's primitives is given, and what it may raise."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
from jax.extend import core

from acmelite.errors import ConfigError
from acmelite.export.translation.graph import ArrayType, Graph, Operand, Tensor


class UntranslatableError(ConfigError):
    def __init__(self, operation: str) -> None:
        super().__init__(
            f"The policy uses {operation}, which cannot be exported to ONNX. Write that part of "
            "the network with other operations, or act with acmelite.load_policy."
        )


class Translate(Protocol):
    def __call__(self, function: Callable[..., jax.Array], *operands: Operand) -> Operand: ...


class Call(NamedTuple):
    """One use of a primitive. At least one of its operands is a `Tensor`."""

    graph: Graph
    primitive: core.Primitive
    params: Mapping[str, Any]
    result: ArrayType  # The first, if there are several.
    translate: Translate  # For a rule that is written in JAX, with simpler primitives.

    def tensor(self, name: str) -> Tensor:
        """The node's output as the result."""
        return Tensor(name, self.result.shape, self.result.dtype)


Rule = Callable[..., Operand | list[Operand]]
"""Takes a `Call` and the primitive's operands."""
