"""What a function does and reads, from its instructions. A notebook's functions have no source."""

import dis
import itertools
import types
from collections.abc import Iterator

_LOADS = ("LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_inner(constant)


def constants(code: types.CodeType) -> list[object]:
    """In an order that is the same in every process."""
    found = (x for each in _with_inner(code) for x in each.co_consts)
    return [
        sorted(map(repr, x)) if isinstance(x, frozenset) else x
        for x in found
        if not isinstance(x, types.CodeType)
    ]


def instructions(code: types.CodeType) -> list[object]:
    """Comments, blank lines and the function's place in its file are left out."""
    return [[(each.co_code, each.co_names) for each in _with_inner(code)], constants(code)]


def names(code: types.CodeType) -> set[str]:
    """Of the globals and the attributes that it uses."""
    return {name for each in _with_inner(code) for name in each.co_names}


def attributes_read(code: types.CodeType, variable: str) -> set[str] | None:
    """Of a captured or a global variable. None if it is also used as a whole."""
    attributes = set()
    for each in _with_inner(code):
        for this, following in itertools.pairwise(dis.get_instructions(each)):
            if this.opname in _LOADS and this.argval == variable:
                if following.opname not in _ATTRIBUTE_LOADS:
                    return None
                attributes.add(following.argval)
    return attributes or None


def _steps(code: types.CodeType) -> Iterator[dis.Instruction]:
    return (step for each in _with_inner(code) for step in dis.get_instructions(each))


def all_attributes_read(code: types.CodeType) -> set[str]:
    return {step.argval for step in _steps(code) if step.opname in _ATTRIBUTE_LOADS}


def assigns_items(code: types.CodeType) -> bool:
    return any(step.opname == "STORE_SUBSCR" for step in _steps(code))
