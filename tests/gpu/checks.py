"""What is wrong with a program that was compiled for a GPU."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax

from tests.gpu import programs

# Below this many elements, a sort or a scatter costs no more than any other kernel's launch.
LARGEST_SORT_OR_SCATTER = 256
CARD_BYTES = int(re.search(r"device_memory_size: (\d+)", programs.DESCRIPTION)[1])
USABLE_BYTES = 0.75 * CARD_BYTES  # The share of a card that JAX takes by default.

_GPU_LIBRARIES = ("__cudnn$", "__cublas$", "__gpu$")
_INSTRUCTION = re.compile(r"%(?P<name>\S+) = (?P<result>.+?) (?P<operation>[a-z][a-z-]*)\(")


class Instruction(NamedTuple):
    operation: str
    elements: int  # Of its largest result.
    text: str


def _instructions(program: jax.stages.Compiled) -> Iterator[Instruction]:
    for line in program.as_text().splitlines():
        if match := _INSTRUCTION.search(line):
            shapes = re.findall(r"\[([\d,]+)\]", match["result"])
            sizes = [math.prod(map(int, shape.split(","))) for shape in shapes]
            yield Instruction(match["operation"], max(sizes, default=1), line.strip())


def _foreign_calls(program: jax.stages.Compiled) -> list[str]:
    targets = re.findall(r'custom_call_target="(.*?)"', program.as_text())
    return [
        f"It calls {target}, which is no part of cuDNN or cuBLAS."
        for target in targets
        if not target.startswith(_GPU_LIBRARIES)
    ]


def _large_sorts_and_scatters(program: jax.stages.Compiled) -> list[str]:
    return [
        f"It has a {each.operation} of {each.elements} elements: {each.text}"
        for each in _instructions(program)
        if each.operation in ("sort", "scatter", "select-and-scatter")
        and each.elements > LARGEST_SORT_OR_SCATTER
    ]


def _float64(program: jax.stages.Compiled) -> list[str]:
    lines = [each.text for each in _instructions(program) if "f64[" in each.text]
    return [f"It computes in float64: {line}" for line in lines[:1]]


def memory_bytes(program: jax.stages.Compiled) -> int:
    """Its arguments, its temporary buffers, and the results that reuse no argument."""
    sizes = program.memory_analysis()
    new_results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + new_results


def _too_much_memory(program: jax.stages.Compiled) -> list[str]:
    needed = memory_bytes(program)
    if needed <= USABLE_BYTES:
        return []
    return [f"It needs {needed / 1e9:.1f} GB of memory, and has {USABLE_BYTES / 1e9:.1f} GB."]


def _copied_state(program: jax.stages.Compiled) -> list[str]:
    arguments, _ = program.args_info
    leaves = jax.tree.leaves(arguments[0])
    state_bytes = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)
    reused_bytes = program.memory_analysis().alias_size_in_bytes
    if reused_bytes >= state_bytes:
        return []
    return [f"Only {reused_bytes} of the state's {state_bytes} bytes are donated."]


def faults(compile_: Callable[[], jax.stages.Compiled], *, has_state: bool) -> list[str]:
    """A sentence for each fault. If the program `has_state`, that is its first argument."""
    try:
        program = compile_()
    except RuntimeError as error:
        # These two stop the compiler, so there is no program to look at.
        if "Unknown backend: 'gpu'" in str(error):
            return [f"It has a host callback, which asks for a running GPU: {error}"]
        if "No FFI handler registered" in str(error):
            return [f"It calls a CPU kernel: {error}"]
        raise
    print(f"The program needs {memory_bytes(program) / 1e9:.2f} GB.")
    found = _foreign_calls(program)
    found += _large_sorts_and_scatters(program)
    found += _float64(program)
    found += _too_much_memory(program)
    if has_state:
        found += _copied_state(program)
    return found
