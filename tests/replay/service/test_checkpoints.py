import errno
import os
from pathlib import Path

import numpy as np
import pytest

from acmelite import replay
from acmelite.errors import ConfigError, RunError
from tests.replay.service.serving import last_number, prioritized, uniform, write_windows


def tables():
    limiter = replay.rate_limiters.SampleToInsertRatio(2, 10, 150)
    others = [replay.Table.queue("queue", 5), uniform(name="rows"), uniform(name="empty")]
    return [prioritized(50, limiter), *others]


def described(samples):
    return [(last_number(sample.data), sample.key, *sample[2:]) for sample in samples]


def test_a_restarted_server_goes_on_as_the_first_one_would(serve, tmp_path):
    first_tables = tables()
    first_tables[2].insert_many({"x": np.arange(3)}, np.ones(3))
    server, client = serve(*first_tables, checkpoint_dir=tmp_path)
    with client.trajectory_writer(5) as writer:
        write_windows(writer, range(80), 5)
    drawn = client.sample("table", 30)
    updates = {sample.key: 1.0 + place for place, sample in enumerate(drawn)}
    client.mutate_priorities("table", updates, deletes=[drawn[0].key])
    whole = [b"bytes", {"text": "a", 3: None}, (1.5, [True])]
    for item in whole:
        client.insert("queue", item)
    client.checkpoint()
    info = client.server_info()
    expected = described(client.sample("table", 40))
    lost_key = client.insert("queue", "after the checkpoint")
    server.stop()

    _, client = serve(*tables(), checkpoint_dir=tmp_path)
    assert client.server_info() == info and info["table"].current_size == 49
    assert client.insert("queue", "new") != lost_key
    assert described(client.sample("table", 40)) == expected
    assert [sample.data for sample in client.sample("queue", 4)] == [*whole, "new"]
    assert {int(sample.data["x"]) for sample in client.sample("rows", 100)} == {0, 1, 2}
    with client.trajectory_writer(5) as writer:  # New pages must not take the place of old ones.
        write_windows(writer, range(1000, 1030), 5)
    numbers = [last_number(sample.data) for sample in client.sample("table", 50)]
    assert min(numbers) < 80 < max(numbers)


def test_a_failed_checkpoint_leaves_the_earlier_ones(serve, tmp_path, monkeypatch):
    server, client = serve(uniform(), checkpoint_dir=tmp_path)
    paths = []
    for number in range(3):
        client.insert("table", number)
        paths.append(Path(client.checkpoint()))
    client.insert("table", 3)

    def fill_the_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(RunError, match=r"No space left on device\. Free some space"):
        client.checkpoint()
    assert sorted(tmp_path.iterdir()) == [tmp_path / ".lock", *paths[1:]]
    server.stop()
    (tmp_path / ".partial").write_bytes(b"what a killed server left")
    _, client = serve(uniform(), checkpoint_dir=tmp_path)
    assert client.info("table")["size"] == 3


def test_a_checkpoint_that_cannot_be_used_is_refused(serve, tmp_path):
    server, client = serve(uniform(), checkpoint_dir=tmp_path)
    with client.trajectory_writer(2) as writer:
        write_windows(writer, range(9), 2)
    path = Path(server.checkpoint())
    with pytest.raises(ConfigError, match="Another replay server uses"):
        serve(uniform(), checkpoint_dir=tmp_path)
    server.stop()
    for table in (uniform(5), uniform(name="other")):
        with pytest.raises(ConfigError, match=r"holds table 'table' with .*max_size=1000"):
            serve(table, checkpoint_dir=tmp_path)
    good = path.read_bytes()
    middle = len(good) // 2
    flipped = good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :]
    for bad in (b"", good[:middle], good[:-1], flipped):
        path.write_bytes(bad)
        with pytest.raises(ConfigError, match="is damaged"):
            serve(uniform(), checkpoint_dir=tmp_path)
    path.write_bytes(good[:16] + b"\2" + good[17:])
    with pytest.raises(ConfigError, match="has format 2"):
        serve(uniform(), checkpoint_dir=tmp_path)
    with pytest.raises(ConfigError, match="Give it a checkpoint_dir"):
        serve(uniform())[1].checkpoint()


def test_a_checkpoint_of_format_1_opens(serve, tmp_path):
    """The stored file is never made again. A new format needs a new one beside it."""
    stored = Path(__file__).with_name("format_1.replay")
    (tmp_path / "00000001.replay").write_bytes(stored.read_bytes())
    _, client = serve(replay.Table.queue("table", 9), checkpoint_dir=tmp_path)
    whole, window = client.sample("table", 2)
    assert whole.data == {"text": "whole"} and whole.priority == 2
    assert window.data["number"].tolist() == [0, 1]
    assert window.data["frame"].tolist() == [[0] * 2048, [1] * 2048]
