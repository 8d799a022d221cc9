"""The command line, and the two functions with which a script of your own gets the same one."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn

from acmelite.cli.commands import exit_after

if TYPE_CHECKING:
    from acmelite.cli.train import CommandLine

__all__ = ["read_flags", "run_main"]


def read_flags(agent: ModuleType) -> "CommandLine":
    """The environment, the config and the settings that the flags ask for.

    `agent` is an agent's module, such as `acmelite.agents.impala`.
    """
    from acmelite.cli import train

    return train.read(agent, sys.argv[1:])


def run_main(main: Callable[[], object]) -> NoReturn:
    """Calls `main` and exits. acmelite's errors become short messages, and Ctrl-C is quiet."""

    def work() -> None:
        main()

    exit_after(work)
