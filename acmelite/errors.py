"""The errors that acmelite raises on purpose. Each message names the cause and the cure."""

import difflib
import os
import sysconfig
import traceback
from collections.abc import Iterable

__all__ = ["AcmeliteError", "ConfigError", "Interrupted", "NodeError", "RunError", "SpecError"]

_PACKAGE = os.path.dirname(__file__) + os.sep


class AcmeliteError(Exception):
    """The command line prints these without a traceback of their own."""


class ConfigError(AcmeliteError, ValueError):
    """A setting, an argument or a run directory cannot work as given."""


class SpecError(AcmeliteError, ValueError):
    """An environment does not fit the agent, or breaks its own spec."""


class RunError(AcmeliteError, RuntimeError):
    """A run could not go on."""


class Interrupted(KeyboardInterrupt, SystemExit):
    """A signal stopped the run. Left uncaught, it ends Python quietly with 128 + the signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.code = 128 + signal_number


class NodeError(RunError):
    """Code on a node raised. The message holds the node's label and the traceback."""


def blame(label: str, error: Exception) -> AcmeliteError:
    """The error to report when `error` is raised on the node called `label`."""
    if isinstance(error, AcmeliteError):
        return error
    trace = "".join(traceback.format_exception(error)).rstrip()
    return NodeError(f"{label} failed:\n{trace}")


def users_traceback(error: BaseException) -> str:
    """The error and the lines that led to it, without those of acmelite and installed packages."""
    hidden = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), _PACKAGE, "<frozen")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(hidden)]
    return "".join(traceback.format_list(own)) + f"{type(error).__name__}: {error}"


def pack(error: AcmeliteError) -> tuple[str, str]:
    """Plain data from which another process can raise the same error."""
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == __name__)
    return kind.__name__, str(error)


def unpack(kind: str, message: str) -> AcmeliteError:
    """An error of the class with that name, as another process has reported it."""
    kinds = (AcmeliteError, ConfigError, SpecError, RunError, NodeError)
    return next(known for known in kinds if known.__name__ == kind)(message)


def did_you_mean(word: str, choices: Iterable[str], most: int = 1) -> str:
    """A hint that ends with a space, or no text if none of the choices is near `word`."""
    nearest = difflib.get_close_matches(word, list(choices), most)
    return f"Did you mean {' or '.join(nearest)}? " if nearest else ""
