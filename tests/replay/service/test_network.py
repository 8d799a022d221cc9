"""Faults of clients, of servers and of the connections between them. All is on loopback."""

import collections
import contextlib
import signal
import socket
import ssl
import threading

import numpy as np
import psutil
import pytest

from acmelite import replay
from acmelite.errors import ConfigError
from acmelite.replay.frames import compress
from acmelite.replay.service import forms, messages, session
from acmelite.wire import codec, tls
from tests.commands import wait_until
from tests.conftest import ROOT
from tests.replay.service.serving import (
    TOKEN,
    keep_waiting,
    last_number,
    raw_connection,
    uniform,
    write_windows,
)


def listening():
    connections = psutil.Process().net_connections("tcp")
    return {tuple(each.laddr) for each in connections if each.status == psutil.CONN_LISTEN}


def test_tcp_is_opt_in_needs_a_token_and_stays_on_loopback(serve):
    before = listening()
    serve(uniform(), port=None)
    assert listening() == before
    server, _ = serve(uniform())
    assert listening() - before == {("127.0.0.1", server.port)}
    for token in (None, "short"):
        with pytest.raises(ConfigError, match="TCP needs a token"):
            replay.Server([uniform()], port=0, token=token)
        with pytest.raises(ConfigError, match="TCP needs a token"):
            replay.Client(server.address, token)
    with pytest.raises(ConfigError, match="Cannot listen on port"):
        serve(uniform(), port=server.port)
    with pytest.raises(ConfigError, match="needs a port"):
        replay.Server([uniform()], host="127.0.0.1")


@pytest.fixture
def guarded(serve):
    """A server that must still have the items of its queue, and take more, when the test ends."""
    tables = replay.Table.queue("queue", 99), uniform()
    server, client = serve(*tables, max_message_bytes=2**20)
    with client.trajectory_writer(3) as writer:
        write_windows(writer, range(10), 3, "queue")
        writer.flush()
        yield server, client
        write_windows(writer, range(10, 20), 3, "queue")
    assert client.info("queue") == {"size": 18, "inserts": 18, "samples": 0}
    assert [last_number(each.data) for each in client.sample("queue", 18)] == list(range(2, 20))


def test_each_side_refuses_one_without_the_token(guarded):
    server, _ = guarded
    with pytest.raises(ConfigError, match="has another token"):
        replay.Client(server.address, "not the token of the server").reset("queue")
    # This client does not check the server, and has no certificate to show.
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname = False
    trusting.verify_mode = ssl.CERT_NONE
    with trusting.wrap_socket(socket.create_connection(("127.0.0.1", server.port))) as connection:
        exchange = tls.TlsExchange(connection)
        with pytest.raises(OSError):
            exchange.send(messages.Hello(messages.VERSION, "stranger"), keep_waiting)
            exchange.receive(keep_waiting)


def framed(body):
    return tls.HEADER.pack(tls.MARK, len(body)) + body


def encoded(operation):
    return b"".join(codec.encode(messages.Request(operation, 0.0)))


def test_an_oversized_message_is_refused_before_it_is_read(guarded):
    server, client = guarded
    with raw_connection(server) as (connection, exchange):
        connection.sendall(tls.HEADER.pack(tls.MARK, 2**60))
        assert "past the server's max_message_bytes" in exchange.receive(keep_waiting).message
    with pytest.raises(ConfigError, match="past the server's max_message_bytes=1,048,576"):
        client.insert("queue", np.zeros(2**20, np.uint8))


def test_clients_that_stall_or_send_half_a_message_harm_no_other(guarded):
    server, client = guarded
    reset = encoded(messages.Reset(1, "queue"))
    client.insert("table", np.zeros(900_000, np.uint8))
    with contextlib.ExitStack() as stack:
        for first_bytes in (b"", b"\x16\x03", b"GET / HTTP/1.1\r\n\r\n"):
            plain = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            plain.sendall(first_bytes)
        half_sent, _ = stack.enter_context(raw_connection(server))
        half_sent.sendall(framed(reset)[:-1])
        never_reading, _ = stack.enter_context(raw_connection(server))
        never_reading.sendall(framed(encoded(messages.Draw(1, "table", 30, False))))
        wait_until(lambda: client.info("table")["samples"] == 30)
        cut, exchange = stack.enter_context(raw_connection(server))
        cut.sendall(framed(reset[:-9]))
        assert "refused a message" in exchange.receive(keep_waiting).message
        assert replay.Client(server.address, TOKEN).sample("table")


