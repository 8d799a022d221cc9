"""Finds a builder of the user's own by its name: `module:Name` or `path/to/file.py:Name`.

A name that the user types is trusted like a script that they run. A name that is read from a run
directory is data, so `from_run` is strict about what it imports and what it calls.
"""

import ast
import dataclasses
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import re
import sys
import textwrap
import traceback
import types
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeGuard

from acmelite.builder import Builder
from acmelite.errors import AcmeliteError, ConfigError, did_you_mean
from acmelite.runner.storage import builder_settings
from acmelite.runner.storage.formats import SWEEP

_KINDS = "Name a subclass of Builder, a builder, or a function that returns one"


class Named(NamedTuple):
    builder: Builder
    name: str  # As module:Name, however it was spelled.
    folder: Path | None  # The folder on the import path that holds the module.


def is_name(text: str) -> bool:
    """Whether the text is meant as such a name, and not as that of a built-in agent."""
    return ":" in text or text.endswith(".py")


def _is_module_name(text: str) -> bool:
    return re.fullmatch(r"[\w-]+(\.[\w-]+)*", text) is not None


def _add_to_path(folder: Path) -> None:
    if folder not in (Path(entry).resolve() for entry in sys.path):
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _failure(doing: str, error: BaseException) -> ConfigError:
    """With the traceback from the user's own code on."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename not in (__file__, importlib.__file__)
        and not frame.filename.startswith("<frozen")
    ]
    lines = traceback.format_list(frames) + traceback.format_exception_only(error)
    return ConfigError(f"{doing} failed:\n{''.join(lines).rstrip()}")


def _import(name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        absent = error.name if isinstance(error, ModuleNotFoundError) else None
        if absent is None or not f"{name}.".startswith(f"{absent}."):
            raise _failure(f"Importing {name}", error) from None
    hint = did_you_mean(name, [path.stem for path in Path.cwd().glob("*.py")])
    raise ConfigError(
        f"There is no module {name!r} in {Path.cwd()} or on the import path. {hint}Run the "
        "command from its folder, or name its file, as in path/to/file.py:MyBuilder."
    )


def _import_file(text: str) -> types.ModuleType:
    """By its module's name, so that other processes and its neighbours can import it too."""
    path = Path(os.path.abspath(Path(text).expanduser()))
    if not path.is_file():
        hint = did_you_mean(path.name, [each.name for each in path.parent.glob("*.py")])
        raise ConfigError(f"There is no file {path}. {hint}".rstrip())
    if "." in path.stem or not _is_module_name(path.stem):
        raise ConfigError(f"{path.name} is no name for a module. Use letters, digits and _ only.")
    parts = [] if path.stem == "__init__" else [path.stem]
    folder = path.parent
    while (folder / "__init__.py").exists() and folder != folder.parent:
        parts.insert(0, folder.name)
        folder = folder.parent
    sys.path.insert(0, str(folder.resolve()))
    module = _import(".".join(parts))
    found = getattr(module, "__file__", None)
    if found is None or not path.samefile(found):
        raise ConfigError(
            f"{path} has the name of another module, {found or module.__name__}. Rename your file."
        )
    return module


def _folder_of(module: types.ModuleType) -> Path | None:
    file = getattr(module, "__file__", None)
    if file is None:
        return None
    depth = module.__name__.count(".")
    if hasattr(module, "__path__"):
        depth += 1
    return Path(file).parents[depth].resolve()


def _is_builder_class(value: object) -> TypeGuard[type[Builder]]:
    return inspect.isclass(value) and Builder in value.__mro__


def _offered(module: types.ModuleType) -> str:
    """A sentence that lists the module's own builders, if it has any."""
    names = [
        name
        for name, value in vars(module).items()
        if isinstance(value, Builder)
        or (_is_builder_class(value) and value.__module__ == module.__name__)
    ]
    return f" Its builders are: {', '.join(names)}." if names else ""


def _member(module: types.ModuleType, attribute: str) -> object:
    if attribute in vars(module):
        return vars(module)[attribute]
    hint = did_you_mean(attribute, vars(module))
    message = f"{module.__name__} has no {attribute!r}. {hint}".rstrip()
    raise ConfigError(message + _offered(module))


def _default_arguments(kind: type[Builder]) -> dict[str, object]:
    """A config at its defaults, for a dataclass whose `config` has a type and no default."""
    if not dataclasses.is_dataclass(kind):
        return {}
    if "config" in inspect.get_annotations(kind) and "__dataclass_fields__" not in vars(kind):
        raise ConfigError(
            f"{kind.__name__} declares a config, which has no effect until it is a dataclass. Put "
            "@dataclasses.dataclass(frozen=True) above the class."
        )
    parameter = inspect.signature(kind).parameters.get("config")
    if parameter is None or parameter.default is not parameter.empty:
        return {}
    config = builder_settings.annotation_of(kind, "config")
    if inspect.isclass(config) and dataclasses.is_dataclass(config):
        return {"config": config()}
    return {}


def _call(make: Callable[..., object], name: str) -> object:
    try:
        arguments = _default_arguments(make) if _is_builder_class(make) else {}
        return make(**arguments)
    except AcmeliteError:
        raise
    except Exception as error:
        is_of_the_call = error.__traceback__ and error.__traceback__.tb_next is None
        if isinstance(error, TypeError) and is_of_the_call and not inspect.isabstract(make):
            raise ConfigError(
                f"{name} is called without arguments, but {error}. Give each a default, or name a "
                "builder that is already made, as in `builder = MyBuilder(...)`."
            ) from None
        raise _failure(f"Calling {name}", error) from None


