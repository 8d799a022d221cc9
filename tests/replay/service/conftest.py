import contextlib

import pytest

from acmelite import replay
from tests.replay.service.serving import TOKEN


@pytest.fixture
def serve():
    """Starts a server on loopback TCP, or on a Unix socket with port=None, and a client of it."""
    with contextlib.ExitStack() as stack:

        def start(*tables, port=0, **options):
            server = stack.enter_context(replay.Server(tables, port, token=TOKEN, **options))
            return server, stack.enter_context(replay.Client(server.address, TOKEN))

        yield start