def test_an_array_of_pointers_and_another_version_are_refused(guarded):
    server, _ = guarded
    insert = encoded(messages.Insert(1, "queue", np.ones(4, np.uint64), 1.0))
    with raw_connection(server) as (connection, exchange):
        connection.sendall(framed(insert.replace(b"uint64", b"object")))
        assert "cannot be sent or stored" in exchange.receive(keep_waiting).message
    with contextlib.closing(tls.connect("127.0.0.1", server.port, TOKEN, keep_waiting)) as exchange:
        exchange.send(messages.Hello(messages.VERSION + 1, "newer"), keep_waiting)
        assert "same version" in exchange.receive(keep_waiting).message


def valid_operations():
    small = forms.PageKind("int64", (), 16)
    large = forms.PageKind("uint8", (2048,), 2)
    selection = forms.Selection(2, (1, 0), False)
    form = forms.Form([0, 0], [forms.Leaf(small, selection), forms.Leaf(large, selection)])
    pages = [
        messages.NewPages(0, small, [0], np.arange(16)[None]),
        messages.NewPages(1, large, [0], compress([np.zeros((1, 2, 2048), np.uint8)])),
    ]
    items = messages.NewItems("table", form.encoded(), [0, 1], np.zeros((1, 2), int), np.ones(1))
    write = messages.WriteItems(1, 0, pages, [items])
    keys = np.arange(2)
    return [
        *[write] * 5,
        messages.Insert(1, "table", {"x": np.arange(3)}, 1.0),
        messages.Draw(1, "table", 2, True),
        messages.MutatePriorities(1, "table", keys, np.ones(2), keys),
    ]


ODD_VALUES = [None, -1, 0, 3, 2**40, 2**70, float("nan"), "x", b"x", [], [1], np.ones((1, 2))]


def with_an_odd_value(node, random):
    if isinstance(node, bytes) and random.random() < 0.8:  # A form.
        return b"".join(codec.encode(with_an_odd_value(codec.decode(node), random)))
    if not isinstance(node, (list, tuple)) or not node or random.random() < 0.05:
        return ODD_VALUES[random.integers(len(ODD_VALUES))]
    children = list(node)
    place = random.integers(len(children))
    children[place] = with_an_odd_value(children[place], random)
    return type(node)(*children) if hasattr(node, "_fields") else children


def with_odd_bytes(body, random):
    data = np.frombuffer(body, np.uint8).copy()
    data[random.integers(len(data))] = random.choice([random.integers(256), *b"0129-"])
    return data.tobytes()


def test_a_fuzzed_message_is_refused_or_leaves_the_server_whole(serve, tmp_path):
    random = np.random.default_rng(0)
    server, client = serve(uniform(), uniform(name="other"), checkpoint_dir=tmp_path)
    with client.trajectory_writer(3) as writer:
        write_windows(writer, range(10), 3, "other")
    operations, replies = valid_operations(), collections.Counter()
    for number in range(400):
        operation = operations[random.integers(len(operations))]
        if number % 2:
            body = encoded(with_an_odd_value(operation, random))
        else:
            body = with_odd_bytes(encoded(operation), random)
        with raw_connection(server, session=str(number)) as (connection, exchange):
            connection.sendall(framed(body))
            replies[type(exchange.receive(keep_waiting))] += 1
    assert replies[messages.Failed] > 200 and replies[messages.Done] > 10
    client.checkpoint()
    server.stop()
    _, client = serve(uniform(), uniform(name="other"), checkpoint_dir=tmp_path)
    drawn = client.sample("table", 1000)  # Whatever was accepted can be read.
    assert len({sample.key for sample in drawn}) == client.info("table")["size"]
    assert {last_number(each.data) for each in client.sample("other", 200)} == set(range(2, 10))


