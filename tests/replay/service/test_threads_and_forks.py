import concurrent.futures
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import pytest

from acmelite import replay
from tests.replay.service.serving import TOKEN

START = f"""
import os, sys, time
from acmelite import replay
from acmelite.errors import ConfigError
server = replay.Server(
    [replay.Table.queue("q", 9)], 0, token={TOKEN!r}, checkpoint_dir=sys.argv[1]
)
client = replay.Client(server.address, {TOKEN!r})
"""


def script(body, folder):
    return [sys.executable, "-W", "ignore", "-c", START + textwrap.dedent(body), str(folder)]


@pytest.mark.parametrize("port", [None, 0])
def test_threads_that_share_a_client_lose_nothing_and_do_not_block_each_other(serve, port):
    _, client = serve(replay.Table.queue("q", 5), port=port)

    def insert(thread):
        return [client.insert("q", 100 * thread + index) for index in range(60)]

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        keys = pool.map(insert, range(3))
        drawn = [client.sample("q", timeout=60)[0] for _ in range(180)]
    assert sorted(each.key for each in drawn) == sorted(key for own in keys for key in own)
    assert len({each.data for each in drawn}) == 180


def test_without_prefetching_a_wait_that_has_ended_takes_no_item(serve):
    _, client = serve(replay.Table.queue("q", 5))
    with client.batches("q", 1, prefetch=0, timeout=0.05) as batches:
        with pytest.raises(TimeoutError):
            next(batches)
        client.insert("q", 7)
        time.sleep(0.3)
    assert client.info("q") == {"size": 1, "inserts": 1, "samples": 0}


@pytest.mark.parametrize("prefetch", [0, 2])
def test_another_thread_ends_a_wait_by_closing_the_batches(serve, prefetch):
    _, client = serve(replay.Table.queue("q", 5))
    batches = client.batches("q", 1, prefetch=prefetch, timeout=60)
    threading.Timer(0.2, batches.close).start()
    assert list(batches) == []


def test_a_forked_child_is_refused_its_parents_writer_and_batches(tmp_path):
    body = """
        client.insert("q", 1)
        writer, batches = client.trajectory_writer(1), client.batches("q", 1)
        if not os.fork():
            for call in (lambda: writer.append(1), lambda: next(batches)):
                try:
                    call()
                except ConfigError as error:
                    print(error, flush=True)
            client.insert("q", 2)
            os._exit(0)
        os.wait()
        print(next(batches).data, next(batches).data)
    """
    output = subprocess.check_output(script(body, tmp_path), text=True, timeout=120)
    assert output.count("before a fork. Ask the client for a new one") == 2
    assert output.endswith("[1] [2]\n")


def test_a_killed_servers_port_and_folder_are_free_though_its_forked_child_lives(serve, tmp_path):
    body = """
        key = client.insert("q", 1)
        if os.fork():
            time.sleep(120)
        print(server.port, key, flush=True)
        sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script(body, tmp_path), **pipes) as first:
        port, old_key = map(int, first.stdout.readline().split())
        os.kill(first.pid, signal.SIGKILL)
        first.wait()
        _, client = serve(replay.Table.queue("q", 9), port=port, checkpoint_dir=tmp_path)
        # A priority that is meant for the lost item must not reach a new one.
        assert client.insert("q", 2) != old_key
