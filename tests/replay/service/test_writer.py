import collections
import gc
import os
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from acmelite import replay
from acmelite.errors import ConfigError
from acmelite.replay.service import sending, trajectories
from tests.commands import wait_until
from tests.replay.service.serving import frame, last_number, uniform, write_windows

Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize("port", [0, None], ids=["tcp", "unix"])
@pytest.mark.parametrize("seed", range(3))
def test_items_hold_the_steps_that_were_indexed(serve, port, seed):
    """With any index, pages sent half full, episodes, and a leaf that some steps lack."""
    random = np.random.default_rng(seed)
    _, client = serve(replay.Table.queue("queue", 1000), port=port)
    expected, episode = [], []
    with client.trajectory_writer(30) as writer:
        for number in range(200):
            step = {"small": np.float32([number, -number]), "large": frame(number, 30_000)}
            if random.random() < 0.1:
                step["rare"] = frame(number, 100_000)
            writer.append(step)
            episode.append(step)
            back = int(random.integers(1, min(len(episode), 30) + 1))
            indexes = [-back, slice(-back, None), slice(-back, None, 3), [-1, -back, -1]]
            picked = {name: indexes[random.integers(4)] for name in ("small", "large")}
            if rare := [at for at in range(-back, 0) if "rare" in episode[at]]:
                picked["rare"] = rare
            item = {name: writer.history[name][index] for name, index in picked.items()}
            writer.create_item("queue", 1.0, item)
            places = {name: np.arange(len(episode))[index] for name, index in picked.items()}
            expected.append(
                {
                    name: [episode[at][name] for at in where]
                    if where.ndim
                    else episode[where][name]
                    for name, where in places.items()
                }
            )
            assert_array_equal(item["small"].numpy(), expected[-1]["small"])
            if random.random() < 0.2:
                writer.flush()
            if random.random() < 0.02:
                writer.end_episode()
                episode = []
    samples = [sample for _ in range(20) for sample in client.sample("queue", 10)]
    for sample, item in zip(samples, expected, strict=True):
        assert sample.data.keys() == item.keys()
        for name, steps in item.items():
            assert_array_equal(sample.data[name], np.array(steps), strict=True)


def test_structures_dtypes_and_partial_steps_survive(serve):
    _, client = serve(replay.Table.queue("queue", 10))
    half = np.ones(600, ml_dtypes.bfloat16)
    with client.trajectory_writer(2) as writer:
        reused = np.zeros(2, np.int16)
        writer.append(Pair(reused, None), partial_step=True)
        reused += 1
        assert writer.episode_steps == 0
        writer.append(Pair(None, [True, half]))
        assert writer.episode_steps == 1
        first, (flag, halves) = writer.history
        writer.create_item("queue", 1.0, Pair(first[0], {"both": (flag[-1], halves[-1:])}))
    data = client.sample("queue")[0].data
    assert type(data) is Pair
    assert_array_equal(data.first, np.zeros(2, np.int16), strict=True)
    flag, halves = data.second["both"]
    assert flag is np.True_ and halves.dtype == half.dtype and halves.shape == (1, 600)


def test_windows_of_40_steps_take_under_twice_the_space_of_their_steps(serve, tmp_path):
    step_count = 1000
    step_bytes = step_count * (frame(0).nbytes + 8)
    _, client = serve(uniform(step_count), checkpoint_dir=tmp_path)
    tracemalloc.start()
    try:
        with client.trajectory_writer(40) as writer:
            write_windows(writer, range(step_count), 40)
        del writer
        gc.collect()
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert client.info("table")["size"] == step_count - 39
    assert step_bytes < held_bytes < 2 * step_bytes
    assert step_bytes < os.path.getsize(client.checkpoint()) < 1.1 * step_bytes


def test_pages_are_used_again_once_no_table_and_no_writer_needs_them(serve, monkeypatch):
    monkeypatch.setattr(trajectories, "_LARGEST_SWEEP_SHARE", float("inf"))
    server, client = serve(uniform(20), uniform(5, "kept"))
    with client.trajectory_writer(3) as idle, client.trajectory_writer(3) as writer:
        write_windows(idle, range(5000, 5004), 3, "kept")
        idle.flush()
        for start in range(0, 1500, 30):
            write_windows(writer, range(start, start + 30), 3)
            writer.flush()
            assert all(last_number(each.data) >= start for each in client.sample("table", 5))
        assert {last_number(each.data) for each in client.sample("kept", 5)} <= {5002, 5003}
        client.reset("kept")  # Now only the idle writer holds its steps.
        write_windows(writer, range(1500, 1600), 3)
        writer.flush()
        write_windows(idle, [5004], 3, "kept")
    assert last_number(client.sample("kept")[0].data) == 5004
    # The frames have filled over 500 pages.
    assert max(pool.numbers.count for pool in server._operations._store.pools.values()) < 150