class Relay:
    """Passes a server's traffic on, keeps a copy, and cuts each connection after some bytes."""

    def __init__(self, server, cut_after):
        self.seen = bytearray()
        self.connection_count = 0
        self._server_port, self._cut_after = server.port, cut_after
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self._server_port))
                self.connection_count += 1
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    arguments = (*ends, self._cut_after())
                    threading.Thread(target=self._pass_on, args=arguments, daemon=True).start()

    def _pass_on(self, source, target, bytes_left):
        with contextlib.suppress(OSError):
            while bytes_left and (data := source.recv(min(bytes_left, 2**16))):
                self.seen += data
                target.sendall(data)
                bytes_left -= len(data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()


def test_neither_the_token_nor_the_data_can_be_read_on_the_way(serve):
    server, _ = serve(uniform())
    with contextlib.closing(Relay(server, lambda: 2**40)) as relay:
        client = replay.Client(relay.address, TOKEN)
        client.insert("table", b"a secret" * 1000)
        assert client.sample("table")[0].data.startswith(b"a secret")
    assert len(relay.seen) > 16_000
    assert not any(word in relay.seen for word in (b"a secret", b"table", TOKEN.encode()))


def test_cut_connections_neither_lose_nor_repeat_an_item_of_a_queue(serve, monkeypatch, caplog):
    monkeypatch.setattr(session, "_RETRY_SECONDS", 0)
    random = np.random.default_rng(0)
    server, direct = serve(replay.Table.queue("table", 999), replay.Table.queue("whole", 999))
    with contextlib.closing(Relay(server, lambda: int(2 ** random.uniform(9, 15)))) as relay:
        client = replay.Client(relay.address, TOKEN)
        keys = [client.insert("whole", number) for number in range(100)]
        with client.trajectory_writer(2) as writer:
            for number in range(101):
                write_windows(writer, [number], 2)
                writer.flush()
        assert direct.info("table")["size"] == direct.info("whole")["size"] == 100
        drawn = [client.sample("whole", timeout=60)[0] for _ in range(100)]
        assert [(each.key, each.data) for each in drawn] == list(zip(keys, range(100), strict=True))
        with client.batches("table", 1, timeout=60) as batches:
            assert [next(batches).data["number"][0, -1] for _ in range(100)] == list(range(1, 101))
    assert relay.connection_count > 50
    assert "Cannot reach the replay server" in caplog.text and "Reached the replay" in caplog.text


def test_a_client_that_leaves_while_it_waits_takes_no_item(serve):
    server, client = serve(replay.Table.queue("queue", 5))
    with raw_connection(server) as (_, exchange):
        exchange.send(messages.Request(messages.Draw(1, "queue", 1, False), 1.0), keep_waiting)
    client.insert("queue", 7)
    wait_until(lambda: len(server._operations._callers) == 1)
    assert client.sample("queue", timeout=0)[0].data == 7


SERVER = """
import sys
from acmelite import replay
token, port, folder = sys.argv[1:]
tables = [replay.Table.queue("table", 99), replay.Table.queue("whole", 99)]
server = replay.Server(tables, int(port), token=token, checkpoint_dir=folder)
print("port", server.port, flush=True)
server.wait()
"""


def test_clients_outlive_a_killed_server_and_learn_what_it_lost(command, tmp_path, monkeypatch):
    first = command("-c", SERVER, TOKEN, 0, tmp_path / "saved")
    port = first.wait_for(r"port (\d+)\n")[1]
    client = replay.Client(f"127.0.0.1:{port}", TOKEN)
    impatient = replay.Client(f"127.0.0.1:{port}", TOKEN, reconnect_seconds=0)
    tolerant = replay.Client(f"127.0.0.1:{port}", TOKEN, allow_lost_writes=True)
    with client.trajectory_writer(3) as saved, client.trajectory_writer(3) as unsaved:
        write_windows(saved, range(5), 3)
        saved.flush()
        impatient.insert("whole", "saved")
        client.checkpoint()
        write_windows(unsaved, range(100, 104), 3)
        unsaved.flush()
        client.insert("whole", "lost")
        tolerant.insert("whole", "lost")

        first.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(first.process.pid).status() == psutil.STATUS_STOPPED)
        with monkeypatch.context() as patch, pytest.raises(TimeoutError, match="does not answer"):
            patch.setattr(session, "_GRACE_SECONDS", 0)
            client.server_info(timeout=0.1)
        write_windows(saved, range(5, 8), 3)
        first.process.kill()
        first.process.wait()
        with pytest.raises(replay.ServerLostError, match="has stopped"):
            impatient.info("whole")

        command("-c", SERVER, TOKEN, port, tmp_path / "saved")
        saved.flush()
        write_windows(unsaved, [104], 3)
        with pytest.raises(replay.WritesLostError, match="last 2 writes"):
            unsaved.flush()
    with pytest.raises(replay.WritesLostError, match="last 1 writes"):
        client.insert("whole", "refused")
    for each in (client, impatient, tolerant):
        each.insert("whole", "new")
    assert client.info("table")["size"] == 7
    assert [last_number(each.data) for each in client.sample("table", 7)] == [*range(2, 8), 104]
    assert [each.data for each in client.sample("whole", 4)] == ["saved", "new", "new", "new"]


WRITER = """
import itertools, sys
from acmelite import replay
from tests.replay.service.serving import write_windows
with replay.Client(*sys.argv[1:]).trajectory_writer(3) as writer:
    write_windows(writer, itertools.count(), 3)
"""


def test_a_killed_writer_leaves_whole_items_in_order(serve, command):
    server, client = serve(replay.Table.queue("table", 50))
    writer = command("-c", WRITER, server.address, TOKEN, cwd=ROOT)
    numbers = [last_number(each.data) for each in client.sample("table", 50)]
    writer.process.kill()
    wait_until(lambda: len(server._operations._callers) == 1)
    while client.info("table")["size"]:
        numbers.append(last_number(client.sample("table")[0].data))
    assert numbers == list(range(2, len(numbers) + 2))
