"""Tables, steps and connections for the tests of the replay server."""

import contextlib
import socket

import numpy as np

from acmelite import replay
from acmelite.replay.service import messages
from acmelite.wire import tls

TOKEN = "a token for the tests"


def uniform(size=1000, name="table", **options):
    selectors, limiter = replay.selectors, replay.rate_limiters.MinSize(1)
    return replay.Table(name, selectors.Uniform(), selectors.Fifo(), size, limiter, **options)


def prioritized(size=1000, limiter=None):
    selectors, limiter = replay.selectors, limiter or replay.rate_limiters.MinSize(1)
    return replay.Table("table", selectors.Prioritized(1), selectors.Fifo(), size, limiter)


def frame(number, size=2048):
    """Large enough to be stored compressed, and too random to become smaller for it."""
    return np.random.default_rng(number).integers(0, 256, size, np.uint8)


def write_windows(writer, numbers, length, table="table"):
    """A step for each number, and an item of the last `length` steps at each."""
    for number in numbers:
        writer.append({"number": number, "frame": frame(number)})
        if writer.episode_steps >= length:
            window = {name: column[-length:] for name, column in writer.history.items()}
            writer.create_item(table, 1.0, window)


def last_number(window):
    """Checks that the window is one of `write_windows`."""
    numbers = window["number"].tolist()
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert np.array_equal(window["frame"], [frame(number) for number in numbers])
    return numbers[-1]


def keep_waiting():
    pass


@contextlib.contextmanager
def raw_connection(server, session="raw"):
    """A connection that has proved the token, as its socket and as an exchange of messages."""
    plain = socket.create_connection(("127.0.0.1", server.port))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with tls.contexts(TOKEN).client.wrap_socket(plain) as connection:
        exchange = tls.TlsExchange(connection)
        exchange.send(messages.Hello(messages.VERSION, session), keep_waiting)
        assert isinstance(exchange.receive(keep_waiting), messages.Done)
        yield connection, exchange
