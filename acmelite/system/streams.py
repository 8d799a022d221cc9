"""The standard streams of a process that was started without them, as by `>&-`."""

import os
import sys


def replace_closed() -> None:
    """Opens the null device in place of each closed stream.

    Otherwise the next file to be opened would get the stream's descriptor, and whatever native
    code or a child process printed would end up in that file.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
