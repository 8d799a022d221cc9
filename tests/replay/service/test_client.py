import logging
import pickle
import signal

import numpy as np
import pytest
from dm_env import specs

from acmelite import replay
from acmelite.errors import ConfigError
from acmelite.replay.service import session
from tests.commands import wait_until
from tests.replay.service.serving import TOKEN, last_number, prioritized, uniform, write_windows


def test_batches_stack_the_items_with_their_keys_and_probabilities(serve):
    _, client = serve(prioritized())
    with client.trajectory_writer(4) as writer:
        write_windows(writer, range(8), 4)
    keys = {last_number(each.data): each.key for each in client.sample("table", 200)}
    client.mutate_priorities("table", {keys[3]: 0, keys[4]: 2}, deletes=[keys[5], keys[5], 12345])
    with client.batches("table", 100) as batches:
        batch = next(batches)
    assert list(batches) == []
    assert batch.data["frame"].shape == (100, 4, 2048) and set(batch.table_sizes) == {4}
    found = set()
    for row in range(100):
        number = last_number({name: leaf[row] for name, leaf in batch.data.items()})
        assert batch.keys[row] == keys[number]
        found.add((number, batch.probabilities[row]))
    assert found == {(4, 0.5), (6, 0.25), (7, 0.25)}


@pytest.mark.parametrize("prefetch", [0, 3])
def test_batches_are_drawn_ahead_and_no_further(serve, prefetch):
    _, client = serve(replay.Table.queue("queue", 20))
    for number in range(20):
        client.insert("queue", number)
    with client.batches("queue", 2, prefetch=prefetch) as batches:
        assert next(batches).data.tolist() == [0, 1]
        wait_until(lambda: client.info("queue")["samples"] == 2 + 2 * prefetch)
        assert client.sample("queue")[0].data == 2 + 2 * prefetch


def test_a_batch_mixes_whole_items_with_a_writers_if_their_shapes_agree(serve):
    _, client = serve(replay.Table.queue("queue", 9))
    client.insert("queue", np.array([7]))
    with client.trajectory_writer(2) as writer:
        for length in (1, 1, 2):
            writer.append(length)
            writer.create_item("queue", 1.0, writer.history[-length:])
    batches = client.batches("queue", 2, timeout=0.5, prefetch=0)
    with batches:
        assert wait_until(lambda: _next_or_none(batches)).data.tolist() == [[7], [1]]
        with pytest.raises(ConfigError, match=r"cannot share a batch.*int64\[1\].*int64\[2\]"):
            wait_until(lambda: _next_or_none(batches))
        with pytest.raises(TimeoutError, match=r"Could not sample within 0\.5 s"):
            next(batches)


def _next_or_none(batches):
    try:
        return next(batches)
    except TimeoutError:
        return None


def test_a_stack_gives_the_newest_first_and_a_reset_gives_no_key_again(serve):
    _, client = serve(replay.Table.stack("stack", 3))
    old_keys = [client.insert("stack", number) for number in range(3)]
    with pytest.raises(TimeoutError):
        client.insert("stack", 3, timeout=0)
    client.reset("stack")
    assert client.info("stack") == {"size": 0, "inserts": 0, "samples": 0}
    for number in range(3):
        client.insert("stack", number)
    client.mutate_priorities("stack", deletes=old_keys)
    assert [sample.data for sample in client.sample("stack", 3)] == [2, 1, 0]


def test_server_info_has_the_rules_the_signature_and_the_counts(serve):
    table = uniform(7, signature={"x": specs.Array((2,), np.float32)})
    table.insert_many({"x": np.ones((3, 2), np.float32)}, np.ones(3))
    with pytest.raises(ConfigError, match=r"item\['x'\] is float16\[2\]"):
        table.insert_many({"x": np.ones((3, 2), np.float16)}, np.ones(3))
    _, client = serve(table)
    assert client.sample("table", 2)[0].data["x"].tolist() == [1, 1]
    info = pickle.loads(pickle.dumps(client)).server_info()["table"]
    assert (info.max_size, info.current_size, info.inserts, info.samples) == (7, 3, 3, 2)
    assert info.sampler == "Uniform()" and info.rate_limiter.min_size_to_sample == 1
    assert info.signature == {"x": replay.Spec((2,), np.float32)}


