"""The ports of a host's relay, and how other hosts reach them."""

import contextlib
import socket
import time
from collections.abc import Callable
from typing import TypeVar

from acmelite.errors import RunError
from acmelite.launch.processes.messages import Endpoint
from acmelite.system.threads import in_background
from acmelite.wire import channel

T = TypeVar("T")

PATIENCE_SECONDS = 90.0  # A cluster takes less to notice that a host is lost.
_PAUSE_SECONDS = 0.2


class Port:
    """Listens on a free port of `address`, and calls `serve` on a thread for each connection."""

    def __init__(self, address: str, serve: Callable[[socket.socket], None]) -> None:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, 0), family=family, backlog=socket.SOMAXCONN)
        self._serve = serve
        self.endpoint = Endpoint(address, self._listener.getsockname()[1])
        in_background(self._accept)

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            try:
                in_background(self._serve_and_close, self._listener.accept()[0])
            except (OSError, RuntimeError):
                # The port is closed, or this process has no descriptor or thread to spare.
                time.sleep(_PAUSE_SECONDS)

    def _serve_and_close(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            self._serve(connection)

    def close(self) -> None:
        channel.hang_up(self._listener)


def keep_trying(
    attempt: Callable[[], T], peer: Endpoint, is_wanted: Callable[[], bool] = lambda: True
) -> T:
    """Calls `attempt` until it raises no OSError. Once that is not wanted, it raises the last."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return attempt()
        except OSError as error:
            if not is_wanted():
                raise
            if time.monotonic() > deadline:
                raise RunError(
                    f"{socket.gethostname()} has not reached port {peer.port} of {peer.host} for "
                    f"{PATIENCE_SECONDS:.0f} s: {error}. The hosts must reach each other on every "
                    "TCP port. Check the firewall between them."
                ) from error
        time.sleep(_PAUSE_SECONDS)
