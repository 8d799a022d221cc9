"""Lists the names, arguments and flags that a release of this checkout promises, as JSON."""

import contextlib
import importlib
import inspect
import io
import json
import re
from pathlib import Path

from acmelite import agents

AGENTS = agents.NAMES + agents.OFFLINE_NAMES
# Modules that docs/architecture.md calls public, and those that their `__all__` or the docs name.
MODULES = [
    *("adders", "builder", "cli", "config", "environments", "errors", "experience", "launch"),
    *("loggers", "networks", "replay", "replay.rate_limiters", "replay.selectors", "specs"),
    *("agents", "agents.base", "agents.wrappers", *(f"agents.{name}" for name in AGENTS)),
    *("agents.common.customizable", "agents.presets", "datasets", "schedules"),
]
CONSTANTS = ("CONFIG", "BUILDER", "ENV_NAME", "PRESETS")
DOCS = Path(__file__).parents[2] / "docs"


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("acmelite")


def arguments(function):
    """Each as `name`, with `=` if it is optional and with `*` before if it needs its keyword."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(each.kind.name, "") + each.name + "=" * (each.default is not each.empty)
        for each in parameters
    ]


def public_names(module):
    names = set(getattr(module, "__all__", ()))
    for name, value in vars(module).items():
        is_own = getattr(value, "__module__", None) == module.__name__
        is_constant = name.endswith("NAMES") or name in CONSTANTS
        if not name.startswith("_") and (is_own or is_constant):
            names.add(name)
    return sorted(names)


def names():
    found = {}
    for module in map(importlib.import_module, ["acmelite", *(f"acmelite.{m}" for m in MODULES)]):
        for name in public_names(module):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = arguments(value) if is_ours(value) else []
            if name == "PRESETS":
                found |= {f"{path}[{preset}]": [] for preset in value}
            if not inspect.isclass(value) or name in ("CONFIG", "BUILDER"):
                continue
            for member, code in inspect.getmembers(value, inspect.isroutine):
                if is_ours(code) and not member.startswith("_"):
                    found[f"{path}.{member}"] = arguments(code)
    return found


def flags(*command):
    from acmelite.cli import commands

    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        commands._dispatch([*command, "--helpfull"])
    return re.findall(r"^  --(?:\[no\])?(\w+)", text.getvalue(), re.MULTILINE)


def surface():
    commands = [("evaluate",), ("export",), ("record",), ("report",), ("resume",)]
    commands += [("sweep", "impala"), ("population", "impala")]
    commands += [("train", name) for name in AGENTS]
    return {"names": names(), "flags": {" ".join(each): flags(*each) for each in commands}}


def promised():
    """The surface without the helpers that no page of the docs names."""
    pages = " ".join(page.read_text() for page in DOCS.glob("*.md"))
    words = {*re.findall(r"\w+", pages), *CONSTANTS}
    offered = surface()
    named = {
        path: arguments
        for path, arguments in offered["names"].items()
        if words.issuperset(re.findall(r"\w+", path))
    }
    return offered | {"names": named}


if __name__ == "__main__":
    sections = [
        f'"{title}": {{\n'
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for title, entries in promised().items()
    ]
    print("{\n" + ",\n".join(sections) + "\n}")
