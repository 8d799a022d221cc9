"""Whose code something is: acmelite's, a library's, or the user's own."""

import sys
import sysconfig
import types

_CODE = type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType


def _module_name(code: object) -> str:
    if isinstance(code, types.ModuleType):
        return code.__name__
    return str(getattr(code, "__module__", ""))


def is_built_in(code: object) -> bool:
    return _module_name(code).partition(".")[0] == "acmelite"


def is_users(code: object) -> bool:
    """Whether it is of a script or of a module that can be edited, and not of a library."""
    name = _module_name(code)
    package = name.partition(".")[0]
    if package == "acmelite" or (package in sys.stdlib_module_names and package != "__main__"):
        return False
    file = getattr(sys.modules.get(name), "__file__", None)
    return not (file and _is_installed(file))


def _is_installed(file: str) -> bool:
    return file.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("platlib")))


def is_library_code(value: object) -> bool:
    return isinstance(value, _CODE) and not is_users(value)


def is_library_wrapper(function: types.FunctionType) -> bool:
    """Whether a library has wrapped a function of the user's, as Flax does a module's methods."""
    is_wrapper = hasattr(function, "__wrapped__") and is_users(function)
    return is_wrapper and _is_installed(function.__code__.co_filename)
