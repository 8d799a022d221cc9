import concurrent.futures
import os
import signal
import socket
import time

import cloudpickle
import numpy as np
import psutil
import pytest

from acmelite import launch
from acmelite.errors import RunError
from acmelite.launch.processes import messages, ports
from acmelite.launch.processes.process import PackedNode
from acmelite.launch.processes.tree_cache import TreeCache
from acmelite.wire import codec, shared
from tests.launch.hosts import TOKEN, run_on, some_hosts


def make_program(work, services, **options):
    class Helper:
        """A local class travels by value, so its node need not import this file."""

        def total(self, array):
            return float(array.sum())

        def large(self):
            return launch.share(np.ones(100_000))

        def pause(self):
            launch.report("paused")
            os.kill(os.getpid(), signal.SIGSTOP)

        def tcp_connections(self):
            return len(psutil.Process().net_connections("tcp"))

        def close(self):
            pass

    program = launch.Program()
    helpers = program.add_group("helper", [launch.Service(Helper, **options)] * services)
    program.add_node("boss", launch.Worker(work, helpers))
    return program


def test_nodes_call_each_other_directly_and_a_host_fetches_a_shared_tree_once():
    def work(helpers):
        clients = [helper.connect() for helper in helpers]
        totals = []
        for value in range(6):
            tree = launch.share(np.full(100_000, value))
            calls = [client.call("total", tree) for client in clients for _ in range(2)]
            del tree
            totals.append({call.result() for call in calls}.pop())
        connections = [client.call("tcp_connections").result() for client in clients]
        return totals, connections, float(clients[1].call("large").result().sum())

    with some_hosts(2) as (near, far):
        host_of = {"boss": near, "helper/0": near, "helper/1": far, "helper/2": far}
        totals, connections, large = run_on(host_of.get, make_program(work, 3))["boss"]
        assert totals == [100_000 * value for value in range(6)] and large == 100_000
        assert connections == [0, 1, 1]
        assert near.relay._trees.copies_sent == 6
    assert not psutil.Process().children()


def test_a_host_that_vanishes_without_closing_a_socket_ends_the_calls_to_its_nodes():
    def work(helpers):
        try:
            helpers[0].connect().call("pause").result()
        except launch.NodeLostError:
            return helpers[0].connect().call("total", np.ones(3)).result()

    with some_hosts(2) as (near, far):

        def host_of(label):
            return near if label == "boss" or far.is_unplugged else far

        def unplug(_):
            far.is_unplugged = True

        notices = []
        supervision = launch.Supervision(on_report=unplug, on_notice=notices.append)
        program = make_program(work, 1, restartable=True)
        assert run_on(host_of, program, supervision) == {"boss": 3}
    assert "helper/0 was lost with its host. Restarting it (1 of 3)." in notices


def test_one_poll_has_the_latest_heartbeat_of_every_node_of_a_host():
    node = PackedNode("idle", cloudpickle.dumps(launch.Worker(time.sleep, 300)), launch.Resources())
    with some_hosts(1) as (host,):
        host.close()  # This test does the polling.
        for name in ("first", "second"):
            host.relay.start(name, node.label, node.code, False, {})
        heartbeats = {}
        while set(heartbeats.values()) != {1} or len(heartbeats) < 2:
            time.sleep(0.6)  # Each node sends several meanwhile.
            news = codec.decode(host.relay.poll())
            heartbeats = {
                name: sum(isinstance(event, messages.Heartbeat) for event in events)
                for name, events in news.items()
            }
            assert max(heartbeats.values(), default=0) <= 1


@pytest.fixture
def caches():
    made = [TreeCache("127.0.0.1", TOKEN) for _ in range(12)]
    yield made
    for cache in made:
        cache.close()


def content(file):
    return codec.decode(shared.take(os.dup(file.fileno())))["weights"].tolist()


def test_a_tree_reaches_every_host_and_none_sends_more_than_two_copies(caches):
    origin, *others = caches
    origin.publish("key", {"weights": np.arange(1000)})
    with concurrent.futures.ThreadPoolExecutor(2 * len(others)) as pool:
        files = pool.map(lambda cache: cache.fetch("key", origin.endpoint), others * 2)
        assert [content(file) for file in files] == [list(range(1000))] * 22
    copies = [cache.copies_sent for cache in caches]
    assert sum(copies) == len(others) and max(copies) == 2


def test_a_host_whose_neighbour_is_gone_goes_back_to_the_origin(caches):
    origin, first, second, third = caches[:4]
    origin.publish("key", {"weights": np.arange(3)})
    first.fetch("key", origin.endpoint)
    second.fetch("key", origin.endpoint)
    first.close()
    assert content(third.fetch("key", origin.endpoint)) == [0, 1, 2]
    assert origin.copies_sent == 3


def test_a_port_that_cannot_be_reached_is_an_error_that_names_it(caches, monkeypatch):
    monkeypatch.setattr(ports, "PATIENCE_SECONDS", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        origin = messages.Endpoint(*closed.getsockname())
        with pytest.raises(RunError, match=rf"port {origin.port} of 127.0.0.1.*firewall"):
            caches[0].fetch("key", origin)
