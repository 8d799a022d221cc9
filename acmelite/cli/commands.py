"""The `acmelite` command. It imports nothing heavy until it knows what is asked."""

import contextlib
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from acmelite.errors import AcmeliteError, ConfigError, Interrupted, SpecError
from acmelite.system import garbage, streams

_USAGE = """\
usage: acmelite train <agent> [flags]   Train an agent. Add --help for the flags.
       acmelite resume RUN_DIR          Go on with a run, with the settings that it has stored.
       acmelite evaluate RUN_DIR...     Play a run's policy. Several runs of a game play each other.
       acmelite export RUN_DIR          Write a run's greedy policy as an ONNX model.
       acmelite record RUN_DIR          Write episodes of a run's policy as a Minari dataset.
       acmelite sweep <agent> [flags]   Train every combination of games, seeds and settings.
       acmelite population <agent> ...  Train several runs, of which the worst copy the best.
       acmelite report DIR...           Write an HTML file about the runs in these folders.
       acmelite doctor                  Check the install, the devices and the cores.
       acmelite --version
An <agent> is built in, like ppo, or your own: my_module:MyBuilder or path/to/file.py:MyBuilder."""


def _word_own_warnings_plainly() -> None:
    """They are about the user's settings, so the place in acmelite's source would not help."""
    usual_format = warnings.formatwarning

    def format_warning(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        line: str | None = None,
    ) -> str:
        if category is UserWarning and Path(filename).is_relative_to(Path(__file__).parents[1]):
            return f"Warning: {message}\n"
        return usual_format(message, category, filename, lineno, line)

    warnings.formatwarning = format_warning


def exit_after(work: Callable[[], int | None]) -> NoReturn:
    """Ends the process with the outcome of `work`. acmelite's own errors get no traceback."""
    streams.replace_closed()
    _word_own_warnings_plainly()
    # Outside a run there is nothing to save, and an import would print a traceback on Ctrl-C.
    signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
    try:
        code = work()
    except Interrupted as interruption:
        code = 128 + interruption.signal_number
    except BrokenPipeError:  # As after `| head`.
        code = 128 + signal.SIGPIPE
    except AcmeliteError as error:
        with contextlib.suppress(OSError):
            print(f"Error: {error}", file=sys.stderr)
        code = 2 if isinstance(error, (ConfigError, SpecError)) else 1
    if not code:
        sys.exit(0)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(code)  # A normal exit would wait for a compilation that is still under way.


def _command(name: str) -> ModuleType:
    with garbage.kept_for_good():
        return importlib.import_module(f"acmelite.cli.{name}")


def _with_agent(command: str, arguments: Sequence[str]) -> None:
    from acmelite import agents

    if not arguments or arguments[0].startswith("-"):
        names = "|".join(agents.NAMES + agents.OFFLINE_NAMES)
        raise ConfigError(
            f"Name the agent first: acmelite {command} {names}, or one of your "
            "own as my_module:MyBuilder."
        )
    with garbage.kept_for_good():
        from acmelite.cli import agent_choice

        agent = agent_choice.find(arguments[0])
    _command(command).main(agent, arguments[1:])


def _dispatch(arguments: Sequence[str]) -> int | None:
    command, *rest = arguments if arguments else ["--help"]
    if command in ("-h", "--help", "help"):
        print(_USAGE)
    elif command == "--version":
        from importlib import metadata

        print(metadata.version("acmelite"))
    elif command == "doctor" and not rest:
        return _command(command).main()
    elif command in ("train", "sweep", "population"):
        _with_agent(command, rest)
    elif command in ("resume", "evaluate", "export", "record", "report"):
        _command(command).main(rest)
    else:
        raise ConfigError(f"There is no command {' '.join(arguments)!r}.\n{_USAGE}")
    return None


def main() -> NoReturn:
    exit_after(lambda: _dispatch(sys.argv[1:]))