@pytest.mark.parametrize("call", ["sample", "batches", "flush"])
def test_a_long_wait_says_what_it_is_for(serve, call, monkeypatch):
    class Stop(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith("Waiting") and "holds" in record.getMessage():
                raise InterruptedError(record.getMessage())

    _, client = serve(replay.Table.queue("table", 2))
    monkeypatch.setattr(session, "_FIRST_NOTICE_SECONDS", 0.05)
    monkeypatch.setattr(logging.getLogger("acmelite"), "handlers", [Stop()])
    with pytest.raises(InterruptedError, match=r"s to (sample|insert): table 'table' holds \d"):
        if call == "sample":
            client.sample("table")
        elif call == "batches":
            with client.batches("table", 1) as batches:
                next(batches)
        else:
            with client.trajectory_writer(1) as writer:
                write_windows(writer, range(3), 1)


WAITER = """
import signal, sys
from acmelite import replay
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
client = replay.Client(*sys.argv[1:])
writer = client.trajectory_writer(1)
writer.append(0)
for _ in range(2):
    writer.create_item("full", 1.0, writer.history[-1])
waits = [writer.flush, client.batches("empty", 1).__next__, lambda: client.sample("empty")]
for number, wait in enumerate(waits):
    try:
        print("waiting", number, flush=True)
        wait()
    except KeyboardInterrupt:
        print("interrupted", client.info("empty")["size"], flush=True)
"""


def test_each_wait_can_be_interrupted_and_the_client_goes_on(serve, command):
    server, _ = serve(replay.Table.queue("full", 1), uniform(name="empty"))
    waiter = command("-c", WAITER, server.address, TOKEN)
    for number in range(3):
        waiter.wait_for(f"waiting {number}")
        waiter.process.send_signal(signal.SIGINT)
    assert waiter.finish().count("interrupted 0") == 3


FORKER = """
import os, sys
from acmelite import replay
client = replay.Client(*sys.argv[1:])
client.insert("table", "before")
if os.fork() == 0:
    client.insert("table", "child")
    client.close()
    os._exit(0)
os.wait()
client.insert("table", "parent")
"""


def test_a_forked_child_is_a_client_of_its_own(serve, command):
    server, client = serve(replay.Table.queue("table", 3))
    assert command("-c", FORKER, server.address, TOKEN).finish() == ""
    drawn = client.sample("table", 3, timeout=0)
    assert [sample.data for sample in drawn] == ["before", "child", "parent"]


@pytest.mark.parametrize("items", [(2**60 + 1, np.float32(1)), (np.uint8(3), "hi"), ([1], [1, 2])])
def test_items_that_a_batch_would_change_are_refused_and_handed_over(serve, items):
    _, client = serve(replay.Table.queue("q", 5))
    for item in items:
        client.insert("q", item)
    with pytest.raises(ConfigError, match="cannot share a batch") as refusal:
        next(client.batches("q", 2, prefetch=0))
    assert refusal.value.items == list(items)


def test_whole_and_real_numbers_share_a_batch_and_so_do_texts(serve):
    _, client = serve(replay.Table.queue("q", 5))
    client.insert("q", (0, 1, "a"))
    client.insert("q", (0.5, np.nan, "long"))
    data = next(client.batches("q", 2, prefetch=0)).data
    np.testing.assert_equal(data, ([0, 0.5], [1, np.nan], ["a", "long"]))


def test_arguments_in_another_order_or_form_are_refused_with_the_right_one(serve):
    server, client = serve(replay.Table.queue("q", 5))
    with pytest.raises(ConfigError, match="Give the name first"):
        client.insert([1, 2], {"q": 1.0})
    with pytest.raises(ConfigError, match=r"dict\(zip"):
        client.mutate_priorities("q", [1], [0.5])
    with pytest.raises(ConfigError, match="the server's `address`"):
        replay.Client(server.port)