def _built(module: types.ModuleType, attribute: str) -> Named:
    name = f"{module.__name__}:{attribute}"
    value = _member(module, attribute)
    is_function = callable(value) and not isinstance(value, (type, Builder))
    if _is_builder_class(value) or (callable(value) and is_function):
        value = _call(value, name)
    if not isinstance(value, Builder):
        verb = "returns" if is_function else "is"
        raise ConfigError(
            f"{name} {verb} {repr(value)[:80]}, which is not a builder. {_KINDS}.{_offered(module)}"
        )
    if not isinstance(getattr(value, "name", None), str):
        raise ConfigError(f'{name} has no name. Add `name = "my_agent"` to its class.')
    return Named(value, name, _folder_of(module))


def from_user(text: str) -> Named:
    """Imports from the working directory, as `python -m` does, and from the import path."""
    place, _, attribute = text.rpartition(":")
    is_file = place.endswith(".py")
    if not (attribute.isidentifier() and (is_file or _is_module_name(place))):
        raise ConfigError(
            f"{text!r} does not name a builder. Write my_module:MyBuilder, or "
            "path/to/file.py:MyBuilder."
        )
    _add_to_path(Path.cwd())
    module = _import_file(place) if is_file else _import(place)
    return _built(module, attribute)


def _resolved(expression: ast.expr, names: dict[str, object]) -> object:
    """What a name like `ppo.PPOBuilder` stands for, or None. Nothing is evaluated."""
    if isinstance(expression, ast.Name):
        return names.get(expression.id)
    if isinstance(expression, ast.Attribute):
        owner = _resolved(expression.value, names)
        return vars(owner).get(expression.attr) if inspect.ismodule(owner) else None
    return None


def _returned(node: ast.AST) -> Iterator[ast.expr | None]:
    """What a function's own return statements return, without those of functions inside it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child.value
        elif not isinstance(child, ast.FunctionDef):
            yield from _returned(child)


def _returns_builder(function: object) -> bool:
    """By its annotation, or because each of its return statements calls a builder's class."""
    if not isinstance(function, types.FunctionType):
        return False
    try:
        if "return" in function.__annotations__:
            return _is_builder_class(typing.get_type_hints(function)["return"])
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (NameError, OSError, SyntaxError, TypeError):
        return False
    names = function.__globals__
    results = list(_returned(definition))
    return bool(results) and all(
        isinstance(result, ast.Call) and _is_builder_class(_resolved(result.func, names))
        for result in results
    )


def _places(module: str, first: list[Path]) -> list[Path] | None:
    """The files and folders that importing the module would use, or None if it is not found.

    The folders of `first` are searched before the import path. Nothing is imported.
    """
    top, *below = module.split(".")
    find = importlib.machinery.PathFinder.find_spec
    spec = None if top in sys.modules else find(top, [*map(str, first), *sys.path])
    if spec is None:
        spec = importlib.util.find_spec(top)
    places = []
    while spec is not None:
        folders = list(spec.submodule_search_locations or ())
        places += [Path(place).resolve() for place in (spec.origin, *folders) if place]
        if not below:
            return places
        spec = find(below.pop(0), folders)
    return None


def _data_folder(run_dir: Path) -> Path:
    """The folder of the run's sweep, or else the run's own."""
    run_dir = run_dir.resolve()
    return next((folder for folder in run_dir.parents if (folder / SWEEP).exists()), run_dir)


def _refuse_if_inside(data: Path, module: str, first: list[Path]) -> None:
    if any(place.is_relative_to(data) for place in _places(module, first) or ()):
        raise ConfigError(f"Its module {module} lies inside {data}, and a run's files are not run.")


def from_run(name: str, folder: str | None, run_dir: Path, environment: str) -> Named:
    """The builder that a run recorded, if it is safe to make. `environment` is the run's.

    The module is sought in the working directory, in `folder` if that lies below the working
    directory, and on the import path, but never among the run's own files. What the name stands
    for is called only if it is a builder's class, or a function that is seen to return a builder.
    """
    module, _, attribute = name.partition(":")
    parts = module.split(".")
    if not _is_module_name(module) or "__main__" in parts:
        raise ConfigError("That is not the name of a module that can be imported.")
    if parts[0] in sys.stdlib_module_names:
        raise ConfigError("That module is Python's own, and holds no builder.")

    data = _data_folder(run_dir)
    folders = [Path.cwd()]
    if folder and Path(folder).resolve().is_relative_to(Path.cwd()):
        folders.insert(0, Path(folder).resolve())
    folders = [each for each in folders if not each.is_relative_to(data)]
    importlib.invalidate_caches()
    if _places(module, folders) is None:
        where = f", which was {folder}" if folder else ""
        raise ConfigError(f"Its module cannot be found. Run this from the module's folder{where}.")
    # Some of these folders may be on the import path already, in another order.
    for searched_first in (folders, []):
        _refuse_if_inside(data, module, searched_first)
        if ":" in environment:
            _refuse_if_inside(data, environment.partition(":")[0], searched_first)

    for each in reversed(folders):
        _add_to_path(each)
    imported = _import(module)
    value = _member(imported, attribute)
    if not (isinstance(value, Builder) or _is_builder_class(value) or _returns_builder(value)):
        raise ConfigError(
            "That is not known to be a builder, so it was not called. If it is a function of "
            "yours, annotate it with `-> Builder`."
        )
    return _built(imported, attribute)
