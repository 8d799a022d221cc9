"""Threads that end with their process."""

import threading
from collections.abc import Callable
from typing import ParamSpec

P = ParamSpec("P")


def in_background(function: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
    """Calls `function` on a new thread that nobody waits for."""
    threading.Thread(target=function, args=args, kwargs=kwargs, daemon=True).start()
