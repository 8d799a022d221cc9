"""Lets a subclass have a method named `network`, `optimizer` or `extra_loss`.

Those are also arguments of every builder. A dataclass stores each argument on the instance, where
it would hide a method of the same name.
"""

import dataclasses
import inspect
from collections.abc import Callable

ARGUMENTS = ("network", "optimizer", "extra_loss")


@dataclasses.dataclass(frozen=True)
class _BoundMethod:
    """Builders are compared and copied by their fields, so it carries the argument along."""

    argument: object
    method: Callable[..., object] = dataclasses.field(compare=False, repr=False)

    def __call__(self, *arguments: object, **keywords: object) -> object:
        return self.method(*arguments, **keywords)


class _MethodBesideArgument:
    """Reading the attribute gives the method, and `vars(builder)` has the argument."""

    def __init__(self, name: str, method: Callable[..., object]) -> None:
        self._name = name
        self._method = method

    def __get__(self, builder: object, kind: type | None = None) -> object:
        method = self._method.__get__(builder, kind)
        return method if builder is None else _BoundMethod(vars(builder).get(self._name), method)

    def __set__(self, builder: object, value: object) -> None:
        if isinstance(value, _BoundMethod):  # `dataclasses.replace` has read it from another.
            value = value.argument
        vars(builder)[self._name] = value


def keep_visible(kind: type) -> None:
    """Call it on each new subclass. A member with an annotation is a field, and stays one."""
    for name in ARGUMENTS:
        member = vars(kind).get(name)
        is_method = inspect.isfunction(member) or isinstance(member, (staticmethod, classmethod))
        if is_method and name not in inspect.get_annotations(kind):
            setattr(kind, name, _MethodBesideArgument(name, vars(kind)[name]))


def keeps_action_masks(kind: type) -> bool:
    """Whether a user's subclass leaves alone the methods in which masks are obeyed."""
    return not any(defined_by_user(kind, name) for name in ("make_policy", "make_learner"))


def defined_by_user(kind: type, name: str) -> bool:
    """Whether a class of the user's own gives the builder a member of that name, and no field."""
    owner = next((each for each in kind.__mro__ if name in vars(each)), None)
    if owner is None or owner.__module__.startswith("acmelite."):
        return False
    return name not in inspect.get_annotations(owner)
