import os
import signal
import threading

import numpy as np
import pytest

from acmelite import replay
from acmelite.errors import ConfigError, RunError
from tests.probes import queue, ratio_table

WRITER = """
import signal, sys, numpy as np
from acmelite import replay
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
client = replay.Client(sys.argv[1])
for number in range(40):
    client.insert("queue", {"number": number, "frames": np.full((20, 84, 84), number, np.uint8)})
    print(number, flush=True)
"""


def test_another_process_inserts_as_fast_as_the_limiter_lets_it(command):
    with replay.Server([queue(4)]) as server:
        writer, client = command("-c", WRITER, server.address), replay.Client(server.address)
        writer.wait_for("3\n")
        assert client.info("queue") == {"size": 4, "inserts": 4, "samples": 0}
        samples = [sample for _ in range(20) for sample in client.sample("queue", 2)]
        writer.finish()
    assert [sample.data["number"] for sample in samples] == list(range(40))
    assert all((sample.data["frames"] == sample.data["number"]).all() for sample in samples)
    assert not os.path.exists(server.address)


def test_a_blocked_client_can_be_interrupted(command):
    with replay.Server([queue(4)]) as server:
        writer = command("-c", WRITER, server.address)
        writer.wait_for("3\n")
        writer.process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in writer.finish(-signal.SIGINT, seconds=5)


def test_priorities_and_refusals_cross_the_socket():
    with replay.Server([ratio_table(9, 1, 100)]) as server:
        client = replay.Client(server.address)
        keys = [client.insert("ratio", np.array(item)) for item in range(2)]
        client.update_priorities("ratio", {keys[0]: 0})
        assert {sample.key for sample in client.sample("ratio", 10)} == {keys[1]}
        with pytest.raises(ConfigError, match="refuses priority nan"):
            client.insert("ratio", 1, float("nan"))
        with pytest.raises(ConfigError, match="The server has 'ratio'"):
            client.sample("typo")
        with pytest.raises(ConfigError, match="Did you mean ratio"):
            client.info("ration")


def test_a_wait_ends_with_its_timeout_or_with_the_server():
    server = replay.Server([queue()])
    client = replay.Client(server.address)
    with pytest.raises(TimeoutError, match="holds 0 items"):
        client.sample("queue", timeout=0.05)
    threading.Timer(0.1, server.stop).start()
    with pytest.raises(RunError, match="has stopped"):
        client.sample("queue")


def test_large_samples_stay_as_they_are_while_later_ones_arrive():
    """They come in shared memory that is used again, as soon as no view of it is left."""
    fifo, random = replay.selectors.Fifo(), np.random.default_rng(0)
    table = replay.Table("t", fifo, fifo, 100, replay.rate_limiters.Queue(100), 1)
    with replay.Server([table]) as server:
        client, kept = replay.Client(server.address), {}
        for index in range(60):
            client.insert("t", np.full(random.integers(100, 2000 * (index + 30)), index))
        for index in range(60):
            kept[index] = client.sample("t")[0].data[1:][::2]
            assert all((view == value).all() for value, view in kept.items())
            kept = {value: view for value, view in kept.items() if random.random() < 0.8}