def test_items_wait_for_the_limiter_in_order_and_arrive_without_a_flush(serve):
    _, client = serve(replay.Table.queue("table", 3))
    with client.trajectory_writer(2) as writer:
        write_windows(writer, range(11), 2)
        wait_until(lambda: client.info("table")["size"] == 3)
        writer.flush(block_until_num_items=7)
        with pytest.raises(TimeoutError, match="holds 3 items"):
            writer.flush(block_until_num_items=6, timeout_ms=50)
        numbers = [last_number(client.sample("table")[0].data) for _ in range(10)]
    assert numbers == list(range(1, 11))


def test_a_writer_that_is_far_ahead_waits(serve, monkeypatch):
    monkeypatch.setattr(sending, "_MOST_PENDING_BYTES", 50_000)
    _, client = serve(uniform())
    with client.trajectory_writer(2) as writer:
        write_windows(writer, range(200), 2)
        assert client.info("table")["size"] > 180


def test_an_exception_ends_a_blocked_writer_and_says_what_is_unconfirmed(serve, caplog):
    _, client = serve(replay.Table.queue("table", 1))
    with pytest.raises(KeyError), client.trajectory_writer(1) as writer:
        write_windows(writer, range(4), 1)
        writer.flush(block_until_num_items=3)
        raise KeyError
    assert "closed with 3 items that the server had not confirmed" in caplog.text
    with pytest.raises(ConfigError, match="is closed"):
        writer.append({"number": 4})


def test_messages_are_cut_to_the_servers_limit(serve):
    _, client = serve(uniform(), max_message_bytes=2**16)
    with client.trajectory_writer(2) as writer:
        write_windows(writer, range(300), 2)
    assert client.info("table")["size"] == 299
    writer = client.trajectory_writer(1)
    writer.append(frame(0, 100_000))
    writer.create_item("table", 1.0, writer.history[-1])
    for _ in range(2):
        with pytest.raises(ConfigError, match="past the server's max_message_bytes=65,536"):
            writer.flush()


def test_mistakes_are_refused_at_once_and_change_nothing(serve):
    signature = {"x": replay.Spec([None], np.int64)}
    _, client = serve(replay.Table.queue("queue", 9, signature=signature))
    with client.trajectory_writer(3) as writer, client.trajectory_writer(3) as other:
        other.append(0)
        for number in range(5):
            writer.append({"x": number, "y": 0.5 if number == 3 else None})
        x, y = writer.history["x"], writer.history["y"]
        mistakes = {
            r"history\['x'\] is float64\[\] in this step": lambda: writer.append({"x": 0.5}),
            "another structure": lambda: writer.append({"new": 1, "x": [1, 2]}),
            "takes numbers": lambda: writer.append({"x": 5, "text": "a"}),
            "Raise num_keep_alive_refs to 4": lambda: x[-4:],
            "has 5 steps, which is too few": lambda: x[-6:],
            "not appended at each": lambda: y[-2:],
            "was not appended": lambda: y[-3],
            "Did you mean queue": lambda: writer.create_item("queu", 1, {"x": x[-1:]}),
            "refuses priority -1": lambda: writer.create_item("queue", -1, {"x": x[-1:]}),
            "leaf is a ColumnHistory": lambda: writer.create_item("queue", 1, {"x": x}),
            "this writer's history": lambda: writer.create_item("queue", 1, other.history[-1]),
            r"item\['x'\] is int64\[\]": lambda: writer.create_item("queue", 1, {"x": x[-1]}),
            r"item\['x'\] is missing": lambda: client.insert("queue", {"y": np.arange(2)}),
            "num_keep_alive_refs=0": lambda: client.trajectory_writer(0),
        }
        for message, mistake in mistakes.items():
            with pytest.raises(ConfigError, match=message):
                mistake()
        stale = x[-3:]
        writer.create_item("queue", 1, {"x": stale})
        assert writer.history.keys() == {"x", "y"}
        writer.append({"x": 5}, partial_step=True)
        with pytest.raises(ConfigError, match="already has"):
            writer.append({"x": 5})
        writer.end_episode()
        with pytest.raises(ConfigError, match="episode that has ended"):
            writer.create_item("queue", 1, {"x": stale})
    assert client.server_info()["queue"].current_size == 1
    assert client.sample("queue")[0].data["x"].tolist() == [2, 3, 4]
